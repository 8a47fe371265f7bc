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

// What code for `machine` needs of a processor, with no image yet.
runtime::Code requirements_of(const Machine& machine);

}  // namespace kiln::cpu
