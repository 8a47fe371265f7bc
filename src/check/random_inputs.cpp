#include "check/random_inputs.h"

#include <algorithm>
#include <array>
#include <random>

namespace kiln::checking {
namespace {

using namespace ir;

constexpr double kTrialWork = 1.5e6;
constexpr std::int64_t kLongRow = 70001;
constexpr std::size_t kLongDimensions = 4;

// Halves the wishes until the work is modest, or nothing is left to halve.
std::optional<Symbols> modest_sizes(const Function& function, Symbols wanted,
                                    const Symbols& fixed) {
  Vals pinned;
  for (const auto& [symbol, size] : fixed) wanted[pinned.emplace_back(symbol)] = size;
  while (true) {
    const std::optional<Symbols> sizes = solve_sizes(function, wanted, pinned);
    if (!sizes || work_of(function, *sizes) <= kTrialWork) return sizes;
    std::int64_t* largest = nullptr;
    for (const Val symbol : symbols_of(function)) {
      if (!fixed.contains(symbol) && wanted[symbol] > (largest ? *largest : 3))
        largest = &wanted[symbol];
    }
    if (!largest) return sizes;
    *largest = *largest / 2 | 1;
  }
}

// For each integer value that reaches a subscript, the size of the shortest such axis.
Symbols subscript_limits(const Function& function, const Symbols& sizes) {
  Symbols limits;
  const auto tighten = [&](Val value, std::int64_t limit) {
    if (is_float(value->element()) || value->element() == i1) return;
    std::int64_t& known = limits.try_emplace(value, limit).first->second;
    known = std::min(known, limit);
  };
  // Users come before what they use, in this order.
  const auto visit = [&](const auto& self, const Region& region) -> void {
    for (auto next = region.ops.rbegin(); next != region.ops.rend(); ++next) {
      const Op& op = **next;
      for (std::size_t k = 0; k < op.results.size(); ++k) {
        if (!limits.contains(op.results[k])) continue;
        const std::int64_t limit = limits[op.results[k]];
        for (const Val operand : op.operands) tighten(operand, limit);
        if (op.code == Opcode::index)
          op.indices[0].for_each_value([&](Val value) { tighten(value, limit); });
        if (!op.regions.empty() && k < op.body().yields.size()) tighten(op.body().yields[k], limit);
      }
      const std::vector<Expr> subscripts = op.code == Opcode::scatter
                                               ? as_exprs(op.regions[0].yields)
                                           : op.code == Opcode::read ? op.indices
                                                                     : std::vector<Expr>();
      for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
        const std::int64_t size =
            op.operands[0]->type.shape[axis].evaluate([&](Val symbol) { return sizes.at(symbol); });
        subscripts[axis].for_each_value([&](Val value) { tighten(value, size); });
      }
      for (const Region& inner : op.regions) self(self, inner);
    }
  };
  visit(visit, function.body);
  return limits;
}

}  // namespace

std::vector<Trial> plan_trials(const Function& function, const Symbols& fixed) {
  const Vals symbols = symbols_of(function);
  std::vector<Trial> trials;
  const auto add = [&](Values values, std::array<std::int64_t, 4> cycle, Val special = nullptr,
                       std::int64_t size = 0) {
    Symbols wanted;
    for (std::size_t k = 0; k < symbols.size(); ++k)
      wanted[symbols[k]] = symbols[k] == special ? size : cycle[k % cycle.size()];
    const std::optional<Symbols> sizes = modest_sizes(function, wanted, fixed);
    const auto is_same = [&](const Trial& trial) {
      return trial.sizes == sizes && trial.values == values;
    };
    if (sizes && std::ranges::none_of(trials, is_same)) trials.push_back({*sizes, values});
  };
  add(Values::whole, {1, 1, 1, 1});
  add(Values::real, {3, 5, 2, 4});
  add(Values::whole, {7, 17, 3, 9});
  add(Values::positive, {33, 16, 15, 5});
  add(Values::whole, {67, 133, 8, 31});
  add(Values::real, {130, 69, 32, 7});
  // Sizes that are required to be equal follow the first of them, so later ones add no new trial.
  const std::size_t short_trials = trials.size();
  for (const Val symbol : symbols) {
    if (trials.size() < short_trials + kLongDimensions)
      add(Values::whole, {3, 3, 3, 3}, symbol, kLongRow);
  }
  for (std::size_t k = 0; k < std::min(symbols.size(), kLongDimensions); ++k)
    add(Values::whole, {3, 3, 3, 3}, symbols[k], 0);
  if (!trials.empty()) return trials;
  throw Error(
      Error::Kind::argument,
      function.name + ": found no sizes that meet the requirements; give the inputs or the sizes");
}

std::vector<Array> random_arguments(const Function& function, const Trial& trial,
                                    std::int64_t limit, std::uint64_t seed) {
  const Symbols limits = subscript_limits(function, trial.sizes);
  std::mt19937_64 engine(seed);
  const auto below = [&](std::int64_t end) {
    return static_cast<std::int64_t>(engine() % std::max<std::int64_t>(std::min(end, limit), 1));
  };
  return make_arguments(
      function, trial.sizes, [&](std::size_t position, std::span<const std::int64_t>) {
        const Val parameter = function.parameters[position];
        const DType type = parameter->element();
        const int sign = trial.values == Values::positive || engine() % 2 == 0 ? 1 : -1;
        if (is_float(type)) {
          const double size = trial.values == Values::whole
                                  ? static_cast<double>(1 + engine() % 4)
                                  : static_cast<double>(engine()) * 0x1p-63;
          return Scalar::real(type, sign * size);
        }
        if (const auto axis = limits.find(parameter); axis != limits.end()) {
          const std::int64_t largest = std::int64_t{1} << std::min(bit_width(type) - 1, 62);
          return Scalar::integer(type, below(std::min(axis->second, largest)));
        }
        return Scalar::integer(type, trial.values == Values::real ? sign * below(128) : below(8));
      });
}

}  // namespace kiln::checking
