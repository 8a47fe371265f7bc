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

// Three significant digits with an SI prefix: "12.3 us", "4.56 MB".
std::string quantity(double value, std::string_view unit);

std::string format_json(const Timing& timing, const Preparation& preparation);
std::string format_counts(const Timing& timing, const Preparation& preparation);
std::string format_table(const Timing& timing, const Preparation& preparation,
                         const Limits& limits);

}  // namespace kiln::runner
