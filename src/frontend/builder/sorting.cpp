// Sorting and top-k. The op gives only positions, and each result is a gather at those.
#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

#include "frontend/builder/axes.h"
#include "frontend/builder/emitter.h"
#include "frontend/builder/nest.h"
#include "kiln/control.h"

namespace kiln {

using namespace frontend;

namespace {

using Comparison = std::function<Scalar(std::span<const Scalar>, std::span<const Scalar>)>;

// The nodes that `comparison` is computed from.
std::unordered_set<const Node*> ingredients_of(const NodeRef& comparison) {
  std::unordered_set<const Node*> seen{comparison.get()};
  for (std::vector pending{comparison.get()}; !pending.empty();) {
    const Node& node = *pending.back();
    pending.pop_back();
    if (node.kind == Kind::tensor)
      fail("the comparison cannot read a tensor; make what it needs another operand");
    for (const NodeRef& operand : node.operands) {
      if (seen.insert(operand.get()).second) pending.push_back(operand.get());
    }
  }
  return seen;
}

// The positions along `axis` of the first `count` elements. The operands have one shape.
Tensor first_positions(const Tensors& operands, int axis, const Index& count,
                       const Comparison& before) {
  Nest nest({});
  std::vector<Scalar> a;
  std::vector<Scalar> b;
  for (const Tensor& operand : operands) {
    a.emplace_back(nest.carry(operand.type()));
    b.emplace_back(nest.carry(operand.type()));
  }
  const NodeRef verdict = node_as(before(a, b), i1);
  check_scope(*verdict, node_of(a[0])->scope.get());

  // Only what is compared has to move while it is sorted.
  const std::unordered_set<const Node*> used = ingredients_of(verdict);
  const int last = operands[0].rank() - 1;
  Nodes keys;
  Nodes parameters;
  for (std::size_t k = 0; k < operands.size(); ++k) {
    const bool is_last_chance = keys.empty() && k + 1 == operands.size();
    if (!used.contains(node_of(a[k]).get()) && !used.contains(node_of(b[k]).get()) &&
        !is_last_chance)
      continue;
    parameters.insert(parameters.begin() + std::ssize(keys), node_of(a[k]));
    parameters.push_back(node_of(b[k]));
    keys.push_back(node_of(move_axis(operands[k], axis, last)));
  }
  const NodeRef size = sizes_of({count})[0];
  Nodes needed = keys;
  needed.insert(needed.end(), {size, verdict});
  const auto positions = make_node(Kind::tensor, i64, needed, [=](Emitter& out, const ir::Vals&) {
    ir::Vals tensors;
    for (const NodeRef& key : keys) tensors.push_back(out.tensor(key));
    return out.ir.sort(tensors, *size->size, [&](std::span<const ir::Val> elements) {
      return out.body({verdict}, parameters, elements)[0];
    });
  });
  positions->shape = keys[0]->shape;
  positions->shape.back() = size;
  return move_axis(Tensor(positions), last, axis);
}

// They are in range, and so need no check.
Tensor take_at(const Tensor& x, const Tensor& positions, int axis) {
  return generic(positions.shape(), [&](std::span<const Index> at) {
    std::vector<Operand> subscripts(at.begin(), at.end());
    subscripts[axis] = positions(at);
    return x.at_or(subscripts, 0);
  });
}

}  // namespace

Tensors sort(const Tensors& operands, int axis, const Comparison& before, Caller at) {
  const Call call("sort", at);
  if (operands.empty() || !before) fail("it needs at least one operand, and a comparison");
  const Nodes shape = node_of(operands[0])->shape;
  axis = resolve_axis(axis, operands[0].rank());
  Tensors alike;
  for (const Tensor& operand : operands) {
    const Nodes& own = node_of(operand)->shape;
    const std::string problem = fmt::format("the operands must have one shape, but have {} and {}",
                                            describe_shape(shape), describe_shape(own));
    if (own.size() != shape.size()) fail(problem);
    for (std::size_t k = 0; k < shape.size(); ++k)
      require_sizes(ir::Relation::equal, own[k], shape[k], problem);
    alike.push_back(exprs_of(own) == exprs_of(shape) ? operand
                                                     : broadcast_to(operand, operands[0].shape()));
  }
  const Tensor positions =
      first_positions(alike, axis, operands[0].size(axis),
                      [&](auto a, auto b) { return call.call_back([&] { return before(a, b); }); });
  Tensors sorted;
  for (const Tensor& operand : alike) sorted.push_back(take_at(operand, positions, axis));
  return sorted;
}

TopK top_k(const Tensor& x, const Index& k, int axis, bool largest, Caller at) {
  const Call call("top_k", at);
  axis = resolve_axis(axis, x.rank());
  require_sizes(ir::Relation::at_most, sizes_of({k})[0], node_of(x.size(axis)),
                "k must be at most the size of the axis");
  const auto is_greater = [&](const Scalar& a, const Scalar& b) {
    if (x.type() == i1) return a & !b;
    // NOLINTNEXTLINE(misc-redundant-expression): nothing is greater than a NaN
    return is_float(x.type()) ? (b == b) & !(a <= b) : a > b;
  };
  const Tensor positions = first_positions({x}, axis, k, [&](auto a, auto b) {
    return largest ? is_greater(a[0], b[0]) : is_greater(b[0], a[0]);
  });
  return {take_at(x, positions, axis), positions};
}

}  // namespace kiln
