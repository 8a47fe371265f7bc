// Timing a call, and reporting on it.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "cli/limits.h"
#include "kiln/module.h"
#include "runtime/executor.h"

namespace kiln::cli {

struct Timing {
  double median_seconds = 0;
  double min_seconds = 0;
  std::int64_t calls = 0;
  int threads = 0;
  std::int64_t footprint_bytes = 0;  // of the arguments and the workspace
  Profile profile;                   // with the median time of each kernel
};

// Calls `function` on warm buffers for under a second, or a few times if that takes longer.
Timing time_calls(const CompiledFunction& function, std::span<const ConstView> inputs,
                  std::span<const View> outputs, Context& context);

std::string format_json(const Timing& timing, double compile_seconds);
std::string format_table(const Timing& timing, double compile_seconds, const Limits& limits);

}  // namespace kiln::cli
