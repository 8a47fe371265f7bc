#include "interp/oracle.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <cstring>

#include "interp/machine.h"
#include "interp/permitted_attention.h"
#include "interp/permitted_total.h"
#include "ir/verify.h"

namespace kiln::interp {
namespace {

using namespace ir;

struct Sets {
  using Cell = Permitted;
  struct Total : PermittedTotal {
    Total(const Sets& domain, const Op& op, Opcode combiner, DType /*type*/, const Cell& initial)
        : PermittedTotal({.reorders = domain.liberties.reorders || op.code == Opcode::lanes}, op,
                         combiner, initial) {}
  };
  static constexpr bool kHasDoubt = true;

  static Cell literal(Scalar value, const Op* origin = nullptr) {
    Cell cell = Permitted::just(value);
    cell.origin = origin;
    return cell;
  }

  static std::uint64_t bits(const Cell& cell) { return cell.bits; }
  static bool is_known(const Cell& cell) { return cell.is_single; }
  void may_fail() { has_doubtful_assertion = true; }

  static void steer(Cell& cell, DType type, const Cell& steering) {
    if (!steering.is_single) {
      const bool was_open = cell.is_open;
      cell = Permitted::anything(type);
      cell.is_open = was_open;
    }
    cell.inherit(steering);
  }

  static Cell outside(const Op& read, std::size_t axis, std::int64_t subscript, std::int64_t size) {
    Cell cell = literal({read.result()->element(), 0});
    if (read.is_checked) cell.stray = {&read, subscript, size, static_cast<std::int64_t>(axis)};
    return cell;
  }

  Cell compute(const Op& op, std::span<const Cell* const> operands) const {
    Cell cell = apply(op.code, operands, op.result()->element(), liberties);
    if (op.code != Opcode::select) cell.trace(op, operands);
    return cell;
  }

  Cell multiply(const Op& op, const Cell& x, const Cell& y) const {
    Cell cell = apply(Opcode::mul, {&x, &y}, x.type, liberties);
    cell.trace(op, std::array{&x, &y});
    return cell;
  }

  static Cell attend(const Op& op, std::span<const Cell> scores, std::span<const Cell> values,
                     const Cell& if_empty) {
    return permitted_attention(op, scores, values, if_empty);
  }

  // Arguments and constants hold plain bits.
  static Cell get(const Buffer& buffer, std::int64_t offset) {
    if (!buffer.storage) return literal(buffer.get(offset));
    const std::byte* place = buffer.data + offset * sizeof(Cell);
    if (place[offsetof(Cell, type)] != static_cast<std::byte>(buffer.type))
      return Permitted::anything(buffer.type);  // nothing has written it
    Cell cell;
    std::memcpy(&cell, place, sizeof cell);
    return cell;
  }

  static void set(const Buffer& buffer, std::int64_t offset, const Cell& cell) {
    std::memcpy(buffer.storage->data() + offset * sizeof cell, &cell, sizeof cell);
  }

  static std::int64_t bytes(const Buffer& buffer) {
    constexpr std::int64_t kSize = sizeof(Cell);
    return std::min(buffer.count, std::numeric_limits<std::int64_t>::max() / kSize) * kSize;
  }

  Liberties liberties;
  bool has_doubtful_assertion = false;
};

}  // namespace

bool is_same(Scalar a, Scalar b) {
  return a == b || (is_float(a.type) && std::isnan(a.as_double()) && std::isnan(b.as_double()));
}

std::string describe(const Location& location) {
  if (location.line == 0) return "an unknown place";
  return fmt::format("{}:{}:{}", location.source().file, location.line, location.column);
}

Oracle::Oracle(const Function& function, std::span<const Array> arguments, bool strict_fp)
    : function_(function) {
  Sets domain{
      {.reorders = !strict_fp, .inverts = !strict_fp && level_of(function) == Level::graph}};
  for (const Buffer& buffer : machine::Machine(function, domain).run(arguments)) {
    Result& result = results_.emplace_back(Result{buffer.type, buffer.shape});
    result.elements.reserve(buffer.count);
    for (std::int64_t offset = 0; offset < buffer.count; ++offset)
      result.elements.push_back(Sets::get(buffer, offset));
  }
  may_fail_ = domain.has_doubtful_assertion;
}

std::string Oracle::element_name(std::size_t result, std::int64_t offset) const {
  std::vector<std::int64_t> index = results_[result].shape;
  for (auto size = index.rbegin(); size != index.rend(); ++size)
    *size = std::exchange(offset, offset / *size) % *size;
  return fmt::format("result {} at [{}]", result, fmt::join(index, ", "));
}

Verdict Oracle::judge(std::span<const Array> results, std::span<const Array> before) const {
  if (results.size() != results_.size())
    return {
        Mismatch{0, fmt::format("there are {} results, not {}", results.size(), results_.size())},
        1};
  Verdict verdict;
  for (std::size_t k = 0; k < results.size(); ++k) {
    const Result& wanted = results_[k];
    if (results[k].type != wanted.type || results[k].shape != wanted.shape) {
      return {Mismatch{k, fmt::format("result {} is {}[{}], but must be {}[{}]", k,
                                      name_of(results[k].type), fmt::join(results[k].shape, ", "),
                                      name_of(wanted.type), fmt::join(wanted.shape, ", "))},
              1};
    }
    const Buffer actual = Buffer::view(results[k]);
    const Buffer earlier = before.empty() ? Buffer() : Buffer::view(before[k]);
    for (std::int64_t offset = 0; offset < actual.count; ++offset) {
      const Permitted& permitted = wanted.elements[offset];
      const Scalar value = actual.get(offset);
      if (!before.empty() && is_same(value, earlier.get(offset))) continue;
      const bool must_stay = !before.empty() && !permitted.is_open;
      if ((!must_stay && permitted.contains(value)) || verdict.wrong++ > 0) continue;
      verdict.mismatch = {
          k, fmt::format("{} is {}, but {} {}", element_name(k, offset), describe(value),
                         must_stay ? "was" : "must be",
                         must_stay ? describe(earlier.get(offset)) : describe(permitted))};
    }
  }
  return verdict;
}

std::int64_t Oracle::count() const {
  std::int64_t total = 0;
  for (const Result& result : results_) total += std::ssize(result.elements);
  return total;
}

std::int64_t Oracle::inconclusive() const {
  std::int64_t total = 0;
  for (const Result& result : results_)
    total += std::ranges::count_if(result.elements, &Permitted::is_unbounded);
  return total;
}

std::optional<std::string> Oracle::stray_read() const {
  for (std::size_t k = 0; k < results_.size(); ++k) {
    const auto& elements = results_[k].elements;
    const auto found =
        std::ranges::find_if(elements, [](const Permitted& e) { return e.stray.op; });
    if (found == elements.end()) continue;
    const StrayRead& stray = found->stray;
    return fmt::format(
        "{}: index {} is outside axis {} of {}, which has size {}; the zero read there reaches {}",
        describe(stray.op->location), stray.subscript, std::int64_t{stray.axis},
        print(Expr(stray.op->operands[0])), std::int64_t{stray.size},
        element_name(k, found - elements.begin()));
  }
  return std::nullopt;
}

std::optional<std::string> Oracle::first_not_finite() const {
  for (const bool wants_nan : {true, false}) {
    for (std::size_t k = 0; k < results_.size(); ++k) {
      const auto& elements = results_[k].elements;
      const auto found = std::ranges::find_if(elements, [&](const Permitted& element) {
        return wants_nan ? element.is_nan() : element.is_single && !element.is_finite();
      });
      if (found == elements.end()) continue;
      const Op* origin = found->origin;
      return fmt::format("{} is {}, which {}", element_name(k, found - elements.begin()),
                         describe(*found),
                         origin ? fmt::format("'{}' at {} first produced", name_of(origin->code),
                                              describe(origin->location))
                                : "comes from an argument or a constant tensor");
    }
  }
  return std::nullopt;
}

}  // namespace kiln::interp
