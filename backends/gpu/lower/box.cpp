#include "gpu/lower/box.h"

#include <algorithm>

#include "gpu/alignment.h"
#include "ir/bounds.h"

namespace kiln::gpu {

using namespace ir;

namespace {

// With each index that `is_wanted` in place of its name.
Expr spelled_out(const Expr& expr, const std::function<bool(Val)>& is_wanted) {
  return expr.substitute([&](Val value) {
    return value->is(Opcode::index) && is_wanted(value)
               ? spelled_out(value->def->indices[0], is_wanted)
               : Expr(value);
  });
}

Expr with_fixed_names_spelled_out(const Expr& expr) {
  return spelled_out(expr, [](Val value) {
    return is_over_symbols(with_fixed_names_spelled_out(value->def->indices[0]));
  });
}

// A term as a stride times a coordinate.
Box::Axis axis_of(const Term& term) {
  Box::Axis axis{1, 0, term.coefficient};
  for (const Atom& factor : term.factors) {
    Expr& part = is_over_symbols(Expr(factor)) ? axis.stride : axis.coordinate;
    part = part * Expr(factor);
  }
  return axis;
}

// The terms of `rest` that pass the test leave it.
Expr take(Expr& rest, const std::function<bool(const Expr&)>& test) {
  Expr taken;
  for (const Term& term : rest.terms()) {
    if (test(Expr(term))) taken = taken + Expr(term);
  }
  rest = rest - taken;
  return taken;
}

// The axis along which a tile of at most `full` has this extent: min(full, size - coordinate).
std::optional<Box::Axis> bounded_axis(const Expr& extent, int full, const Expr& stride) {
  if (is_over_symbols(extent)) return Box::Axis{0, extent, stride};
  if (extent.terms().size() != 1 || extent.constant_term() != 0) return {};
  const std::int64_t unit = extent.terms()[0].coefficient;
  const Val name = floordiv(extent, unit).as_value();
  if (!name || !name->is(Opcode::index)) return {};
  const Expr units = with_fixed_names_spelled_out(name->def->indices[0]);
  const Atom* least = units.as_atom();
  if (!least || least->kind != Atom::Kind::min) return {};
  const bool is_first = least->lhs().as_constant().has_value();
  if ((is_first ? least->lhs() : least->rhs()) * unit != full) return {};
  Expr size = (is_first ? least->rhs() : least->lhs()) * unit;
  const Expr coordinate = -take(size, std::not_fn(is_over_symbols));
  return Box::Axis{coordinate, size, stride};
}

const Op* plain_load(const Op& nest, DType type) {
  if (nest.code != Opcode::generic) return nullptr;
  Val value = nest.body().yields[0];
  if (value->is(Opcode::fcast) || value->is(Opcode::sext)) value = value->def->operands[0];
  const bool is_plain =
      value->is(Opcode::load) && value->element() == type && value->def->operands.size() == 1;
  return is_plain ? value->def : nullptr;
}

}  // namespace

std::optional<Box> box_of(const SharedOperand& operand) {
  const TileShape& shape = operand.shape;
  const Op& nest = *operand.tile->def;
  const Op* load = plain_load(nest, shape.type);
  if (!load || operand.pads_with_minus_zero) return {};
  const auto is_inside = [&](Val value) {
    return std::ranges::count(nest.body().ops, value->def) > 0;
  };
  const Expr offset = with_fixed_names_spelled_out(spelled_out(load->indices[0], is_inside));
  const int along = shape.is_along_lines == operand.is_transposed ? 1 : 0;
  const Val loops[] = {nest.loops[along], nest.loops[1 - along]};
  const std::optional<Expr> stride = offset.stride(loops[1]);
  if (offset.stride(loops[0]) != Expr(1) || !stride || !is_over_symbols(*stride) || *stride == 0)
    return {};
  Expr rest = offset - loops[0] - *stride * loops[1];
  bool is_computed = false;
  rest.for_each_value([&](Val value) { is_computed |= is_inside(value); });
  if (is_computed) return {};

  Box box{load->operands[0]};
  const Expr elements = product(box.buffer->type.shape);
  const int sides[] = {shape.columns(), shape.rows()};
  for (const int d : {0, 1}) {
    const auto axis =
        bounded_axis(with_fixed_names_spelled_out(loops[d]->end), sides[d], d == 0 ? 1 : *stride);
    if (!axis) return {};
    rest = rest - box.axes.emplace_back(*axis).coordinate * axis->stride;
  }
  // Where a tile is always whole, nothing needs zeros, and the view may go on past it.
  for (const int d : {1, 0}) {
    Box::Axis& axis = box.axes[d];
    if (axis.size != sides[d] || axis.coordinate != 0) continue;
    const Expr taken = take(rest, [&](const Expr& term) {
      if (is_over_symbols(term)) return false;
      const Expr own = axis_of(term.terms()[0]).stride;
      return d == 1 ? mod(own, *stride) == 0 : own.as_constant() && range(term - *stride).high < 0;
    });
    axis.coordinate = floordiv(taken, axis.stride);
    axis.size = min(Expr(std::min(range(axis.coordinate).high, kMaxDimension)) + sides[d],
                    ceildiv(elements, axis.stride));
  }
  const Expr moving = take(rest, std::not_fn(is_over_symbols));
  for (const Term& term : moving.terms()) {
    Box::Axis& axis = box.axes.emplace_back(axis_of(term));
    axis.size = min(Expr(std::min(range(axis.coordinate).high, kMaxDimension)) + 1,
                    ceildiv(elements, max(axis.stride, 1)));
  }
  box.offset = rest;

  const int piece = kAccessBytes / size_of(shape.type);
  const auto is_regular = [&](const Box::Axis& axis) {
    return range(axis.coordinate).low >= 0 && range(axis.stride).low >= 0 &&
           alignment_of(&axis == box.axes.data() ? axis.coordinate : axis.stride) >= piece;
  };
  const bool fits = box.axes.size() <= BulkCopy::kMostAxes && alignment_of(rest) >= piece &&
                    range(rest).low >= 0 && std::ranges::all_of(box.axes, is_regular);
  return fits ? std::optional(box) : std::nullopt;
}

}  // namespace kiln::gpu
