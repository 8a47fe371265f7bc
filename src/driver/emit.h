// What the `kiln` command needs of the compiler beyond the public API.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/ir.h"
#include "kiln/compile.h"

namespace kiln::driver {

// The function called `entry`, or all of them if that is empty.
std::vector<ir::Function> select_functions(const Program& program, const std::string& entry);

enum class Artifact : std::uint8_t { kiln_ir, llvm_ir, assembly, object };

// Compiles without loading anything, so the target need not be this machine.
std::string emit(const Program& program, const CompileOptions& options, Artifact artifact);

}  // namespace kiln::driver
