// Runs LLVM over the emitted kernels.
#include <llvm/IR/Function.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/Pass.h>
#include <llvm/PassInfo.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Target/TargetMachine.h>

#include "codegen/emit_kernel.h"
#include "codegen/module.h"
#include "cpu/llvm_machine.h"

namespace kiln::cpu {
namespace {

// LLVM's code generator, less the passes that cost the most time and gain nothing here: the emitter
// forms addresses that need no strength reduction, and these cores reorder instructions themselves.
// LLVM can switch off the first two only for the whole process, which may be using it too. So they
// go by name, and a test of `omitted_passes` fails if a name stops matching.
class QuickCodeGenerator : public llvm::legacy::PassManager {
 public:
  void add(llvm::Pass* pass) override {
    const llvm::PassInfo* info = llvm::Pass::lookupPassInfo(pass->getPassID());
    const llvm::StringRef name = info ? info->getPassArgument() : "";
    if (name == "loop-reduce" || name == "canon-freeze" || name == "post-RA-sched") {
      omitted.push_back(name.str());
      delete pass;
    } else {
      PassManager::add(pass);
    }
  }

  std::vector<std::string> omitted;
};

// Several of LLVM's passes take time that is quadratic in the length of a loop's body.
void limit_effort(const ir::Op& kernel, llvm::Function& emitted) {
  constexpr std::int64_t kMostOptimizedOps = 16384;
  if (codegen::check_size(kernel) <= kMostOptimizedOps) return;
  emitted.addFnAttr(llvm::Attribute::OptimizeNone);
  emitted.addFnAttr(llvm::Attribute::NoInline);
}

void emit_kernels(llvm::Module& module, std::span<const NamedKernel> kernels,
                  const Machine& machine) {
  constexpr int kAbiStackAlignment = 16;
  const codegen::Features features = features_of(machine);
  for (const auto& [op, symbol] : kernels) {
    llvm::Function* emitted = codegen::emit_kernel(module, *op, symbol, features);
    limit_effort(*op, *emitted);
    // Or else spilled registers straddle cache lines, as the caller's stack happens to lie.
    if (machine.target.vector_bytes > kAbiStackAlignment) {
      emitted->addFnAttr(llvm::Attribute::getWithStackAlignment(
          emitted->getContext(), llvm::Align(machine.target.vector_bytes)));
    }
    emitted->addFnAttr("target-cpu", machine.name);
    emitted->addFnAttr("target-features", machine.features);
  }
}

}  // namespace

std::vector<NamedKernel> name_kernels(std::span<const ir::Function> functions) {
  const std::vector<std::string> symbols = codegen::kernel_symbols(functions);
  std::vector<NamedKernel> kernels;
  for (const ir::Function& function : functions) {
    for (const ir::Op* op : function.body.ops) {
      if (op->code == ir::Opcode::kernel) kernels.push_back({op, symbols[kernels.size()]});
    }
  }
  return kernels;
}

std::string generate_kernels(std::span<const NamedKernel> kernels, const Machine& machine,
                             Format format) {
  const auto target = create_target_machine(machine);
  return codegen::generate(
      *target, format, [&](llvm::Module& module) { emit_kernels(module, kernels, machine); },
      std::make_unique<QuickCodeGenerator>());
}

std::string generate(std::span<const ir::Function> functions, const Machine& machine,
                     Format format) {
  return generate_kernels(name_kernels(functions), machine, format);
}

std::vector<std::string> omitted_passes(const Machine& machine) {
  const auto target = create_target_machine(machine);
  llvm::raw_null_ostream nowhere;
  QuickCodeGenerator passes;
  target->addPassesToEmitFile(passes, nowhere, nullptr, llvm::CodeGenFileType::ObjectFile);
  return passes.omitted;
}

}  // namespace kiln::cpu
