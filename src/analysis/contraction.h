// Recognises a matrix product from what its operands depend on, however it is spelled.
#pragma once

#include <optional>

#include "analysis/target.h"
#include "ir/ir.h"

namespace kiln::analysis {

// A sum of `row_operand * column_operand`. Each operand is any computation in the body, so casts,
// transposes and dequantization are part of it. Loops are named by their position in the op.
struct Contraction {
  ir::Val row_operand;
  ir::Val column_operand;
  int row = -1;     // a loop that only the row operand depends on; -1 in a matrix-vector product
  int column = -1;  // a loop that only the column operand depends on
  // The other parallel loops are treated as a batch, and the reduced ones are K.

  // On a GPU, a matrix-vector product does best as an ordinary reduction.
  bool has_blocks(const Target& target) const { return row >= 0 || !target.chip; }
};

// `extents` are those of the op's loops after merging some; by default, as written.
std::optional<Contraction> as_contraction(const ir::Op& op, std::span<const ir::Expr> extents = {});

// Whether `op` is a reduction whose body has dot-product instructions, as `block-products` writes.
bool has_dot_products(const ir::Op& op);

// Whether `op` runs as register blocks, and so shares its kernel only with an epilogue.
inline bool has_register_blocks(const ir::Op& op) {
  return op.code == ir::Opcode::attention || has_dot_products(op) || as_contraction(op).has_value();
}

// The columns of the register block, which is also the width of a packed panel.
int panel_width(DType accumulator, const ir::Expr& columns, const Target& target);

}  // namespace kiln::analysis
