// Timing a call, and reporting on it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "kiln/module.h"
#include "runner/limits.h"

namespace kiln::runner {

struct Timing {
  double first_seconds = 0;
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

// Makes one call: the simulator's counts do not vary, and its speed says nothing.
Timing simulate_call(const CompiledFunction& function, std::span<const ConstView> inputs,
                     std::span<const View> outputs, Context& context);

// How the function came to be.
struct Preparation {
  std::string_view verb;  // "compile" or "load"
  double seconds = 0;
  std::string target;
};

std::string format_json(const Timing& timing, const Preparation& preparation);
std::string format_counts(const Timing& timing, const Preparation& preparation);
std::string format_table(const Timing& timing, const Preparation& preparation,
                         const Limits& limits);

}  // namespace kiln::runner
