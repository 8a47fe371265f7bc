// Timing a call.
#pragma once

#include <cstdint>
#include <span>

#include "kiln/module.h"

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

}  // namespace kiln::runner
