#include "runtime/host.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <span>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "runtime/float_mode.h"

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> split(std::istream&& text, char separator) {
  std::vector<std::string> parts;
  for (std::string part; std::getline(text, part, separator);) parts.push_back(part);
  return parts;
}

std::vector<std::string> lines_of(const fs::path& file) { return split(std::ifstream(file), '\n'); }

bool lists(const std::string& comma_separated, const std::string& name) {
  return std::ranges::count(split(std::istringstream(comma_separated), ','), name) > 0;
}

// The first two numbers in a file. One that is missing, or is "max", reads as 0.
std::array<std::int64_t, 2> numbers_in(const fs::path& file) {
  std::array<std::int64_t, 2> numbers{};
  std::ifstream(file) >> numbers[0] >> numbers[1];
  return numbers;
}

// The sum of the numbers that follow any of `keys`, in a file with a key and a number to a line.
std::int64_t sum_in(const fs::path& file, std::span<const std::string_view> keys) {
  std::int64_t sum = 0;
  for (const std::string& line : lines_of(file)) {
    std::string key;
    std::int64_t number = 0;
    std::istringstream(line) >> key >> number;
    if (!key.empty() && std::ranges::count(keys, key) > 0) sum += number;
  }
  return sum;
}

// Usage includes the page cache, which fills any cgroup that reads files, and gives way on demand.
struct MemoryFiles {
  const char* limit;
  const char* usage;
  std::array<std::string_view, 3> reclaimable;
};

constexpr MemoryFiles kMemoryFiles[] = {
    {"memory.max", "memory.current", {"active_file", "inactive_file", "slab_reclaimable"}},
    {"memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_active_file", "total_inactive_file"}}};

constexpr std::int64_t kNoLimit = std::int64_t{1} << 62;  // version 1 writes a huge number

// The process's cgroup for `controller`. Version 2 has one for all, under the empty name.
std::optional<fs::path> own_cgroup(const fs::path& root, const std::string& controller) {
  for (const std::string& line : lines_of(root / "proc/self/cgroup")) {
    const std::size_t first = line.find(':');  // "4:cpu,cpuacct:/docker/1f2e"
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string names = line.substr(first + 1, second - first - 1);
    if (names == controller || lists(names, controller)) return line.substr(second + 1);
  }
  return std::nullopt;
}

// The directories of the process's cgroups for `controller`, and of their visible ancestors.
std::vector<fs::path> cgroup_directories(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> directories;
  for (const std::string& line : lines_of(root / "proc/self/mountinfo")) {
    // "id parent device mounted-cgroup mount-point options [tags] - type source controllers"
    const std::vector<std::string> fields = split(std::istringstream(line), ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (type != "cgroup2" && (type != "cgroup" || !lists(fields.back(), controller))) continue;
    const auto cgroup = own_cgroup(root, type == "cgroup2" ? "" : controller);
    if (!cgroup) continue;
    directories.push_back(root / fs::path(fields[4]).relative_path());
    for (const fs::path& part : cgroup->lexically_relative(fields[3])) {
      if (part == "..") break;
      directories.push_back(directories.back() / part);
    }
  }
  return directories;
}

template <class Number>
void tighten(std::optional<Number>& limit, std::int64_t value) {
  if (value > 0 && value < limit.value_or(std::numeric_limits<Number>::max()))
    limit = static_cast<Number>(value);
}

int affinity_cpus() {
  std::array<cpu_set_t, 8> mask{};  // one set covers only 1024 CPUs
  if (sched_getaffinity(0, sizeof mask, mask.data()) == 0)
    return CPU_COUNT_S(sizeof mask, mask.data());
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

}  // namespace

CgroupLimits read_cgroup_limits(const fs::path& root) {
  CgroupLimits limits;
  const auto add_quota = [&](std::int64_t quota, std::int64_t period) {
    if (quota > 0 && period > 0) tighten(limits.cpus, (quota - 1) / period + 1);
  };
  for (const fs::path& directory : cgroup_directories(root, "cpu")) {
    const auto [quota, period] = numbers_in(directory / "cpu.max");
    add_quota(quota, period);
    add_quota(numbers_in(directory / "cpu.cfs_quota_us")[0],
              numbers_in(directory / "cpu.cfs_period_us")[0]);
  }
  for (const fs::path& directory : cgroup_directories(root, "memory")) {
    for (const MemoryFiles& files : kMemoryFiles) {
      const std::int64_t limit = numbers_in(directory / files.limit)[0];
      if (limit <= 0 || limit >= kNoLimit) continue;
      const std::int64_t used = numbers_in(directory / files.usage)[0] -
                                sum_in(directory / "memory.stat", files.reclaimable);
      tighten(limits.memory_bytes, limit);
      limits.unused_bytes = std::min(limits.unused_bytes.value_or(limit),
                                     limit - std::clamp<std::int64_t>(used, 0, limit));
    }
  }
  return limits;
}

int usable_cpus() {
  const DefaultFloatMode mode;
  const int cpus = affinity_cpus();
  return std::min(cpus, read_cgroup_limits().cpus.value_or(cpus));
}

std::int64_t available_memory(std::int64_t held, const fs::path& root) {
  const auto meminfo = [&](std::string_view memory, std::string_view swap) {
    return 1024 * sum_in(root / "proc/meminfo", std::array{memory, swap});
  };
  auto [cpus, limit, unused] = read_cgroup_limits(root);
  tighten(limit, meminfo("MemTotal:", "SwapTotal:"));
  tighten(unused, meminfo("MemAvailable:", "SwapFree:"));
  const std::int64_t left = limit.value_or(std::numeric_limits<std::int64_t>::max()) - held;
  return std::max<std::int64_t>(0, std::min(left, unused.value_or(left)));
}

}  // namespace kiln::runtime
