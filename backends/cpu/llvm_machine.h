// The LLVM objects behind a `Machine`. Private to this back end.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "codegen/features.h"
#include "cpu/compiler.h"

namespace llvm {
class TargetMachine;
}

namespace kiln::cpu {

std::unique_ptr<llvm::TargetMachine> create_target_machine(const Machine& machine);

codegen::Features features_of(const Machine& machine);

// What code for `machine` needs of a processor, with no image yet.
runtime::Code requirements_of(const Machine& machine);

struct NamedKernel {
  const ir::Op* op;
  std::string symbol;
};

std::vector<NamedKernel> name_kernels(std::span<const ir::Function> functions);

std::string generate_kernels(std::span<const NamedKernel> kernels, const Machine& machine,
                             Format format);

}  // namespace kiln::cpu
