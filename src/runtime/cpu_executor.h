// Takes the steps of a plan on the host's threads.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/executor.h"

namespace kiln::runtime {

// Runs the tasks [begin, end) of a kernel, and fences any streaming stores that it makes.
using CpuKernel = void (*)(const std::int64_t* arguments, void* scratch, std::int64_t begin,
                           std::int64_t end);

// A launch gets one worker for each so many of its estimated vector instructions.
inline constexpr std::int64_t kInstructionsPerWorker = 4000;

struct KernelInfo {
  std::string name;
  std::int64_t code_bytes = 0;
  std::int64_t frame_bytes = 0;
};

// `code` keeps the kernels loaded. `infos` has an entry for each, or is empty.
std::unique_ptr<const Executor> make_cpu_executor(const std::vector<CpuKernel>& kernels,
                                                  std::shared_ptr<void> code,
                                                  std::vector<KernelInfo> infos = {});

}  // namespace kiln::runtime
