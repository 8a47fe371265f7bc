// The LLVM objects behind a `Machine`. Private to this back end.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "codegen/features.h"
#include "cpu/compiler.h"

namespace llvm {
class TargetMachine;
}

namespace kiln::cpu {

std::unique_ptr<llvm::TargetMachine> create_target_machine(const Machine& machine);

codegen::Features features_of(const Machine& machine);

// Throws, naming the missing instruction set, unless this host can run code for `machine`.
void check_host_can_run(const Machine& machine);

// The symbol of each kernel, in order of function, then of kernel.
std::vector<std::string> kernel_symbols(std::span<const ir::Function> functions);

}  // namespace kiln::cpu
