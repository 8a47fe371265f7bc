// Searching for a quicker schedule by timing. See docs/schedules.md.
#pragma once

#include <functional>

#include "kiln/compile.h"

namespace kiln {

// The state of a search.
struct Tuning {
  Schedule schedule;  // the best so far, for `CompileOptions::schedule`

  // Of one call with kiln's own schedule and with this one, timed side by side.
  double untuned_seconds = 0;
  double tuned_seconds = 0;

  int candidates = 0;
  int mismatches = 0;  // candidates that were dropped because their results differed
  double elapsed_seconds = 0;
};

struct TuneOptions {
  // Compile with the same ones to use the schedule. The entry may be empty if the program has one
  // function. What their schedule chooses stays as it is.
  CompileOptions compile = {};

  // No candidate starts after this time.
  double seconds = 30;

  int threads = 0;  // one for each usable CPU

  // Called before each candidate. Returning false ends the search with the best so far.
  std::function<bool(const Tuning&)> progress = {};
};

// `inputs` are in host memory, one for each parameter, weights included. They are left unchanged.
Tuning tune(const Program& program, ViewList<ConstView> inputs, const TuneOptions& options = {});

}  // namespace kiln
