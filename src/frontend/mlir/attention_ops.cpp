// Attention as IREE writes it, with or without indexing maps, and as torch-mlir does.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "frontend/mlir/literal.h"
#include "frontend/mlir/ops.h"
#include "frontend/mlir/structured.h"

namespace kiln::mlir {
namespace {

class AttentionImport {
 public:
  // The operands are the queries, keys and values, perhaps a scale, perhaps a mask, and the output.
  AttentionImport(Importer& importer, const Operation& op)
      : importer_(importer), b(importer.b), op_(op) {
    if (op.results.size() != 1) op.fail("must have one result");
    has_scale_ = op.operands.size() > 4 && !op.operand(3).type.is_tensor;
    has_mask_ = op.operands.size() > (has_scale_ ? 5 : 4);
    op.expect_operands(4 + has_scale_ + has_mask_);
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      const Variable& operand = op.operand(i);
      if (has_mask_ && i == mask_operand()) continue;
      if (!is_float(operand.type.element))
        op.fail(fmt::format("takes floats, but '%{}' is {}", operand.name, operand.type.text()));
      if (i < 3 && operand.type.element == f64) wide_ = f64;
    }
    maps_ = op.find_attribute("indexing_maps") ? written_maps(op) : implied_maps();
    if (has_scale_ && maps_.size() + 1 == op.operands.size())
      maps_.insert(maps_.begin() + 3, {maps_[0].inputs});
    extents_ = loop_extents(importer, op, maps_);
    classify_loops();
  }

  ir::Val build() {
    const ir::Shape shape = maps_.back()(extents_);
    const ir::Val wide = b.attention(shape, count(keys_), {wide_, 0}, [&](auto loops) {
      point_.assign(extents_.size(), 0);
      for (std::size_t axis = 0; axis < shape.size(); ++axis)
        point_[*AffineMap::as_input(maps_.back().results[axis])] = loops[axis];
      move_along(keys_, loops.back());
      const ir::Val score = changed(b.scalar(ir::Opcode::mul, {dot_product(), scale()}));
      return ir::Vals{causal(masked(score)), widened(element(2))};
    });
    return importer_.view(shape, [&](Point at) {
      return b.convert(ir::Opcode::fcast, b.read(wide, {at.begin(), at.end()}),
                       op_.result_type().element);
    });
  }

 private:
  using Loops = std::vector<int>;

  std::size_t mask_operand() const { return op_.operands.size() - 2; }

  // The loops are the batch, then the query, the depth, the key and the column.
  std::vector<AffineMap> implied_maps() const {
    const int batch = op_.operand(0).type.rank() - 2;
    if (batch < 0) op_.fail("needs queries of rank 2 or more");
    const auto map = [&](int first, int second) {
      AffineMap result = AffineMap::identity(batch);
      result.inputs += 4;
      for (const int loop : {first, second})
        result.results.emplace_back(AffineMap::input(batch + loop));
      return result;
    };
    const Attribute* transposed = op_.find_attribute("transpose_v");
    std::vector maps{map(0, 1), map(2, 1),
                     transposed && transposed->flag() ? map(3, 2) : map(2, 3)};
    if (has_mask_) {
      std::vector<ir::Expr>& subscripts = maps.emplace_back(map(0, 2)).results;
      const std::vector<std::int64_t>& shape = op_.operand(mask_operand()).type.shape;
      for (std::size_t axis = 0; axis < std::min(shape.size(), subscripts.size()); ++axis) {
        if (shape[axis] == 1) subscripts[axis] = 0;
      }
    }
    maps.push_back(map(0, 3));
    return maps;
  }

  void classify_loops() {
    const auto has = [&](std::size_t operand, int loop) {
      return std::ranges::any_of(maps_[operand].results, [&](const ir::Expr& subscript) {
        return subscript.uses(AffineMap::input(loop));
      });
    };
    const std::vector<ir::Expr>& output = maps_.back().results;
    for (const ir::Expr& subscript : output) {
      if (!AffineMap::as_input(subscript) || std::ranges::count(output, subscript) > 1)
        op_.fail("must subscript its output by different loops");
    }
    for (int loop = 0; loop < std::ssize(extents_); ++loop) {
      if (has(maps_.size() - 1, loop)) {
        if (has(0, loop) && !has(1, loop)) queries_.push_back(loop);
        continue;
      }
      const bool is_key = has(2, loop) || (has_mask_ && has(mask_operand(), loop));
      if (!has(1, loop) || has(0, loop) == is_key)
        op_.fail(fmt::format("has loop {} along neither the depth, the keys nor the output", loop));
      (is_key ? keys_ : depth_).push_back(loop);
    }
  }

  ir::Expr count(const Loops& loops) const {
    ir::Expr total = 1;
    for (const int loop : loops) total = total * extents_[loop];
    return total;
  }

  // Several loops of one kind run as one.
  void move_along(const Loops& loops, ir::Expr index) {
    for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
      point_[*loop] = *loop == loops[0] ? index : mod(index, extents_[*loop]);
      index = floordiv(index, extents_[*loop]);
    }
  }

  ir::Val element(std::size_t operand) {
    return b.read(importer_.tensor(op_, operand), maps_[operand](point_));
  }

  ir::Val widened(ir::Val value) { return b.convert(ir::Opcode::fcast, value, wide_); }

  ir::Val dot_product() {
    const std::vector<ir::Expr> outside = point_;
    const ir::Vals sums =
        b.lanes(count(depth_), {ir::Opcode::add}, {b.real(wide_, 0)}, [&](ir::Val step) {
          move_along(depth_, step);
          return ir::Vals{b.scalar(ir::Opcode::mul, {widened(element(0)), widened(element(1))})};
        });
    point_ = outside;
    return sums[0];
  }

  ir::Val scale() {
    if (has_scale_) return widened(importer_.scalar(op_, 3));
    if (const Attribute* written = op_.find_attribute("scale")) {
      Scanner in = written->value();
      Scanner after = in;
      after.skip_term();
      const std::optional<DType> type = after.take(":") ? ir::dtype_named(after.word()) : f64;
      if (!type || !is_float(*type)) op_.fail("needs a float as its scale");
      return widened(b.constant(read_scalar(in, *type)));
    }
    if (op_.info->name != "tm_tensor.attention") return b.real(wide_, 1);
    const ir::Val depth = b.convert(ir::Opcode::sitofp, b.index(max(count(depth_), 1)), f64);
    return widened(
        b.scalar(ir::Opcode::div, {b.real(f64, 1), b.scalar(ir::Opcode::sqrt, {depth})}));
  }

  ir::Val changed(ir::Val score) {
    if (op_.regions.empty()) return score;
    const Variables& arguments = op_.region().arguments;
    const bool names_type = arguments.size() == 1 && is_float(arguments[0]->type.element);
    const DType type = names_type ? arguments[0]->type.element : wide_;
    return widened(importer_.run_pure_region(
        op_, point_, {b.convert(ir::Opcode::fcast, score, type)}, {type})[0]);
  }

  ir::Val masked(ir::Val score) {
    if (!has_mask_) return score;
    const ir::Val mask = element(mask_operand());
    if (is_float(mask->element())) return b.scalar(ir::Opcode::add, {score, widened(mask)});
    const ir::Val keeps = mask->element() == i1
                              ? mask
                              : b.scalar(ir::Opcode::ne, {mask, b.integer(mask->element(), 0)});
    return b.select(keeps, score, b.real(wide_, -INFINITY));
  }

  // As in PyTorch, the first query goes with the first key.
  ir::Val causal(ir::Val score) {
    const Attribute* is_causal = op_.find_attribute("is_causal");
    if (!is_causal || !is_causal->flag()) return score;
    if (queries_.size() != 1 || keys_.size() != 1)
      op_.fail("is causal, so it needs one loop along the queries and one along the keys");
    const ir::Val keeps =
        b.scalar(ir::Opcode::sle, {b.index(point_[keys_[0]]), b.index(point_[queries_[0]])});
    return b.select(keeps, score, b.real(wide_, -INFINITY));
  }

  Importer& importer_;
  ir::Builder& b;
  const Operation& op_;
  bool has_scale_ = false;
  bool has_mask_ = false;
  DType wide_ = f32;
  std::vector<AffineMap> maps_;
  ir::Shape extents_;
  Loops depth_;
  Loops queries_;
  Loops keys_;
  std::vector<ir::Expr> point_;
};

ir::Vals import_attention(Importer& importer, const Operation& op) {
  return {AttentionImport(importer, op).build()};
}

constexpr OpInfo kAttentionOps[] = {
    {"iree_linalg_ext.attention", "*structured", Level::tensor, import_attention},
    {"tm_tensor.attention", "*structured", Level::tensor, import_attention},
};

}  // namespace

std::span<const OpInfo> attention_ops() { return kAttentionOps; }

}  // namespace kiln::mlir
