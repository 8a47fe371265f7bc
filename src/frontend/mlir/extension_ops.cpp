// Scans, scatters and gathers, as torch-mlir's tm_tensor and IREE's iree_linalg_ext dialects have
// them.
#include <fmt/core.h>

#include <algorithm>

#include "frontend/mlir/ops.h"
#include "frontend/mlir/structured.h"

namespace kiln::mlir {
namespace {

using ir::Builder;
using ir::Shape;

// The operand's first axes must be `shape`.
void require_leading_axes(Importer& importer, const Operation& op, std::size_t operand,
                          Point shape) {
  const Shape& own = importer.tensor(op, operand)->type.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    importer.require_equal(own[axis], shape[axis], [&] {
      return fmt::format("axis {} of '{}' must fit '{}'", axis, op.operand(operand).name,
                         op.operand(0).name);
    });
  }
}

std::vector<Expr> with_subscript(Point row, std::int64_t axis, const Expr& position) {
  std::vector<Expr> subscripts(row.begin(), row.end());
  subscripts.insert(subscripts.begin() + axis, position);
  return subscripts;
}

// ins(input) outs(output, accumulator). An exclusive scan starts with the accumulator and lags by
// one. The second result is what the region last yielded, or the accumulator if it never ran.
Vals running_scan(Importer& importer, const Operation& op) {
  Builder& b = importer.b;
  op.expect_operands(3);
  const Val input = importer.tensor(op, 0);
  const Val start = importer.tensor(op, 2);
  const DType type = input->element();
  const int rank = input->type.rank();
  const std::int64_t axis = op.attribute("dimension").value().integer();
  if (axis < 0 || axis >= rank || op.operand(1).type.rank() != rank ||
      start->type.rank() != rank - 1 || start->element() != type) {
    op.fail(fmt::format("cannot scan axis {} of {} into {} and {}", axis, op.operand(0).type.text(),
                        op.operand(1).type.text(), op.operand(2).type.text()));
  }
  const bool is_inclusive = op.attribute("inclusive").flag();
  Shape rows = input->type.shape;
  rows.erase(rows.begin() + axis);
  require_leading_axes(importer, op, 1, input->type.shape);
  require_leading_axes(importer, op, 2, rows);

  const Shape shape = importer.result_shape(op, input->type.shape);
  const Val scanned = b.scan(
      shape, static_cast<int>(axis),
      [&](std::span<const Val> row) { return Vals{b.read(start, ir::as_exprs(row))}; },
      [&](std::span<const Val> loops, std::span<const Val> total) {
        std::vector<Expr> at = ir::as_exprs(loops);
        if (!is_inclusive) at[axis] = at[axis] - 1;
        const Val element = b.read(input, at);
        const Val next = importer.run_pure_region(op, {}, {total[0], element}, {type})[0];
        return Vals{b.select(b.scalar(Opcode::eq, {loops[axis], b.index(0)}),
                             is_inclusive ? element : total[0], next)};
      })[0];
  const Val last = importer.view(start->type.shape, [&](Point row) {
    return b.select(b.scalar(Opcode::sgt, {b.index(shape[axis]), b.index(1)}),
                    b.read(scanned, with_subscript(row, axis, shape[axis] - 1)),
                    b.read(start, {row.begin(), row.end()}));
  });
  return {scanned, last};
}

// The second and third operands of a scatter or a gather: indices, and perhaps a mask. The first
// axes of `slices` pick a row of indices, which gives a slice's start in `whole` along the axes in
// `dimension_map`. The others run along the slice, over the last axes of `whole`.
class IndexedSlices {
 public:
  IndexedSlices(Importer& importer, const Operation& op, Val slices, Val whole)
      : b(importer.b),
        indices_(importer.tensor(op, 1)),
        mask_(count_inputs(op) == 3 ? importer.tensor(op, 2) : nullptr),
        axes_(op.attribute("dimension_map").integers()),
        rank_(whole->type.rank()) {
    const std::size_t inputs = count_inputs(op);
    const int depth = static_cast<int>(axes_.size());
    for (const std::int64_t axis : axes_) {
      if (axis < 0 || axis >= rank_ || std::ranges::count(axes_, axis) > 1)
        op.fail(fmt::format("has a 'dimension_map' that does not fit {}", op.result_type().text()));
    }
    batch_ = op.info->name.starts_with("tm_tensor")
                 ? 1
                 : std::min(slices->type.rank() - (rank_ - depth),
                            indices_->type.rank() - (depth == 1 ? 0 : 1));
    const int sliced = slices->type.rank() - batch_;
    if (inputs < 2 || inputs > 3 || batch_ < 0 || sliced < 0 || sliced > rank_ ||
        slices->element() != whole->element() || is_float(indices_->element()) ||
        (has_rows() ? indices_->type.shape.back() != depth
                    : indices_->type.rank() != batch_ || depth != 1) ||
        (mask_ && (mask_->type.rank() != batch_ || is_float(mask_->element())))) {
      op.fail(fmt::format("has operands that do not fit each other: {}",
                          text_of(types_of(op.operands))));
    }
    for (std::size_t operand = 1; operand < inputs; ++operand)
      require_leading_axes(importer, op, operand, Point(slices->type.shape).first(batch_));
  }

  // In `whole`, for a point of the slices.
  Vals place(std::span<const Val> loops) const {
    Vals subscripts(rank_ - (loops.size() - batch_), b.index(0));
    subscripts.insert(subscripts.end(), loops.begin() + batch_, loops.end());
    for (int k = 0; k < std::ssize(axes_); ++k) {
      std::vector<Expr> at = ir::as_exprs(loops.first(batch_));
      if (has_rows()) at.emplace_back(k);
      const Val start = b.convert(Opcode::sext, b.read(indices_, at), i64);
      subscripts[axes_[k]] = b.scalar(Opcode::add, {subscripts[axes_[k]], start});
    }
    return subscripts;
  }

  Val masked(std::span<const Val> loops, Val next, Val old) const {
    if (!mask_) return next;
    const Val flag = b.read(mask_, ir::as_exprs(loops.first(batch_)));
    return b.select(b.scalar(Opcode::ne, {flag, b.integer(flag->element(), 0)}), next, old);
  }

 private:
  bool has_rows() const { return indices_->type.rank() == batch_ + 1; }

  Builder& b;
  Val indices_;
  Val mask_;
  std::vector<std::int64_t> axes_;
  int rank_;
  int batch_ = 0;
};

// ins(updates, indices[, mask]) outs(original)
Vals indexed_scatter(Importer& importer, const Operation& op) {
  Builder& b = importer.b;
  const Val updates = importer.tensor(op, 0);
  const Val original = importer.tensor(op, count_inputs(op));
  const IndexedSlices slices(importer, op, updates, original);
  return {b.scatter(
      original, updates->type.shape,
      [&](std::span<const Val> loops) { return slices.place(loops); },
      [&](std::span<const Val> loops, Val old) {
        const Val update = b.read(updates, ir::as_exprs(loops));
        const Val next = importer.run_pure_region(op, {}, {update, old}, {old->element()})[0];
        return slices.masked(loops, next, old);
      },
      /*is_checked=*/true)};
}

// ins(source, indices[, mask]) outs(output)
Vals indexed_gather(Importer& importer, const Operation& op) {
  Builder& b = importer.b;
  if (!op.regions.empty()) op.fail("takes no region");
  const Val source = importer.tensor(op, 0);
  const Val output = importer.tensor(op, count_inputs(op));
  const IndexedSlices slices(importer, op, output, source);
  const Shape& shape = output->type.shape;
  const int depth = static_cast<int>(op.attribute("dimension_map").integers().size());
  for (int back = 1; back <= std::min(source->type.rank() - depth, output->type.rank()); ++back) {
    b.require(ir::Relation::at_most, shape.end()[-back], source->type.shape.end()[-back],
              fmt::format("a slice must lie inside '{}'", op.operand(0).name));
  }
  return {b.generic(shape, [&](std::span<const Val> loops) {
    const Val element = b.read(source, ir::as_exprs(slices.place(loops)), /*is_checked=*/true);
    return slices.masked(loops, element, b.read(output, ir::as_exprs(loops)));
  })};
}

constexpr OpInfo kExtensionOps[] = {
    {"tm_tensor.scan", "*structured", Level::tensor, running_scan},
    {"tm_tensor.scatter", "*structured", Level::tensor, indexed_scatter},
    {"iree_linalg_ext.gather", "*structured", Level::tensor, indexed_gather},
    {"iree_linalg_ext.scan", "*structured", Level::tensor, running_scan},
    {"iree_linalg_ext.scatter", "*structured", Level::tensor, indexed_scatter},
};

}  // namespace

std::span<const OpInfo> extension_ops() { return kExtensionOps; }

}  // namespace kiln::mlir
