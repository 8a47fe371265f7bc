// The reference interpreter: what a function means, at every stage of compilation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ir/ir.h"

namespace kiln::interp {

struct Array {
  DType type = f32;
  std::vector<std::int64_t> shape;
  std::vector<std::byte> data;  // row-major
};

// Runs a function that `ir::verify` accepts. Throws an `Error` of kind
// - argument, if the arguments break the signature or a requirement, or make a size negative;
// - assertion, if one fails;
// - resource, if a tensor does not fit in memory;
// - internal, if a kernel reaches outside a buffer.
std::vector<Array> interpret(const ir::Function& function, std::span<const Array> arguments);

}  // namespace kiln::interp
