// The compiler half of the GPU back ends: from groups to one thread's code, and on to an image.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "gpu/chip.h"
#include "ir/ir.h"
#include "passes/passes.h"

namespace kiln::gpu {

// In a kernel's description, this marks loops that each thread runs alone for a result of its own.
inline constexpr const char* kSerialMark = " (serial)";

enum class Format : std::uint8_t {
  llvm_ir,   // what LLVM's back end receives
  bitcode,   // the same, for the simulator
  assembly,  // PTX or AMDGCN
  image,     // what the driver loads: PTX or an HSACO
};

// The code of every kernel of fully lowered functions. A kernel takes its `ir::captures` and then
// the number of its first task. Each workgroup runs one task.
std::string generate(std::span<const ir::Function> functions, const Chip& chip, Format format);

}  // namespace kiln::gpu
