#include "driver/targets.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cpu/compiler.h"
#include "cuda/assemble.h"
#include "cuda/chips.h"
#include "gpu/compiler.h"
#include "hip/chips.h"
#include "runtime/device.h"

namespace kiln::driver {
namespace {

Toolchain cpu_toolchain(const cpu::Machine& machine) {
  const auto emit = [machine](Toolchain::Functions functions, codegen::Format format) {
    return cpu::generate(functions, machine, format);
  };
  return {machine.target,
          fmt::format("{} {} {} {}", machine.triple, machine.name, machine.features,
                      machine.target.core_cache_bytes),
          emit,
          [machine](Toolchain::Functions functions) { return cpu::compile(functions, machine); }};
}

// `kind` is "cuda", "hip" or "sim".
const gpu::Chip& find_chip(std::string_view kind, std::string_view name) {
  std::vector<std::string_view> names;
  const gpu::Chip* nearest = nullptr;  // the driver compiles PTX for any later chip
  const int capability =
      name == fmt::format("sm_{}", runtime::capability_of(name)) ? runtime::capability_of(name) : 0;
  for (const auto& [vendor, chips] : {std::pair("cuda", cuda::chips()), {"hip", hip::chips()}}) {
    for (const gpu::Chip& chip : kind == vendor || kind == "sim" ? chips : chips.first(0)) {
      if (chip.name == name) return chip;
      const int own = runtime::capability_of(chip.name);
      if (own > 0 && own < capability && !chip.name.ends_with('a')) nearest = &chip;
      names.push_back(chip.name);
    }
  }
  if (nearest) return *nearest;
  throw Error(Error::Kind::argument, fmt::format("the target {} has no chip '{}'; it has: {}", kind,
                                                 name, fmt::join(names, ", ")));
}

Toolchain gpu_toolchain(std::string target, const std::filesystem::path& ptxas) {
  const std::size_t colon = target.find(':');
  const std::string kind = target.substr(0, colon);
  const gpu::Chip* chip =
      &find_chip(kind, colon == std::string::npos ? "" : target.substr(colon + 1));
  target = fmt::format("{}:{}", kind, chip->name);
  const auto emit = [chip](Toolchain::Functions functions, codegen::Format format) {
    return gpu::generate(functions, *chip, format);
  };
  const auto compile = [chip, target, kind, ptxas](Toolchain::Functions functions) {
    std::string image =
        gpu::generate(functions, *chip, kind == "sim" ? gpu::Format::bitcode : gpu::Format::object);
    if (kind == "cuda" && !ptxas.empty()) image += '\0' + cuda::assemble(ptxas, image, chip->name);
    const auto bytes = std::as_bytes(std::span(image));
    runtime::Code code{
        .target = target,
        .architecture = kind,
        .image = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end())};
    for (const std::string& symbol : codegen::kernel_symbols(functions))
      code.kernels.push_back({symbol});
    return code;
  };
  return {gpu::describe(*chip), target, emit, compile};
}

}  // namespace

std::optional<Toolchain> find_toolchain(std::string_view target,
                                        const std::filesystem::path& ptxas) {
  constexpr std::string_view kNamedCpu = "cpu:";
  if (target == "interp") return std::nullopt;
  if (target == "cpu") return cpu_toolchain(cpu::find_machine({}));
  if (target.starts_with(kNamedCpu) && target != kNamedCpu)
    return cpu_toolchain(cpu::find_machine(target.substr(kNamedCpu.size())));
  if (target == "cuda" || target == "hip")
    return gpu_toolchain(runtime::current_target(target), ptxas);
  const std::string_view kind = target.substr(0, target.find(':'));
  if (kind == "cuda" || kind == "hip" || kind == "sim")
    return gpu_toolchain(std::string(target), ptxas);
  throw Error(Error::Kind::argument,
              fmt::format("there is no target '{}'; the targets are: cpu, cpu:<name> (such as "
                          "cpu:x86-64-v3), interp, cuda[:<chip>], hip[:<chip>], sim:<chip>",
                          target));
}

}  // namespace kiln::driver
