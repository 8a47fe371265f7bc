// Puts a CPU's code into this process. The compiler has linked it, so there is nothing to relocate.
#pragma once

#include <memory>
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

}  // namespace kiln::runtime
