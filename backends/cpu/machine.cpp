// Describes a CPU to the passes and to the emitter, from what LLVM knows of it.
#include <fmt/core.h>
#include <llvm-c/Target.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/X86TargetParser.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "cpu/llvm_machine.h"
#include "runtime/cpu_features.h"

namespace kiln::cpu {
namespace {

constexpr const char* kX86 = "x86_64-unknown-linux-gnu";
constexpr const char* kAArch64 = "aarch64-unknown-linux-gnu";

const llvm::Target& llvm_target(const llvm::Triple& triple) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    throw Error(Error::Kind::resource,
                fmt::format("kiln cannot compile for {}: {}", triple.str(), problem));
  return *target;
}

std::unique_ptr<llvm::MCSubtargetInfo> subtarget(const Machine& machine) {
  const llvm::Triple triple(machine.triple);
  return std::unique_ptr<llvm::MCSubtargetInfo>(
      llvm_target(triple).createMCSubtargetInfo(triple, machine.name, machine.features));
}

bool is_x86(const Machine& machine) { return llvm::Triple(machine.triple).isX86(); }

// The parts of AVX-512 that every CPU with it has had since Skylake.
bool has_avx512(const llvm::MCSubtargetInfo& cpu) {
  return cpu.checkFeatures("+avx512f,+avx512bw,+avx512dq,+avx512vl");
}

Machine described(Machine machine) {
  Target& target = machine.target;
  if (!is_x86(machine)) {
    target.vector_registers = 32;
    target.has_fma = target.has_rounding = target.has_f16_conversion = true;
    target.has_dot_i8 = subtarget(machine)->checkFeatures("+dotprod");
    return machine;
  }
  const auto cpu = subtarget(machine);
  const bool wide = has_avx512(*cpu);
  target.vector_bytes = wide ? 64 : cpu->checkFeatures("+avx2") ? 32 : 16;
  target.vector_registers = wide ? 32 : 16;
  if (target.vector_bytes == 32) target.shuffle_bytes = 16;
  target.has_fma = cpu->checkFeatures("+fma");
  target.has_rounding = cpu->checkFeatures("+sse4.1");
  target.converts_i64_lane_by_lane = !cpu->checkFeatures("+avx512dq");
  target.has_f16_conversion = cpu->checkFeatures("+f16c");
  target.has_scale = target.has_lookup = wide;
  target.has_dot_i16 = true;
  target.has_dot_pairs = cpu->checkFeatures("+ssse3");
  target.has_dot_u8i8 = cpu->checkFeatures(wide ? "+avx512vnni" : "+avxvnni");
  target.has_dot_bf16 = wide && cpu->checkFeatures("+avx512bf16");
  target.has_amx = cpu->checkFeatures("+amx-bf16,+amx-int8");
  if (wide) target.masked_access_bytes = 1;
  if (wide) target.core_cache_bytes = std::int64_t{1} << 20;
  return machine;
}

const Machine& host() {
  static const Machine& machine = *new auto([] {
    Machine found{llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str()};
    // LLVM applies these in order, and turning one off turns off all that need it.
    std::vector<std::string> features;
    for (const auto& feature : llvm::sys::getHostCPUFeatures())
      features.push_back((feature.second ? "+" : "-") + feature.first().str());
    std::ranges::sort(features);
    for (const std::string& feature : features)
      found.features += (found.features.empty() ? "" : ",") + feature;
    found = described(found);
#ifdef _SC_LEVEL2_CACHE_SIZE
    if (const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0)
      found.target.core_cache_bytes = bytes;
#endif
    return found;
  }());
  return machine;
}

}  // namespace

Machine find_machine(std::string_view name) {
  if (name.empty()) return host();
  llvm::SmallVector<llvm::StringRef> x86_names;
  llvm::X86::fillValidCPUArchList(x86_names, /*Only64Bit=*/true);
  Machine machine{llvm::is_contained(x86_names, llvm::StringRef(name)) ? kX86 : kAArch64};
  if (!subtarget(machine)->isCPUStringValid(name)) {
    throw Error(Error::Kind::argument,
                fmt::format("unknown CPU '{}': use one of LLVM's names for x86-64 or AArch64, such "
                            "as x86-64-v3, znver4 or neoverse-n1",
                            name));
  }
  if (is_x86(machine) == is_x86(host())) machine.triple = host().triple;
  machine.name = name;
  return described(machine);
}

codegen::Features features_of(const Machine& machine) {
  codegen::Features features{.vector_bytes = machine.target.vector_bytes,
                             .is_x86 = is_x86(machine)};
  if (features.is_x86) {
    const auto cpu = subtarget(machine);
    features.masked_access_bytes = has_avx512(*cpu) ? 1 : cpu->checkFeatures("+avx2") ? 4 : 0;
    features.instruction_bytes = has_avx512(*cpu) ? 64 : cpu->checkFeatures("+avx2") ? 32 : 16;
    features.has_gather = has_avx512(*cpu);
  }
  return features;
}

runtime::Code requirements_of(const Machine& machine) {
  runtime::Code code{
      "cpu:" + machine.name,
      std::string(is_x86(machine) ? runtime::kX86Architecture : runtime::kArmArchitecture)};
  const std::vector<std::string_view> usable = runtime::usable_features(code.architecture);
  const auto cpu = subtarget(machine);
  for (const llvm::SubtargetFeatureKV& feature : cpu->getEnabledProcessorFeatures()) {
    if (std::ranges::count(usable, feature.Key) > 0) code.features.emplace_back(feature.Key);
  }
  return code;
}

std::unique_ptr<llvm::TargetMachine> create_target_machine(const Machine& machine) {
  const llvm::Triple triple(machine.triple);
  llvm::TargetOptions options;
  options.EmitStackSizeSection = true;
  // With LLVM's 16 bytes, a loop's speed varies by a tenth with the code in front of it.
  if (is_x86(machine)) options.LoopAlignment = 64;
  options.ForceDwarfFrameSection = true;  // so that a debugger finds the callers of a kernel
  return std::unique_ptr<llvm::TargetMachine>(llvm_target(triple).createTargetMachine(
      triple, machine.name, machine.features, options, llvm::Reloc::PIC_, llvm::CodeModel::Small,
      llvm::CodeGenOptLevel::Default));
}

}  // namespace kiln::cpu
