// The compiler half of the CPU back end: kernels to machine code, through LLVM.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/ir.h"
#include "passes/target.h"

namespace kiln::cpu {

struct Machine {
  std::string triple;
  std::string name;  // LLVM's name for the CPU
  std::string features;
  passes::Target target;
};

// The CPU that LLVM calls `name`, x86-64 or AArch64; the host if `name` is empty.
Machine find_machine(std::string_view name);

enum class Format : std::uint8_t { llvm_ir, assembly, object };

// The code of every kernel of fully lowered functions.
std::string generate(std::span<const ir::Function> functions, const Machine& machine,
                     Format format);

// Runs the tasks [begin, end) of a kernel. `arguments` are the kernel's `ir::captures`, a buffer as
// its address. `scratch` is the worker's own, aligned to 64 bytes: the kernel's slots in order,
// each as large as its largest buffer, rounded up to 64 bytes (see `passes::slot_sizes`).
using KernelEntry = void (*)(const std::int64_t* arguments, void* scratch, std::int64_t begin,
                             std::int64_t end);

struct LoadedCode {
  std::shared_ptr<void> owner;       // the code lives as long as this
  std::vector<KernelEntry> kernels;  // in order of function, then of kernel
};

// Compiles the kernels into this process. Throws if this host cannot run code for `machine`.
LoadedCode load(std::span<const ir::Function> functions, const Machine& machine);

}  // namespace kiln::cpu
