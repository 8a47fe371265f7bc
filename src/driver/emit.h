// What `check` and the `kiln` command need of the compiler beyond the public API.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "driver/targets.h"
#include "ir/ir.h"
#include "kiln/compile.h"
#include "passes/passes.h"

namespace kiln::driver {

// The function called `entry`, or all of them if that is empty.
std::vector<ir::Function> select_functions(const Program& program, const std::string& entry);

// The function called `entry`, or the only one if that is empty.
ir::Function select_function(const Program& program, const std::string& entry);

// As `find_toolchain`, with a message for a list of targets.
std::optional<Toolchain> find_one_toolchain(const std::string& target);

// A target, taken apart.
struct Backend {
  passes::Options options;
  // Compiles what the last pass leaves. Empty for the interpreter.
  std::function<CompiledFunction(const ir::Function&)> load;
};

Backend find_backend(const std::string& target, bool strict_fp);

enum class Artifact : std::uint8_t { kiln_ir, llvm_ir, assembly, object };

// Compiles without loading anything, so the target need not be this machine.
std::string emit(const Program& program, const CompileOptions& options, Artifact artifact);

}  // namespace kiln::driver
