#include "runtime/cpu_code.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "runtime/cpu_features.h"

namespace kiln::runtime {
namespace {

[[noreturn]] void cannot_run(const Code& code, const std::string& cause) {
  throw Error(Error::Kind::resource,
              fmt::format("this machine cannot run code for {}: {}", code.target, cause));
}

void check_host(const Code& code) {
  if (code.architecture != kHostArchitecture)
    cannot_run(code, fmt::format("it lacks the {} instruction set", code.architecture));
  std::string missing;
  for (const std::string& feature : code.features) {
    if (!host_has_feature(feature)) missing += (missing.empty() ? "" : ", ") + feature;
  }
  if (!missing.empty()) cannot_run(code, "it lacks " + missing);
}

}  // namespace

MappedCode map_code(const Code& code) {
  check_host(code);
  if (code.kernels.empty()) return {};

  // The memory is never writable and executable at once.
  const auto refuse = [&] {
    cannot_run(code, "it refuses executable memory: " + std::generic_category().message(errno));
  };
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
    std::vector<std::int64_t> frames;
    for (const std::size_t end = next + count_kernels(plan); next < end; ++next) {
      kernels.push_back(code.kernels[next]);
      frames.push_back(variant.code.kernels[next].stack_bytes);
    }
    entries.push_back({plan, make_cpu_executor(std::move(kernels), code.owner, std::move(frames))});
  }
  return entries;
}

}  // namespace kiln::runtime
