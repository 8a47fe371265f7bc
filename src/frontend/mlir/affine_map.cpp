#include "frontend/mlir/affine_map.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "frontend/mlir/limits.h"

namespace kiln::mlir {
namespace {

class MapParser {
 public:
  explicit MapParser(const Scanner& start) : in_(start) {}

  AffineMap parse() {
    in_.expect("affine_map");
    in_.expect("<");
    const auto declare = [&] {
      if (names_.size() == AffineMap::kMaxInputs)
        in_.fail(fmt::format("an affine map takes at most {} inputs", AffineMap::kMaxInputs));
      names_.push_back(in_.word());
    };
    in_.list("(", ")", declare);
    if (in_.at('[')) in_.list("[", "]", declare);
    in_.expect("->");
    AffineMap map{.inputs = static_cast<int>(names_.size())};
    in_.list("(", ")", [&] {
      nesting_ = 0;
      map.results.push_back(sum());
    });
    in_.expect(">");
    return map;
  }

 private:
  Expr sum() {
    Expr total = product();
    while (in_.at('+') || in_.at('-')) {
      const int sign = in_.at('-') ? -1 : 1;
      in_.advance(1);
      total = total + sign * product();
    }
    return total;
  }

  Expr product() {
    Expr total = factor();
    while (true) {
      if (in_.take("*")) {
        total = total * factor();
      } else if (in_.take("floordiv")) {
        total = floordiv(total, divisor());
      } else if (in_.take("ceildiv")) {
        total = ceildiv(total, divisor());
      } else if (in_.take("mod")) {
        total = mod(total, divisor());
      } else {
        return total;
      }
    }
  }

  Expr divisor() {
    nest();
    const Scanner start = in_;
    Expr value = factor();
    if (value.as_constant().value_or(1) <= 0)
      start.fail(fmt::format("an affine map cannot divide by {}", value.constant_term()));
    return value;
  }

  Expr factor() {
    if (in_.at_digit()) return in_.integer();
    if (in_.take("-")) {
      nest();
      return -factor();
    }
    if (in_.take("(")) {
      nest();
      Expr inner = sum();
      in_.expect(")");
      return inner;
    }
    const auto found = std::ranges::find(names_, in_.peek_word());
    if (found == names_.end()) in_.expected("a number or an input of the affine map");
    in_.word();
    return AffineMap::input(static_cast<int>(found - names_.begin()));
  }

  void nest() {
    if (++nesting_ > kMaxNesting) in_.fail("this affine expression is nested too deeply");
  }

  Scanner in_;
  std::vector<std::string_view> names_;
  int nesting_ = 0;
};

}  // namespace

AffineMap AffineMap::parse(Scanner in) { return MapParser(in).parse(); }

AffineMap AffineMap::identity(int inputs) {
  AffineMap map{.inputs = inputs};
  for (int position = 0; position < inputs; ++position) map.results.emplace_back(input(position));
  return map;
}

ir::Val AffineMap::input(int position) {
  static const auto& placeholders = *new auto([] {
    std::array<ir::Value, kMaxInputs> values;
    for (int id = 0; id < kMaxInputs; ++id) values[id] = {.id = id, .role = ir::Role::carried};
    return values;
  }());
  return &placeholders.at(position);
}

std::optional<int> AffineMap::as_input(const Expr& result) {
  const ir::Val value = result.as_value();
  return value ? std::optional(value->id) : std::nullopt;
}

Expr AffineMap::apply(const Expr& result, std::span<const Expr> values) {
  if (const auto position = as_input(result)) return values[*position];
  return result.substitute([&](ir::Val placeholder) { return values[placeholder->id]; });
}

std::vector<Expr> AffineMap::operator()(std::span<const Expr> values) const {
  std::vector<Expr> applied;
  for (const Expr& result : results) applied.push_back(apply(result, values));
  return applied;
}

}  // namespace kiln::mlir
