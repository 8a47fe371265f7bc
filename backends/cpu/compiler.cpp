#include "cpu/compiler.h"

#include "cpu/link.h"
#include "cpu/llvm_machine.h"

namespace kiln::cpu {

runtime::Code compile(std::span<const ir::Function> functions, const Machine& machine) {
  const auto batches =
      std::make_shared<const std::vector<Batch>>(generate_in_batches(functions, machine));
  runtime::Code code = requirements_of(machine);
  // Only code that uses them should make the process ask for the tile registers.
  bool uses_tiles = false;
  for (const ir::Function& function : functions) {
    ir::walk(function.body,
             [&](const ir::Op& op) { uses_tiles |= op.code == ir::Opcode::multiply_tiles; });
  }
  if (!uses_tiles)
    std::erase_if(code.features, [](const std::string& name) { return name.starts_with("amx-"); });
  link_image(*batches, code);
  code.jit = [batches, target = code.target] { return link_in_process(*batches, target); };
  return code;
}

runtime::MappedCode load(std::span<const ir::Function> functions, const Machine& machine) {
  return runtime::map_code(compile(functions, machine));
}

}  // namespace kiln::cpu
