// Takes the steps of a plan on the host's threads.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/executor.h"

namespace kiln::runtime {

// Runs the tasks [begin, end) of a kernel, and fences any streaming stores that it makes.
using CpuKernel = void (*)(const std::int64_t* arguments, void* scratch, std::int64_t begin,
                           std::int64_t end);

// A launch gets one worker for each so many of its estimated vector instructions.
inline constexpr std::int64_t kInstructionsPerWorker = 4000;

// `code` keeps the kernels loaded. `frames` has the bytes of stack that each needs, if known.
std::unique_ptr<const Executor> make_cpu_executor(std::vector<CpuKernel> kernels,
                                                  std::shared_ptr<void> code,
                                                  std::vector<std::int64_t> frames = {});

}  // namespace kiln::runtime
