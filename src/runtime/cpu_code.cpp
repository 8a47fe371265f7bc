#include "runtime/cpu_code.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "runtime/cpu_features.h"

namespace kiln::runtime {
namespace {

[[noreturn]] void cannot_run(const std::string& target, const std::string& cause) {
  throw Error(Error::Kind::resource,
              fmt::format("this machine cannot run code for {}: {}", target, cause));
}

void check_host(const Code& code) {
  if (code.architecture != kHostArchitecture)
    cannot_run(code.target, fmt::format("it lacks the {} instruction set", code.architecture));
  std::string missing;
  for (const std::string& feature : code.features) {
    if (!host_has_feature(feature)) missing += (missing.empty() ? "" : ", ") + feature;
  }
  if (!missing.empty()) cannot_run(code.target, "it lacks " + missing);
  if (std::ranges::count(code.features, "amx-tile") > 0 && !ask_for_tile_registers())
    cannot_run(code.target, "Linux refuses it AMX: " + std::generic_category().message(errno));
}

// Kernels lie in order, so each ends no later than the next one starts.
KernelInfo info_of(const Code& code, std::size_t number) {
  const Code::Kernel& kernel = code.kernels[number];
  const std::int64_t end =
      number + 1 < code.kernels.size() ? code.kernels[number + 1].offset : std::ssize(*code.image);
  return {kernel.symbol, end - kernel.offset, kernel.stack_bytes};
}

}  // namespace

void refuse_to_map(const std::string& target, const std::string& cause) {
  cannot_run(target, "it refuses executable memory: " + cause);
}

MappedCode map_code(const Code& code) {
  check_host(code);
  if (code.kernels.empty()) return {};
  if (code.jit) return code.jit();

  // The memory is never writable and executable at once.
  const auto refuse = [&] { refuse_to_map(code.target, std::generic_category().message(errno)); };
  const std::size_t size = code.image->size();
  void* const start =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) refuse();
  MappedCode mapped{{start, [size](void* memory) { munmap(memory, size); }}};
  std::ranges::copy(*code.image, static_cast<std::byte*>(start));
  if (mprotect(start, size, PROT_READ | PROT_EXEC) != 0) refuse();
  char* const first = static_cast<char*>(start);
  __builtin___clear_cache(first, first + size);

  for (const Code::Kernel& kernel : code.kernels)
    mapped.kernels.push_back(reinterpret_cast<CpuKernel>(first + kernel.offset));
  return mapped;
}

std::vector<Entry> load_on_cpu(const Variant& variant) {
  const MappedCode code = map_code(variant.code);
  std::vector<Entry> entries;
  std::size_t next = 0;
  for (const Plan& plan : variant.plans) {
    std::vector<CpuKernel> kernels;
    std::vector<KernelInfo> infos;
    for (const std::size_t end = next + count_kernels(plan); next < end; ++next) {
      kernels.push_back(code.kernels[next]);
      infos.push_back(info_of(variant.code, next));
    }
    entries.push_back({plan, make_cpu_executor(kernels, code.owner, std::move(infos))});
  }
  return entries;
}

}  // namespace kiln::runtime
