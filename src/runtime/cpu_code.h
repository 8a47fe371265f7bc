// Puts a CPU's code into this process: through the compiler's JIT, or else from its image, which is
// linked already and so needs no LLVM.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/cpu_executor.h"
#include "runtime/variant.h"

namespace kiln::runtime {

struct MappedCode {
  std::shared_ptr<void> owner;  // the code lives as long as this
  std::vector<CpuKernel> kernels;
};

// Both throw a resource error, which names what is missing, unless this machine can run the code.
MappedCode map_code(const Code& code);
std::vector<Entry> load_on_cpu(const Variant& variant);

// That error, for a system that will not map the code.
[[noreturn]] void refuse_to_map(const std::string& target, const std::string& cause);

}  // namespace kiln::runtime
