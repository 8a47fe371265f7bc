// What every back end does with a whole LLVM module.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/ir.h"

namespace llvm {
class Module;
class TargetMachine;
namespace legacy {
class PassManager;
}
}  // namespace llvm

namespace kiln::codegen {

// A unique symbol for each kernel, in order of function, then of kernel. "softmax_0_y" is the first
// kernel of `softmax`, and writes `y`.
std::vector<std::string> kernel_symbols(std::span<const ir::Function> functions);

// The number of ops in `kernel`. Throws if it is too large to compile.
std::int64_t check_size(const ir::Op& kernel);

enum class Format : std::uint8_t { llvm_ir, bitcode, assembly, object };

// Has `emit` fill a module, verifies that, runs a few of LLVM's passes, and writes it out. Kernels
// arrive vectorized or distributed, so a few are enough. `last_passes` are module passes, each
// after a comma. `code_generator` is empty, and takes the passes of LLVM's back end.
std::string generate(llvm::TargetMachine& machine, Format format,
                     const std::function<void(llvm::Module&)>& emit,
                     std::unique_ptr<llvm::legacy::PassManager> code_generator,
                     const std::string& last_passes = {});

}  // namespace kiln::codegen
