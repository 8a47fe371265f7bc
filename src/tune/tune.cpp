#include "kiln/tune.h"

#include <algorithm>
#include <chrono>

#include "driver/emit.h"
#include "runtime/stack.h"
#include "tune/bench.h"
#include "tune/search.h"

namespace kiln {
namespace tuning {
namespace {

// A candidate must stay within each limit in turn. Most fall at the first, which costs little,
// and noise seldom passes the last two.
constexpr struct {
  int rounds;
  double limit;  // on its time, as a share of the best one's
} kHeats[] = {{1, 1.4}, {3, 1.0}, {9, 0.98}, {21, 0.98}};

constexpr int kFinalRounds = 31;
constexpr double kRoundsInBudget = 200;  // of a slow function; fewer rounds must then do

Tuning search(const Program& program, std::span<const ConstView> inputs, const TuneOptions& given) {
  const auto start = std::chrono::steady_clock::now();
  if (!(given.seconds >= 0) || given.threads < 0)
    throw Error(Error::Kind::argument, "the seconds and the threads of a search must be 0 or more");
  CompileOptions options = given.compile;
  options.entry = driver::select_function(program, options.entry).name;
  options.cache.clear();
  options.after_pass = {};

  Search search(program, options);
  Bench bench(program, inputs, options, given.threads);
  CompiledFunction best = bench.untuned();
  Tuning state{search.best()};
  state.untuned_seconds = state.tuned_seconds = bench.race(best, best, 1).seconds;
  const Schedule untuned = state.schedule;
  const int most_rounds = static_cast<int>(
      std::clamp<double>(given.seconds / kRoundsInBudget / state.untuned_seconds, 3, kFinalRounds));
  const auto goes_on = [&] {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    state.elapsed_seconds = elapsed.count();
    return state.elapsed_seconds < given.seconds && !search.is_exhausted();
  };
  while (goes_on() && (!given.progress || given.progress(state))) {
    std::optional<Schedule> schedule;
    std::optional<CompiledFunction> candidate;
    try {
      schedule = search.next();
      if (!schedule) continue;
      ++state.candidates;
      candidate = bench.compile(*schedule);
      if (!bench.has_same_results(*candidate)) {
        ++state.mismatches;
        continue;
      }
    } catch (const Error& error) {
      // A legal schedule may still need more code or memory than there is.
      if (error.kind() == Error::Kind::internal) throw;
      continue;
    }
    double ratio = 1;
    const bool wins = std::ranges::all_of(kHeats, [&](const auto& heat) {
      ratio = bench.race(best, *candidate, std::min(heat.rounds, most_rounds)).ratio;
      return ratio <= heat.limit;
    });
    if (!wins) continue;
    search.accept();
    best = *candidate;
    state.schedule = *schedule;
    state.tuned_seconds *= ratio;
  }
  if (state.schedule.text() != untuned.text()) {
    // The gains were picked for being large, so only a new race measures their sum fairly.
    const Bench::Race last = bench.race(bench.untuned(), best, most_rounds);
    if (last.ratio >= 1) state.schedule = untuned;
    state.untuned_seconds = last.seconds;
    state.tuned_seconds = last.seconds * std::min(last.ratio, 1.0);
  }
  goes_on();
  return state;
}

}  // namespace
}  // namespace tuning

Tuning tune(const Program& program, ViewList<ConstView> inputs, const TuneOptions& options) {
  return runtime::as_compiler([&] { return tuning::search(program, inputs, options); });
}

}  // namespace kiln
