#include "codegen/module.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Target/TargetMachine.h>

#include <algorithm>
#include <map>
#include <set>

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

// Letters, digits and underscores, which every assembler takes.
std::string as_identifier(std::string_view text) {
  constexpr std::size_t kLongest = 64;
  std::string identifier(text.substr(0, kLongest));
  std::ranges::replace_if(identifier, [](char c) { return !llvm::isAlnum(c); }, '_');
  return identifier;
}

// The last named tensor that `kernel` writes, or else its line. A mere number is no name.
std::string label_of(const ir::Op& kernel) {
  const ir::Vals arguments = ir::captures(kernel);
  std::string label = kernel.location.line > 0 ? fmt::format("_line{}", kernel.location.line) : "";
  ir::walk(kernel.body(), [&](const ir::Op& op) {
    if (op.code != ir::Opcode::store && op.code != ir::Opcode::transpose) return;
    const ir::Val buffer = op.operands[0];
    if (llvm::any_of(buffer->name, llvm::isAlpha) && llvm::is_contained(arguments, buffer))
      label = '_' + as_identifier(buffer->name);
  });
  return label;
}

}  // namespace

std::vector<std::string> kernel_symbols(std::span<const ir::Function> functions) {
  std::vector<std::string> symbols;
  std::map<std::string, int> counts;  // by prefix, which the names of several functions may give
  std::set<std::string> taken;
  for (const ir::Function& function : functions) {
    std::string prefix = as_identifier(function.name);
    // PTX allows no digit here, and tools would demangle a name that starts with "_Z".
    if (!llvm::isAlpha(prefix[0])) prefix.insert(0, "f");
    for (const ir::Op* op : function.body.ops) {
      if (op->code != ir::Opcode::kernel) continue;
      std::string symbol = fmt::format("{}_{}{}", prefix, counts[prefix]++, label_of(*op));
      while (!taken.insert(symbol).second) symbol += '_';
      symbols.push_back(std::move(symbol));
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
