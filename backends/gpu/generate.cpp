// Runs LLVM over the emitted kernels. They arrive distributed and unrolled, so cleanups are enough.
#include <fmt/core.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Target/TargetMachine.h>

#include <algorithm>

#include "codegen/module.h"
#include "gpu/compiler.h"
#include "gpu/emit_thread.h"
#include "gpu/vendor.h"

namespace kiln::gpu {
namespace {

std::unique_ptr<llvm::TargetMachine> create_machine(const Chip& chip) {
  const llvm::Triple triple(chip.vendor->triple());
  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!target) {
    throw Error(Error::Kind::resource,
                fmt::format("kiln cannot compile for {}: {}", chip.name, problem));
  }
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, chip.name, chip.vendor->features(), llvm::TargetOptions(), llvm::Reloc::PIC_));
}

// Left to itself, LLVM would print an error and exit.
void collect_errors(const llvm::DiagnosticInfo* diagnostic, void* errors) {
  if (diagnostic->getSeverity() != llvm::DS_Error) return;
  llvm::raw_string_ostream stream(*static_cast<std::string*>(errors));
  llvm::DiagnosticPrinterRawOStream printer(stream);
  diagnostic->print(printer);
}

void emit_kernels(llvm::Module& module, std::span<const ir::Function> functions, const Chip& chip) {
  const std::vector<std::string> symbols = codegen::kernel_symbols(functions);
  auto symbol = symbols.begin();
  bool has_assertions = false;
  for (const ir::Function& function : functions) {
    for (const ir::Op* op : function.body.ops) {
      has_assertions |= op->code == ir::Opcode::assertion;
      if (op->code != ir::Opcode::kernel) continue;
      codegen::check_size(*op);
      emit_thread(module, *op, *symbol++, chip);
    }
  }
  if (has_assertions) emit_failure_note(module, chip);
}

}  // namespace

passes::Target describe(const Chip& chip) {
  return {.chip = &chip,
          .vector_bytes = 128,
          .has_fma = true,
          .has_rounding = true,
          .has_f16_conversion = true,
          .has_bf16_rounding = chip.has_bf16_rounding,
          .has_exp2 = true};
}

std::string generate(std::span<const ir::Function> functions, const Chip& chip, Format format) {
  const Vendor& vendor = *chip.vendor;
  const auto machine = create_machine(chip);
  std::string errors;
  llvm::LLVMContext context;
  context.setDiscardValueNames(format != Format::llvm_ir);
  context.setDiagnosticHandlerCallBack(collect_errors, &errors);
  llvm::Module module("kiln", context);
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  emit_kernels(module, functions, chip);
  codegen::clean_up(module, *machine, vendor.last_passes());

  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream(output);
  if (format == Format::llvm_ir) {
    module.print(stream, nullptr);
  } else if (format == Format::bitcode) {
    llvm::WriteBitcodeToFile(module, stream);
  } else {
    const auto kind = format == Format::assembly || vendor.loads_text()
                          ? llvm::CodeGenFileType::AssemblyFile
                          : llvm::CodeGenFileType::ObjectFile;
    llvm::legacy::PassManager passes;
    if (machine->addPassesToEmitFile(passes, stream, nullptr, kind))
      errors = "it has no such format";
    passes.run(module);
  }
  if (!errors.empty()) {
    throw Error(Error::Kind::internal,
                fmt::format("LLVM cannot emit code for {}: {}", chip.name, errors));
  }
  return format == Format::image ? vendor.link(output.str().str()) : output.str().str();
}

}  // namespace kiln::gpu
