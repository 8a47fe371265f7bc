// What every back end does with a whole LLVM module.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ir/ir.h"

namespace llvm {
class Module;
class TargetMachine;
}  // namespace llvm

namespace kiln::codegen {

// The symbol of each kernel, in order of function, then of kernel.
std::vector<std::string> kernel_symbols(std::span<const ir::Function> functions);

// The number of ops in `kernel`. Throws if it is too large to compile.
std::int64_t check_size(const ir::Op& kernel);

// Verifies `module`, and runs a few of LLVM's passes: kernels arrive vectorized or distributed, so
// that is enough. `last_passes` are module passes, each after a comma.
void clean_up(llvm::Module& module, llvm::TargetMachine& machine,
              const std::string& last_passes = {});

}  // namespace kiln::codegen
