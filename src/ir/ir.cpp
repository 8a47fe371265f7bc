#include "ir/ir.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "ir/combiner.h"
#include "ir/places.h"

namespace kiln::ir {

bool Value::is(Opcode code) const { return def && def->code == code; }

std::optional<Scalar> Value::as_constant() const {
  if (!is(Opcode::constant)) return std::nullopt;
  return Scalar{type.element, def->bits};
}

int Function::position_of(Val parameter) const {
  return static_cast<int>(std::ranges::find(parameters, parameter) - parameters.begin());
}

ResultLabel Function::label_of(std::size_t result) const {
  return result < labels.size() ? labels[result] : ResultLabel();
}

bool holds(Relation relation, std::int64_t lhs, std::int64_t rhs) {
  if (relation == Relation::equal) return lhs == rhs;
  if (relation == Relation::at_most) return lhs <= rhs;
  return rhs == 0 ? lhs == 0 : rhs == -1 || lhs % rhs == 0;
}

std::string describe_violation(const Requirement& requirement, std::int64_t lhs, std::int64_t rhs) {
  if (requirement.relation == Relation::at_most && lhs == 0)
    return fmt::format("{}: {} is negative", requirement.reason, rhs);
  constexpr const char* kFailures[] = {"is not", "is more than", "is not a multiple of"};
  return fmt::format("{}: {} {} {}", requirement.reason, lhs,
                     kFailures[static_cast<int>(requirement.relation)], rhs);
}

void check_room_for_op(const Arena& arena, const Location& location) {
  if (arena.parent || arena.ops.size() < kMaxOps) return;
  throw Error(Error::Kind::program,
              fmt::format("the function is too large: it may have at most {} ops", kMaxOps),
              location.source());
}

std::vector<std::pair<Val, Declared>> declared_sizes(const Function& function) {
  constexpr std::int64_t kLargestDivisor = 1 << 20;
  std::vector<std::pair<Val, Declared>> found;
  for (const Requirement& requirement : function.requirements) {
    // N + 1 <= 9 is how a frontend writes N < 9.
    const std::int64_t offset = requirement.lhs.constant_term();
    const std::int64_t bound = requirement.rhs.as_constant().value_or(0);
    if (offset < 0 || bound <= offset || bound > kMaxDimension) continue;
    const Val symbol = (requirement.lhs - offset).as_value();
    if (!symbol || symbol->role != Role::dimension) continue;
    auto entry = std::ranges::find(found, symbol, &std::pair<Val, Declared>::first);
    Declared declared = entry == found.end() ? Declared() : entry->second;
    if (requirement.relation == Relation::at_most)
      declared.most = std::min(declared.most, bound - offset);
    if (requirement.relation == Relation::multiple_of && offset == 0 && bound <= kLargestDivisor &&
        declared.divisor <= kLargestDivisor)
      declared.divisor = std::lcm(declared.divisor, bound);
    if (entry != found.end()) {
      entry->second = declared;
    } else if (declared != Declared()) {
      found.emplace_back(symbol, declared);
    }
  }
  return found;
}

bool is_over_symbols(const Expr& expr) {
  bool holds = true;
  expr.for_each_value([&](Val value) { holds &= value->is_symbol(); });
  return holds;
}

bool is_computed(const Expr& size) {
  bool found = false;
  size.for_each_value([&](Val value) { found |= value->is_computed; });
  return found;
}

bool is_control(const Op& op) { return op.code >= Opcode::branch && op.code <= Opcode::sequence; }

bool has_flow(const Function& function) {
  return std::ranges::any_of(function.body.ops, [](const Op* op) {
    return op->code >= Opcode::size && op->code <= Opcode::sort;
  });
}

bool is_loop_nest(const Op& op) { return op.code >= Opcode::fill && op.code <= Opcode::scatter; }

bool is_chain(const Op& op) {
  return op.code == Opcode::group && !op.body().ops.empty() &&
         op.body().ops[0]->code == Opcode::group;
}

Shape origin_of(const Op& group, std::size_t yield) {
  const Vals& yields = group.body().yields;
  if (group.indices.size() <= 1) return Shape(yields[yield]->type.rank());
  auto first = group.indices.begin() + 1;
  for (std::size_t k = 0; k < yield; ++k) first += yields[k]->type.rank();
  return {first, first + yields[yield]->type.rank()};
}

std::vector<const Op*> members_of(const Op& group) {
  if (!is_chain(group)) return group.body().ops;
  std::vector<const Op*> members;
  for (const Op* link : group.body().ops)
    members.insert(members.end(), link->body().ops.begin(), link->body().ops.end());
  return members;
}

Val yield_behind(Val result) {
  const Op& group = *result->def;
  return group.body().yields[std::ranges::find(group.results, result) - group.results.begin()];
}

Expr without_loops(const Expr& expr) {
  return expr.substitute([](Val value) { return value->role == Role::loop ? 0 : Expr(value); });
}

bool is_named_nest(const Op& op) { return op.code >= Opcode::fill && op.code <= Opcode::unpack; }

bool is_map(const Op& op) { return is_named_nest(op) || op.code == Opcode::generic; }

std::optional<Scalar> fill_value(Val tensor) {
  if (!tensor->is(Opcode::fill)) return std::nullopt;
  return Scalar{tensor->element(), tensor->def->bits};
}

bool has_rectangular_loops(const Op& nest) {
  return std::ranges::none_of(nest.loops, [&](Val loop) {
    return std::ranges::any_of(nest.loops, [&](Val other) { return loop->end.uses(other); });
  });
}

bool may_have_mask(const Op& attention) {
  const Region score = backward_slice(attention.body(), attention.body().yields[0]);
  return std::ranges::any_of(score.ops, [](const Op* op) {
    return is_float(op->result()->element()) &&
           (op->code == Opcode::select || op->code == Opcode::add || op->code == Opcode::sub);
  });
}

bool has_effect(const Op& op) {
  switch (op.code) {
    case Opcode::assertion:
    case Opcode::requirement:
    case Opcode::store:
    case Opcode::prefetch:
    case Opcode::copy:
    case Opcode::producer:
    case Opcode::bulk_copy:
    case Opcode::arrive:
    case Opcode::await:
    case Opcode::start_mma:
    case Opcode::finish_mma:
    case Opcode::barrier:
    case Opcode::multiply_tiles:
    case Opcode::transpose: return true;
    case Opcode::group:
    case Opcode::generic:
      return op.results.empty() && !op.regions.empty() &&
             (op.body().yields.empty() || !op.operands.empty());
    case Opcode::kernel:
    case Opcode::for_loop:
    case Opcode::lanes:
    case Opcode::branch:
    case Opcode::while_loop:
    case Opcode::sequence:
      return std::ranges::any_of(op.regions, [](const Region& region) {
        return std::ranges::any_of(region.ops, [](const Op* inner) { return has_effect(*inner); });
      });
    default: return false;
  }
}

bool has_thread_code(const Function& function) {
  bool found = false;
  walk(function.body, [&](const Op& op) {
    found |= (op.code == Opcode::kernel && op.loops.size() > 1) ||
             (op.code >= Opcode::copy && op.code <= Opcode::barrier) ||
             op.code == Opcode::exchange || op.code == Opcode::mma;
  });
  return found;
}

void walk(const Region& region, const std::function<void(const Op&)>& visit) {
  for (const Op* op : region.ops) {
    visit(*op);
    for (const Region& inner : op->regions) walk(inner, visit);
  }
}

void for_each_use(const Op& op, const std::function<void(Val)>& visit) {
  for (const Val operand : op.operands) visit(operand);
  for (const Expr& index : op.indices) index.for_each_value(visit);
  for (const Val loop : op.loops) {
    loop->begin.for_each_value(visit);
    loop->end.for_each_value(visit);
  }
  for (const Choice& attribute : op.attributes) {
    for (const Expr& number : attribute.numbers) number.for_each_value(visit);
  }
  if (op.code == Opcode::alloc) {
    for (const Expr& size : op.result()->type.shape) size.for_each_value(visit);
  }
  for (const Region& region : op.regions) {
    for (const Op* inner : region.ops) for_each_use(*inner, visit);
    for (const Val yield : region.yields) visit(yield);
  }
}

Vals captures(const Op& op) {
  std::unordered_set<Val> seen;
  const auto define = [&](const Op& definer) {
    seen.insert(definer.results.begin(), definer.results.end());
    seen.insert(definer.loops.begin(), definer.loops.end());
    seen.insert(definer.symbols.begin(), definer.symbols.end());
    for (const Region& region : definer.regions)
      seen.insert(region.args.begin(), region.args.end());
  };
  define(op);
  for (const Region& region : op.regions) walk(region, define);

  Vals captured;
  for_each_use(op, [&](Val value) {
    if (seen.insert(value).second) captured.push_back(value);
  });
  return captured;
}

std::unordered_set<Val> used_values(const Function& function) {
  std::unordered_set<Val> used(function.body.yields.begin(), function.body.yields.end());
  for (const Op* op : function.body.ops) for_each_use(*op, [&](Val value) { used.insert(value); });
  for (const ElementSymbol& element : function.elements) used.insert(element.parameter);
  return used;
}

std::vector<Type> nest_types(const Op& op) {
  if (op.code == Opcode::scatter) return {op.operands[0]->type};
  const Shape shape = extents(result_loops(op));
  std::vector<Type> types;
  for (const Val yield : op.body().yields) types.push_back(Type::tensor(yield->element(), shape));
  if (op.code == Opcode::attention) types.resize(1);
  if (op.code == Opcode::reduce && is_arg_combiner(op.combiners[0]))
    types.push_back(Type::tensor(i64, shape));
  return types;
}

void keep_needed_ops(Region& region, const std::function<bool(const Op&)>& is_wanted) {
  std::unordered_set<Val> needed(region.yields.begin(), region.yields.end());
  const auto is_needed = [&](Val result) { return needed.contains(result); };
  std::vector<const Op*> kept;
  for (auto op = region.ops.rbegin(); op != region.ops.rend(); ++op) {
    if (std::ranges::none_of((*op)->results, is_needed) &&
        std::ranges::none_of((*op)->symbols, is_needed) && !is_wanted(**op))
      continue;
    for_each_use(**op, [&](Val used) { needed.insert(used); });
    kept.push_back(*op);
  }
  region.ops.assign(kept.rbegin(), kept.rend());
}

Region backward_slice(const Region& region, Val value) {
  Region part{.ops = region.ops, .yields = {value}};
  keep_needed_ops(part, [](const Op&) { return false; });
  return part;
}

std::unordered_set<Val> with_dependents(std::unordered_set<Val> values, const Region& region) {
  for (const Op* op : region.ops) {
    for_each_use(*op, [&](Val used) {
      if (values.contains(used)) values.insert(op->results.begin(), op->results.end());
    });
  }
  return values;
}

std::vector<Type> types_of(std::span<const Val> values) {
  std::vector<Type> types;
  for (const Val value : values) types.push_back(value->type);
  return types;
}

Shape extents(std::span<const Val> loops) {
  Shape shape;
  for (const Val loop : loops) shape.push_back(loop->end - loop->begin);
  return shape;
}

std::vector<Expr> as_exprs(std::span<const Val> values) { return {values.begin(), values.end()}; }

}  // namespace kiln::ir
