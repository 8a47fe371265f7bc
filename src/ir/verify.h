// Checks that a function is well formed. verify.cpp opens with what that means.
#pragma once

#include <cstdint>

#include "ir/ir.h"

namespace kiln::ir {

enum class Level : std::uint8_t { graph, tile, kernel };

// `graph` unless the function has buffers or kernels, and then `tile` if it has loop nests too.
// One that computes nothing is valid at every level.
Level level_of(const Function& function);

// Throws an `Error` of kind `program`, located at the first op that breaks a rule.
void verify(const Function& function, Level level);

}  // namespace kiln::ir
