// Runs LLVM over the emitted kernels.
#include <llvm/IR/Function.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/Pass.h>
#include <llvm/PassInfo.h>
#include <llvm/Target/TargetMachine.h>

#include "codegen/emit_kernel.h"
#include "codegen/module.h"
#include "cpu/llvm_machine.h"

namespace kiln::cpu {
namespace {

// LLVM's code generator, less the passes that cost the most time and gain nothing here: the emitter
// forms addresses that need no strength reduction, and these cores reorder instructions themselves.
class QuickCodeGenerator : public llvm::legacy::PassManager {
 public:
  void add(llvm::Pass* pass) override {
    const llvm::PassInfo* info = llvm::Pass::lookupPassInfo(pass->getPassID());
    const llvm::StringRef name = info ? info->getPassArgument() : "";
    if (name == "loop-reduce" || name == "canon-freeze" || name == "post-RA-sched") {
      delete pass;
    } else {
      PassManager::add(pass);
    }
  }
};

// Several of LLVM's passes take time that is quadratic in the length of a loop's body.
void limit_effort(const ir::Op& kernel, llvm::Function& emitted) {
  constexpr std::int64_t kMostOptimizedOps = 16384;
  if (codegen::check_size(kernel) <= kMostOptimizedOps) return;
  emitted.addFnAttr(llvm::Attribute::OptimizeNone);
  emitted.addFnAttr(llvm::Attribute::NoInline);
}

void emit_kernels(llvm::Module& module, std::span<const ir::Function> functions,
                  const Machine& machine) {
  const codegen::Features features = features_of(machine);
  const std::vector<std::string> symbols = codegen::kernel_symbols(functions);
  auto symbol = symbols.begin();
  for (const ir::Function& function : functions) {
    for (const ir::Op* op : function.body.ops) {
      if (op->code != ir::Opcode::kernel) continue;
      llvm::Function* kernel = codegen::emit_kernel(module, *op, *symbol++, features);
      limit_effort(*op, *kernel);
      kernel->addFnAttr("target-cpu", machine.name);
      kernel->addFnAttr("target-features", machine.features);
    }
  }
}

}  // namespace

std::string generate(std::span<const ir::Function> functions, const Machine& machine,
                     Format format) {
  const auto target = create_target_machine(machine);
  return codegen::generate(
      *target, format, [&](llvm::Module& module) { emit_kernels(module, functions, machine); },
      std::make_unique<QuickCodeGenerator>());
}

}  // namespace kiln::cpu
