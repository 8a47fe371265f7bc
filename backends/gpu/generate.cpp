// Runs LLVM over the emitted kernels.
#include <fmt/core.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Target/TargetMachine.h>

#include <set>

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
      triple, chip.name, chip.features, llvm::TargetOptions(), llvm::Reloc::PIC_));
}

void emit_kernels(llvm::Module& module, std::span<const ir::Function> functions, const Chip& chip) {
  const std::vector<std::string> symbols = codegen::kernel_symbols(functions);
  auto symbol = symbols.begin();
  std::set<bool> notes;  // whether each has an index
  for (const ir::Function& function : functions) {
    for (const ir::Op* op : function.body.ops) {
      if (op->code == ir::Opcode::assertion) notes.insert(!op->indices.empty());
      if (op->code != ir::Opcode::kernel) continue;
      codegen::check_size(*op);
      emit_thread(module, *op, *symbol++, chip);
    }
  }
  for (const bool has_index : notes) emit_failure_note(module, chip, has_index);
}

}  // namespace

Target describe(const Chip& chip) {
  return {.chip = &chip,
          .vector_bytes = 128,
          .has_fma = true,
          .has_rounding = true,
          .has_f16_conversion = true,
          .has_bf16_rounding = chip.has_bf16_rounding,
          .widened_fp8 = chip.widened_fp8,
          .rounded_fp8 = chip.rounded_fp8,
          .has_exp2 = true,
          // Every chip with matrix instructions has it.
          .has_dot_i8 = !chip.matrix_instructions.empty()};
}

std::string generate(std::span<const ir::Function> functions, const Chip& chip, Format format) {
  const Vendor& vendor = *chip.vendor;
  const bool is_image = format == Format::object;
  const auto machine = create_machine(chip);
  const std::string code = codegen::generate(
      *machine, is_image && vendor.loads_text() ? Format::assembly : format,
      [&](llvm::Module& module) { emit_kernels(module, functions, chip); },
      std::make_unique<llvm::legacy::PassManager>(), vendor.last_passes());
  return is_image ? vendor.link(code) : code;
}

}  // namespace kiln::gpu
