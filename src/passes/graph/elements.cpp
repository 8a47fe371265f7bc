#include "passes/graph/elements.h"

#include <algorithm>

#include "analysis/dependence.h"
#include "ir/fold.h"
#include "ir/packing.h"
#include "ir/rewriter.h"

namespace kiln::passes {
namespace {

using namespace ir;

bool sets_a_trip_count(const Op& generic, int axis) {
  const analysis::Dependence dependence(generic);
  bool found = false;
  walk(generic.body(), [&](const Op& op) {
    for (const Val loop : op.loops) {
      (loop->end - loop->begin).for_each_value([&](Val value) {
        found |= dependence.depends(value, axis);
      });
    }
  });
  return found;
}

Val is_inside(Builder& b, const Prover& prover, const std::vector<Expr>& at, const Shape& shape) {
  Val inside = b.integer(i1, 1);
  for (std::size_t axis = 0; axis < at.size(); ++axis) {
    if (!prover.within(at[axis], shape[axis]))
      inside = b.scalar(Opcode::bit_and, {inside, b.in_range(at[axis], max(shape[axis], 0))});
  }
  return inside;
}

// As a transpose or a conversion is: its own read leaves its tensor there, and gives zero.
bool is_zero_outside(const Op& map) {
  if (map.code != Opcode::generic) return false;
  Val element = map.body().yields[0];
  while (element->is(Opcode::fcast) || element->is(Opcode::sext) || element->is(Opcode::zext))
    element = element->def->operands[0];
  if (!element->is(Opcode::read) || element->def->is_checked) return false;
  const std::vector<Expr>& at = element->def->indices;
  return std::ranges::all_of(map.loops, [&](Val loop) {
    const auto axis = std::ranges::find(at, Expr(loop)) - at.begin();
    return axis < std::ssize(at) && element->def->operands[0]->type.shape[axis] == loop->end;
  });
}

// `view`, if any, is the source of `map`.
Val element_inside(Builder& b, const Prover& prover, const Op& map, std::vector<Expr> at,
                   const Op* view = nullptr) {
  Rewriter body(b);
  for (int axis = 0; axis < map.rank; ++axis) body.bind_index(map.loops[axis], at[axis]);
  if (map.code == Opcode::generic) return body.inline_region(map.body())[0];
  if (map.code == Opcode::fill) return b.constant(*fill_value(map.result()));
  at = body.map(source_subscripts(map));
  const Val source = map.operands[0];
  const Val element = view ? element_at(b, prover, *view, at) : b.read(source, at);
  if (map.operands.size() == 1) return element;
  const Val inside = is_inside(b, prover, at, source->type.shape);
  return b.select(inside, element, b.read(map.operands[1], {}));
}

class GenericWriter : public Rewriter {
 public:
  GenericWriter(Builder& builder, const Function& function, std::function<bool(const Op&)> stays)
      : Rewriter(builder), prover_(function), stays_(std::move(stays)) {}

 private:
  Vals rewrite(const Op& op) override {
    Vals results = copy(op);
    if (!is_named_nest(op) || (stays_ && stays_(op))) return results;
    const Op& named = *results[0]->def;
    const Op* view = !stays_ && packed_view(op) ? packed_view(named) : nullptr;
    Op generic{.code = Opcode::generic, .loops = b.loops(extents(named.loops)), .rank = op.rank};
    b.add_region(generic, {}, [&] {
      return Vals{element_inside(b, prover_, named, as_exprs(generic.loops), view)};
    });
    return b.append(std::move(generic), types_of(results));
  }

  Prover prover_;
  std::function<bool(const Op&)> stays_;
};

}  // namespace

Val element_at(Builder& b, const Prover& prover, const Op& map, std::vector<Expr> subscripts) {
  const Shape& shape = map.result()->type.shape;
  for (Expr& subscript : subscripts) subscript = lift_arithmetic(subscript);
  const Val inside = is_inside(b, prover, subscripts, shape);
  for (int axis = 0; axis < map.rank; ++axis) {
    Expr& subscript = subscripts[axis];
    if (prover.within(subscript, shape[axis])) continue;
    if (may_wrap(subscript)) subscript = b.index(subscript);
    // The element is computed even when it is discarded, so a wild subscript must not set the
    // length of a loop.
    if (map.code == Opcode::generic && sets_a_trip_count(map, axis))
      subscript = min(max(subscript, 0), shape[axis]);
  }
  const Val element = element_inside(b, prover, map, subscripts);
  if (is_zero_outside(map)) return element;
  return b.select(inside, element, b.constant({element->element(), 0}));
}

Function with_generics(const Function& function, const std::function<bool(const Op&)>& stays) {
  if (std::ranges::none_of(function.body.ops, [](const Op* op) { return is_named_nest(*op); }))
    return function;
  Builder builder(function);
  return GenericWriter(builder, function, stays).run(function);
}

}  // namespace kiln::passes
