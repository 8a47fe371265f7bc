#include "codegen/module.h"

#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Target/TargetMachine.h>

#include <algorithm>

namespace kiln::codegen {
namespace {

constexpr const char* kPipeline =
    "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm))";

// Left to itself, LLVM would print an error and exit.
void collect_errors(const llvm::DiagnosticInfo* diagnostic, void* errors) {
  if (diagnostic->getSeverity() != llvm::DS_Error) return;
  llvm::raw_string_ostream stream(*static_cast<std::string*>(errors));
  llvm::DiagnosticPrinterRawOStream printer(stream);
  diagnostic->print(printer);
}

void clean_up(llvm::Module& module, llvm::TargetMachine& machine, const std::string& last_passes) {
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyModule(module, &stream))
    throw Error(Error::Kind::internal, "invalid LLVM IR: " + problems);

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, kPipeline + last_passes));
  passes.run(module, modules);
}

}  // namespace

std::vector<std::string> kernel_symbols(std::span<const ir::Function> functions) {
  std::vector<std::string> symbols;
  for (const ir::Function& function : functions) {
    std::string name = function.name;
    std::ranges::replace_if(name, [](char c) { return !llvm::isAlnum(c); }, '_');
    for (const ir::Op* op : function.body.ops) {
      if (op->code == ir::Opcode::kernel)
        symbols.push_back(fmt::format("kiln_{}_{}", name, symbols.size()));
    }
  }
  return symbols;
}

std::int64_t check_size(const ir::Op& kernel) {
  std::int64_t ops = 0;
  ir::walk(kernel.body(), [&](const ir::Op&) { ++ops; });
  if (ops > ir::kMaxKernelOps) {
    throw Error(
        Error::Kind::program,
        fmt::format("this body is too large: its kernel has {} ops, but may have at most {}", ops,
                    ir::kMaxKernelOps),
        kernel.location.source());
  }
  return ops;
}

std::string generate(llvm::TargetMachine& machine, Format format,
                     const std::function<void(llvm::Module&)>& emit,
                     std::unique_ptr<llvm::legacy::PassManager> code_generator,
                     const std::string& last_passes) {
  std::string errors;
  llvm::LLVMContext context;
  context.setDiscardValueNames(format != Format::llvm_ir);
  context.setDiagnosticHandlerCallBack(collect_errors, &errors);
  llvm::Module module("kiln", context);
  module.setTargetTriple(machine.getTargetTriple());
  module.setDataLayout(machine.createDataLayout());
  emit(module);
  clean_up(module, machine, last_passes);

  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream(output);
  if (format == Format::llvm_ir) {
    module.print(stream, nullptr);
  } else if (format == Format::bitcode) {
    llvm::WriteBitcodeToFile(module, stream);
  } else {
    // The passes flush the stream as they are destroyed, so they must go before it does.
    const auto passes = std::move(code_generator);
    const auto kind = format == Format::assembly ? llvm::CodeGenFileType::AssemblyFile
                                                 : llvm::CodeGenFileType::ObjectFile;
    if (machine.addPassesToEmitFile(*passes, stream, nullptr, kind))
      errors = "it has no such format";
    passes->run(module);
  }
  if (!errors.empty()) {
    throw Error(Error::Kind::internal, fmt::format("LLVM cannot emit code for {}: {}",
                                                   machine.getTargetCPU().str(), errors));
  }
  return output.str().str();
}

}  // namespace kiln::codegen
