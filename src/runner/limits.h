// What this machine can do at best, to judge a kernel by.
#pragma once

#include <cstdint>

#include "runtime/device.h"

namespace kiln::runner {

// All in units per second.
struct Limits {
  double read_bytes = 0;
  double copy_bytes = 0;  // those read and those written
  double flops = 0;       // in f32; a multiply-add counts as two
};

// Measures for about a third of a second. Bandwidth depends on which cache the data fit in, so it
// is measured over `footprint_bytes`, or 512 MiB if that is less.
Limits measure_limits(int threads, std::int64_t footprint_bytes);

// On a GPU, only copying is measured.
Limits measure_limits(runtime::Device& device, std::int64_t footprint_bytes);

}  // namespace kiln::runner
