#include "ir/places.h"

#include <algorithm>

#include "ir/fold.h"

namespace kiln::ir {

Vals result_loops(const Op& nest) {
  Vals loops(nest.loops.begin(), nest.loops.begin() + nest.rank);
  if (nest.code == Opcode::scan)
    loops.insert(loops.begin() + static_cast<int>(nest.bits), nest.loops.back());
  return loops;
}

std::vector<Expr> written_subscripts(const Op& nest) {
  if (nest.code != Opcode::scatter) return as_exprs(result_loops(nest));
  std::vector<Expr> subscripts;
  for (const Val value : nest.regions[0].yields) subscripts.push_back(lift_arithmetic(value));
  return subscripts;
}

Val aliased_parameter(const Function& function, std::size_t result) {
  const auto alias = std::ranges::find(function.aliases, static_cast<int>(result), &Alias::result);
  return alias == function.aliases.end() ? nullptr : alias->parameter;
}

bool is_aliased(const Function& function, Val parameter) {
  return std::ranges::count(function.aliases, parameter, &Alias::parameter) > 0;
}

Vals build_scan(Builder& b, const Shape& shape, int axis,
                const std::function<Vals(std::span<const Val>)>& initial,
                const Builder::Step& step) {
  Shape extents = shape;
  std::rotate(extents.begin() + axis, extents.begin() + axis + 1, extents.end());
  Op op{.code = Opcode::scan,
        .loops = b.loops(extents),
        .rank = static_cast<int>(shape.size()) - 1,
        .bits = static_cast<std::uint64_t>(axis),
        .location = b.location};
  b.add_region(op, {}, [&] { return initial(op.parallel_loops()); });
  Vals args;
  for (const Val value : op.regions[0].yields) args.push_back(b.carried(value->type));
  b.add_region(op, args, [&] { return step(result_loops(op), args); });
  return b.append_nest(std::move(op));
}

Val build_scatter(Builder& b, Val tensor, const Shape& extents,
                  const std::function<Vals(std::span<const Val>)>& subscripts,
                  const std::function<Val(std::span<const Val>, Val)>& element) {
  Op op{.code = Opcode::scatter,
        .operands = {tensor},
        .loops = b.loops(extents),
        .location = b.location};
  b.add_region(op, {}, [&] { return subscripts(op.loops); });
  const Val old = b.carried(Type::scalar(tensor->element()), "old");
  b.add_region(op, {old}, [&] { return Vals{element(op.loops, old)}; });
  return b.append_nest(std::move(op))[0];
}

}  // namespace kiln::ir
