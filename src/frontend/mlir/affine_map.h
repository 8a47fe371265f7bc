// Affine maps, as index expressions over numbered placeholders.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "frontend/mlir/scanner.h"

namespace kiln::mlir {

struct AffineMap {
  static constexpr int kMaxInputs = 64;

  int inputs = 0;  // dimensions, then symbols
  std::vector<ir::Expr> results;

  static AffineMap parse(Scanner in);
  static AffineMap identity(int inputs);

  // The placeholder for an input, and the input that a result is, if it is nothing more.
  static ir::Val input(int position);
  static std::optional<int> as_input(const ir::Expr& result);

  static ir::Expr apply(const ir::Expr& result, std::span<const ir::Expr> values);
  std::vector<ir::Expr> operator()(std::span<const ir::Expr> values) const;
};

}  // namespace kiln::mlir
