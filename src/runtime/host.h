// What this machine lets the process use.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace kiln::runtime {

struct CgroupLimits {
  std::optional<int> cpus;  // the quota, rounded up
  std::optional<std::int64_t> memory_bytes;
  std::optional<std::int64_t> unused_bytes;  // of that memory, with what the kernel can reclaim
};

// The tightest limits on the process's cgroups, version 1 or 2, and on their ancestors. `/proc` and
// `/sys` are looked for under `root`. A file that is missing or malformed sets no limit.
CgroupLimits read_cgroup_limits(const std::filesystem::path& root = "/");

// The CPUs in the calling thread's affinity mask, or the cgroup quota if that is less.
int usable_cpus();

// The bytes that can still be taken without being killed for it, by a process that holds `held`.
// Those may be untouched yet, in which case the system still counts them as free.
std::int64_t available_memory(std::int64_t held, const std::filesystem::path& root = "/");

}  // namespace kiln::runtime
