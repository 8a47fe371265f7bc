// What is known about the low bits of an index expression, which decides how wide an access can be.
#pragma once

#include <cstdint>

#include "ir/expr.h"

namespace kiln::gpu {

// A power of two that divides `expr` whatever its values are, up to 4096.
std::int64_t alignment_of(const ir::Expr& expr);

}  // namespace kiln::gpu
