// What `bench` prints.
#pragma once

#include <string>
#include <string_view>

#include "runner/bench.h"
#include "runner/limits.h"

namespace kiln::runner {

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
