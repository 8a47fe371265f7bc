#include "driver/targets.h"

#include <fmt/core.h>

#include "cpu/compiler.h"

namespace kiln::driver {
namespace {

Toolchain cpu_toolchain(const cpu::Machine& machine) {
  const auto emit = [machine](Toolchain::Functions functions, Artifact artifact) {
    return cpu::generate(functions, machine,
                         artifact == Artifact::llvm_ir    ? cpu::Format::llvm_ir
                         : artifact == Artifact::assembly ? cpu::Format::assembly
                                                          : cpu::Format::object);
  };
  return {machine.target,
          fmt::format("{} {} {} {}", machine.triple, machine.name, machine.features,
                      machine.target.core_cache_bytes),
          emit,
          [machine](Toolchain::Functions functions) { return cpu::compile(functions, machine); }};
}

}  // namespace

std::optional<Toolchain> find_toolchain(std::string_view target) {
  constexpr std::string_view kNamedCpu = "cpu:";
  if (target == "interp") return std::nullopt;
  if (target == "cpu") return cpu_toolchain(cpu::find_machine({}));
  if (target.starts_with(kNamedCpu) && target != kNamedCpu)
    return cpu_toolchain(cpu::find_machine(target.substr(kNamedCpu.size())));
  throw Error(Error::Kind::argument,
              fmt::format("there is no target '{}'; the targets are: cpu, cpu:<name> (such as "
                          "cpu:x86-64-v3), interp",
                          target));
}

}  // namespace kiln::driver
