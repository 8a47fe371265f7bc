// The compiler half of the CPU back end: kernels to machine code, through LLVM.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/target.h"
#include "codegen/module.h"
#include "ir/ir.h"
#include "runtime/cpu_code.h"

namespace kiln::cpu {

struct Machine {
  std::string triple;
  std::string name;  // LLVM's name for the CPU
  std::string features;
  Target target;
};

// The CPU that LLVM calls `name`, x86-64 or AArch64; the host if `name` is empty.
Machine find_machine(std::string_view name);

using codegen::Format;

// The code of every kernel of fully lowered functions.
std::string generate(std::span<const ir::Function> functions, const Machine& machine,
                     Format format);

// The passes of LLVM's code generator that `generate` leaves out, by LLVM's names for them.
std::vector<std::string> omitted_passes(const Machine& machine);

// The code, as a JIT to load it here and as an image to save. Each kernel is a
// `runtime::CpuKernel`. Its `arguments` are its `ir::captures`, a buffer as its address. Its
// `scratch` holds its slots in order, each as large as its largest buffer, rounded up to 64 bytes
// (see `passes::slot_sizes`).
runtime::Code compile(std::span<const ir::Function> functions, const Machine& machine);

// Compiles the kernels into this process. Throws if this host cannot run code for `machine`.
runtime::MappedCode load(std::span<const ir::Function> functions, const Machine& machine);

}  // namespace kiln::cpu
