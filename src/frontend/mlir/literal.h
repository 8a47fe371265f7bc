// The spellings of a constant.
#pragma once

#include "frontend/mlir/syntax.h"
#include "ir/builder.h"

namespace kiln::mlir {

// A number, `true` or `false`. A hexadecimal float is its bit pattern.
ir::Scalar read_scalar(Scanner& in, DType type);

// `dense<2>` or `dense<[2, 1]>`, of `count` elements.
std::vector<std::int64_t> read_integers(Scanner in, std::size_t count);

// `dense<...>`, `dense_resource<...>` or `sparse<...>`.
ir::Val read_tensor(ir::Builder& builder, Scanner in, const Type& type);

}  // namespace kiln::mlir
