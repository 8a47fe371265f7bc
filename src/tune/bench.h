// Runs candidates on the user's inputs: to compare their results, and to time them side by side.
#pragma once

#include <span>
#include <vector>

#include "kiln/tune.h"

namespace kiln::tuning {

// Whether `actual` could be `expected` with its sums in another order.
bool is_close(const OwnedTensor& expected, const OwnedTensor& actual);

class Bench {
 public:
  // Compiles and runs the program as it is, which gives the results that all others must match.
  Bench(const Program& program, std::span<const ConstView> inputs, const CompileOptions& options,
        int threads);

  const CompiledFunction& untuned() const { return untuned_; }
  CompiledFunction compile(const Schedule& schedule);
  bool has_same_results(const CompiledFunction& function);

  struct Race {
    double seconds;  // of one call of the first
    double ratio;    // of the second to the first
  };

  // The medians over so many rounds, in each of which both run.
  Race race(const CompiledFunction& first, const CompiledFunction& second, int rounds);

 private:
  double time(const CompiledFunction& function);

  const Program& program_;
  CompileOptions options_;
  Context context_;
  std::vector<Weight> weights_;
  std::vector<ConstView> inputs_;
  bool is_on_gpu_ = false;
  CompiledFunction untuned_;
  std::vector<OwnedTensor> expected_;
  std::vector<OwnedTensor> outputs_;
  std::int64_t calls_in_round_ = 1;
};

}  // namespace kiln::tuning
