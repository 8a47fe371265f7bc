// The compiler half of the GPU back ends: from one thread's code to an image.
#pragma once

#include <span>
#include <string>

#include "codegen/module.h"
#include "gpu/chip.h"
#include "ir/ir.h"

namespace kiln::gpu {

// In a kernel's description, this marks loops that each thread runs alone for a result of its own.
inline constexpr const char* kSerialMark = " (serial)";

using codegen::Format;

// The code of every kernel of fully lowered functions. A kernel takes its `ir::captures` and then
// the number of its first task. Each workgroup runs one task. An object is what the driver loads:
// PTX or an HSACO. The simulator takes bitcode.
std::string generate(std::span<const ir::Function> functions, const Chip& chip, Format format);

}  // namespace kiln::gpu
