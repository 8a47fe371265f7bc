// wgmma, TMA and mbarriers. The layouts follow the PTX ISA, and a test holds them against CuTe's.
#pragma once

#include <llvm/IR/InlineAsm.h>

#include <string_view>

#include "sim/step_writer.h"

namespace kiln::sim {

// As `find_intrinsic`.
Action find_asynchronous(std::string_view name);

// Writes the steps of inline assembly, which may hold only wgmma instructions, and gives its
// results.
Registers decode_wgmma(const llvm::InlineAsm& assembly, const Registers& inputs, StepWriter& out);

// Of a 32-bit register, which a wgmma may still be writing.
void check_finished(Word value);

}  // namespace kiln::sim
