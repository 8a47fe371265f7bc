#include "check/sizes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <random>

#include "interp/buffer.h"
#include "ir/print.h"

namespace kiln::checking {
namespace {

using namespace ir;

constexpr int kRepairs = 100;  // beyond one for each rule
constexpr int kSearchRadius = 1024;

std::int64_t evaluate(const Expr& expr, const Symbols& sizes) {
  return expr.evaluate([&](Val symbol) { return sizes.at(symbol); });
}

std::vector<Requirement> rules_of(const Function& function) {
  std::vector<Requirement> rules = function.requirements;
  const auto add_shape = [&](Val tensor) {
    for (const Expr& size : tensor->type.shape) {
      if (!size.as_constant() && !is_computed(size) &&
          !(size.as_value() && size.as_value()->role == Role::dimension))
        rules.push_back({Relation::at_most, 0, size});
    }
  };
  std::ranges::for_each(function.parameters, add_shape);
  for (const Op* op : function.body.ops) std::ranges::for_each(op->results, add_shape);
  return rules;
}

bool is_met(const Requirement& rule, const Symbols& sizes) {
  return holds(rule.relation, evaluate(rule.lhs, sizes), evaluate(rule.rhs, sizes));
}

// Moves `symbol` to the nearest value that meets `rule`, if there is one close by or in line.
void repair(const Requirement& rule, Val symbol, Symbols& sizes) {
  std::int64_t& size = sizes.at(symbol);
  const std::int64_t start = size;
  const auto meets_at = [&](std::int64_t value) {
    return (size = value) >= 0 && is_met(rule, sizes);
  };
  const auto gap_at = [&](std::int64_t value) {
    size = value;
    return static_cast<double>(evaluate(rule.lhs, sizes)) -
           static_cast<double>(evaluate(rule.rhs, sizes));
  };
  const double gap = gap_at(start);
  const double slope = (gap_at(start + kSearchRadius) - gap) / kSearchRadius;
  double center = static_cast<double>(start);
  if (rule.relation == Relation::multiple_of) {
    center = std::max(center, static_cast<double>(evaluate(rule.rhs, sizes)));
  } else if (slope != 0) {
    center -= gap / slope;
  }
  for (const auto from : {static_cast<std::int64_t>(std::clamp(center, 0.0, 0x1p48)), start}) {
    for (std::int64_t distance = 0; distance <= kSearchRadius; ++distance) {
      if (meets_at(from + distance) || (from > distance && meets_at(from - distance))) return;
    }
  }
  size = start;
}

// Each loop stands at its middle, and any index that depends on data is 1.
double work_in(const Region& region, Symbols& values) {
  const auto estimate = [&](const Expr& expr) {
    return expr.evaluate([&](Val value) { return values.try_emplace(value, 1).first->second; });
  };
  double work = 0;
  for (const Op* op : region.ops) {
    if (op->code == Opcode::index) values[op->result()] = estimate(op->indices[0]);
    double points = 1;
    double results = 1;
    for (std::size_t k = 0; k < op->loops.size(); ++k) {
      const auto begin = static_cast<double>(estimate(op->loops[k]->begin));
      const double extent = std::max(static_cast<double>(estimate(op->loops[k]->end)) - begin, 0.0);
      values[op->loops[k]] = static_cast<std::int64_t>(begin + extent / 2);
      points *= extent / static_cast<double>(op->step);
      if (k < op->rank) results = points;
    }
    work += results;
    if (!op->regions.empty()) work += points * (1 + work_in(op->body(), values));
  }
  return work;
}

}  // namespace

Vals symbols_of(const Function& function) {
  Vals symbols;
  for (const Val parameter : function.parameters) {
    for (const Expr& size : parameter->type.shape) {
      const Val symbol = size.as_value();
      if (symbol && symbol->role == Role::dimension && std::ranges::count(symbols, symbol) == 0)
        symbols.push_back(symbol);
    }
  }
  for (const ElementSymbol& element : function.elements) symbols.push_back(element.symbol);
  return symbols;
}

Symbols named_sizes(const Function& function, const std::map<std::string, std::int64_t>& dims) {
  Symbols sizes;
  for (const auto& [name, size] : dims) {
    std::vector<std::string> names;
    for (const Val symbol : symbols_of(function)) {
      if (names.emplace_back(print(Expr(symbol))) == name) sizes[symbol] = size;
    }
    if (size < 0 || size > kMaxDimension)
      throw Error(Error::Kind::argument,
                  fmt::format("{}: {} cannot be {}", function.name, name, size));
    if (std::ranges::count(names, name) > 0) continue;
    throw Error(Error::Kind::argument,
                fmt::format("{}: there is no dimension '{}'; the dimensions are: {}", function.name,
                            name, names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "))));
  }
  return sizes;
}

std::optional<Symbols> solve_sizes(const Function& function, Symbols wanted,
                                   std::span<const Val> fixed) {
  const std::vector<Requirement> rules = rules_of(function);
  std::minstd_rand engine(1);
  const auto repairs = static_cast<std::int64_t>(kRepairs + 4 * function.requirements.size());
  for (std::int64_t step = 0; step < repairs; ++step) {
    const auto broken =
        std::ranges::find_if(rules, [&](const auto& rule) { return !is_met(rule, wanted); });
    if (broken == rules.end()) return wanted;
    Vals movable;
    for (const Expr* side : {&broken->lhs, &broken->rhs}) {
      side->for_each_value([&](Val symbol) {
        if (std::ranges::count(fixed, symbol) == 0) movable.push_back(symbol);
      });
    }
    if (movable.empty()) break;
    // Always moving the latest symbol settles chains of equalities at once; chance breaks cycles.
    const bool is_greedy = step < repairs / 2 && step % 8 != 7;
    repair(
        *broken,
        is_greedy ? std::ranges::max(movable, {}, &Value::id) : movable[engine() % movable.size()],
        wanted);
  }
  return std::nullopt;
}

double work_of(const Function& function, const Symbols& sizes) {
  Symbols values = sizes;
  double work = work_in(function.body, values);
  for (const Val parameter : function.parameters) {
    double count = 1;
    for (const Expr& size : parameter->type.shape)
      count *= static_cast<double>(evaluate(size, sizes));
    work += count / 8;  // making an element is cheap beside interpreting an op
  }
  return work;
}

std::vector<Array> make_arguments(const Function& function, const Symbols& sizes,
                                  const Element& element) {
  std::vector<Array> arguments;
  for (const Val parameter : function.parameters) {
    std::vector<std::int64_t> shape;
    for (const Expr& size : parameter->type.shape) shape.push_back(evaluate(size, sizes));
    interp::Buffer buffer = interp::Buffer::sized(parameter->element(), shape, function.location);
    buffer.place_in(interp::allocate(buffer.bytes(), function.location));
    std::vector<std::int64_t> at(shape.size());
    for (std::int64_t offset = 0; offset < buffer.count; ++offset) {
      buffer.set(offset, element(arguments.size(), at).bits);
      for (auto axis = std::ssize(at) - 1; axis >= 0; --axis) {
        if (++at[axis] < shape[axis]) break;
        at[axis] = 0;
      }
    }
    for (const ElementSymbol& symbol : function.elements) {
      const std::int64_t offset = evaluate(symbol.offset, sizes);
      if (symbol.parameter == parameter && offset >= 0 && offset < buffer.count)
        buffer.set(offset, Scalar::integer(buffer.type, sizes.at(symbol.symbol)).bits);
    }
    arguments.push_back({buffer.type, shape, std::move(*buffer.storage)});
  }
  return arguments;
}

}  // namespace kiln::checking
