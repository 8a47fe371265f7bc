#include "runtime/host.h"

#include <fmt/core.h>
#include <sched.h>

#include <thread>

#include "support/catch.h"
#include "support/temporary_directory.h"

using namespace kiln::runtime;
using kiln::test::TemporaryDirectory;

TEST_CASE("cgroup v2: the tightest ancestor sets the limits") {
  const TemporaryDirectory root;
  root.write("proc/self/cgroup", "0::/pods/web\n");
  root.write("proc/self/mountinfo",
             "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
             "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  root.write("sys/fs/cgroup/pods/web/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/pods/web/memory.max", "max\n");
  root.write("sys/fs/cgroup/other/cpu.max", "100000 100000\n");
  CHECK(!read_cgroup_limits(root.path()).cpus);
  CHECK(!read_cgroup_limits(root.path()).memory_bytes);

  root.write("sys/fs/cgroup/pods/cpu.max", "250000 100000\n");
  root.write("sys/fs/cgroup/pods/memory.max", "8589934592\n");
  CHECK(read_cgroup_limits(root.path()).cpus == 3);
  CHECK(read_cgroup_limits(root.path()).memory_bytes == 8589934592);

  root.write("sys/fs/cgroup/pods/web/cpu.max", "5000 100000\n");
  CHECK(read_cgroup_limits(root.path()).cpus == 1);
}

TEST_CASE("cgroup v1: a container sees its own cgroup at the mount point") {
  const TemporaryDirectory root;
  root.write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n3:memory:/docker/1f/job\n");
  root.write("proc/self/mountinfo",
             "31 22 0:27 / /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
             "32 22 0:28 /docker/1f /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
             "33 22 0:29 /docker/1f /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  CHECK(!read_cgroup_limits(root.path()).cpus);

  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  root.write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "4096000\n");
  CHECK(read_cgroup_limits(root.path()).cpus == 4);
  CHECK(read_cgroup_limits(root.path()).memory_bytes == 4096000);
}

TEST_CASE("missing or malformed cgroup files set no limit") {
  const TemporaryDirectory root;
  CHECK(!read_cgroup_limits(root.path()).cpus);
  root.write("proc/self/cgroup", "nonsense\n0::/\n");
  root.write("proc/self/mountinfo", "short\n30 22 0:26 / /c rw - cgroup2 cgroup2 rw\n");
  root.write("c/cpu.max", GENERATE("", "100000", "100000 0", "many 100000", "-5 -5"));
  CHECK(!read_cgroup_limits(root.path()).cpus);
}

TEST_CASE("available memory is the least that the machine and the cgroup leave") {
  const TemporaryDirectory root;
  root.write("proc/meminfo",
             "MemTotal:  1000 kB\nMemAvailable:  600 kB\nSwapTotal:  100 kB\nSwapFree:  50 kB\n");
  CHECK(available_memory(0, root.path()) == 650 * 1024);
  CHECK(available_memory(900 * 1024, root.path()) == 200 * 1024);

  root.write("proc/self/cgroup", "0::/\n");
  root.write("proc/self/mountinfo", "30 22 0:26 / /c rw - cgroup2 cgroup2 rw\n");
  root.write("c/memory.max", "5000\n");
  CHECK(available_memory(1000, root.path()) == 4000);
  CHECK(available_memory(6000, root.path()) == 0);
}

TEST_CASE("what a cgroup uses is not available, unless the kernel can reclaim it") {
  const TemporaryDirectory root;
  root.write("proc/meminfo", "MemTotal:  1000 kB\nMemAvailable:  600 kB\n");
  const bool is_v2 = GENERATE(false, true);
  root.write("proc/self/cgroup", is_v2 ? "0::/job\n" : "3:memory:/job\n");
  root.write("proc/self/mountinfo", is_v2 ? "30 22 0:26 / /c rw - cgroup2 cgroup2 rw\n"
                                          : "30 22 0:26 / /c rw - cgroup cgroup rw,memory\n");
  const auto set = [&](const std::string& group, int limit, int usage, int cache) {
    root.write(group + (is_v2 ? "/memory.max" : "/memory.limit_in_bytes"), std::to_string(limit));
    root.write(group + (is_v2 ? "/memory.current" : "/memory.usage_in_bytes"),
               std::to_string(usage));
    // `file` and `cache` also count shared memory, which cannot be dropped.
    root.write(group + "/memory.stat",
               fmt::format("file {0}\ncache {0}\n{1}active_file {2}\n{1}inactive_file {2}\n", usage,
                           is_v2 ? "" : "total_", cache / 2));
  };
  set("c/job", 5000, 4500, 0);
  CHECK(available_memory(0, root.path()) == 500);
  set("c/job", 5000, 5000, 4000);
  CHECK(available_memory(0, root.path()) == 4000);
  CHECK(available_memory(3000, root.path()) == 2000);
  set("c", 9000, 8900, 200);  // its siblings fill the parent
  CHECK(available_memory(0, root.path()) == 300);
  set("c", 9000, 9100, 0);
  CHECK(available_memory(0, root.path()) == 0);
}

TEST_CASE("the affinity mask limits the usable CPUs") {
  int cpus = 0;
  std::thread([&] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one) == 0) cpus = usable_cpus();
  }).join();
  CHECK(cpus == 1);
}
