#include "runner/bench.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "runtime/access.h"
#include "runtime/median.h"

namespace kiln::runner {
namespace {

using runtime::median;

constexpr double kWarmUpSeconds = 0.05;
constexpr double kTimingSeconds = 0.4;
constexpr double kProfileSeconds = 0.15;
constexpr double kBatchSeconds = 20e-6;  // hides the cost of reading the clock
constexpr double kQueuedSeconds = 5e-3;  // hides the cost of waiting for a GPU
constexpr std::size_t kMaxSamples = 20'000;

// The times of `action`, run for about `seconds` but at least `least` times.
template <class Action>
std::vector<double> sample(double seconds, std::size_t least, const Action& action) {
  std::vector<double> times;
  for (double spent = 0; times.size() < least || (spent < seconds && times.size() < kMaxSamples);) {
    const auto start = std::chrono::steady_clock::now();
    action();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    spent += times.emplace_back(elapsed.count());
  }
  return times;
}

}  // namespace

Timing time_calls(const CompiledFunction& function, std::span<const ConstView> inputs,
                  std::span<const View> outputs, Context& context) {
  const bool is_queued = std::ranges::any_of(outputs, &View::is_on_device);
  const auto call = [&](std::int64_t times) {
    for (; times > 0; --times) function(inputs, outputs, context);
    context.synchronize();
  };
  const std::vector<double> warm_up = sample(kWarmUpSeconds, 1, [&] { call(1); });
  const double rough = median(warm_up);
  const auto batch = static_cast<std::int64_t>((is_queued ? kQueuedSeconds : kBatchSeconds) /
                                               std::max(rough, 1e-8)) +
                     1;
  const std::vector<double> batches = sample(kTimingSeconds, 5, [&] { call(batch); });
  Timing timing{.first_seconds = warm_up.front(),
                .median_seconds = median(batches) / static_cast<double>(batch),
                .min_seconds = std::ranges::min(batches) / static_cast<double>(batch),
                .calls = std::ssize(batches) * batch,
                .threads = context.threads()};

  // Kernels are timed in calls of their own, so that the clock adds nothing to the times above.
  std::vector<Profile::Kernel>& kernels = timing.profile.kernels;
  std::vector<std::vector<double>> times;
  sample(kProfileSeconds, 1, [&] {
    function(inputs, outputs, context, timing.profile);
    times.resize(kernels.size());
    for (std::size_t k = 0; k < kernels.size(); ++k) times[k].push_back(kernels[k].seconds);
  });
  for (std::size_t k = 0; k < kernels.size(); ++k) kernels[k].seconds = median(times[k]);

  timing.footprint_bytes = timing.profile.workspace_bytes;
  const auto count = [&](const ConstView& view) {
    timing.footprint_bytes += view.shape().count() * size_of(view.type());
  };
  for (const auto& weight : runtime::bound_memory(function))
    timing.footprint_bytes += weight->size();
  std::ranges::for_each(inputs, count);
  std::ranges::for_each(outputs, count);
  return timing;
}

Timing simulate_call(const CompiledFunction& function, std::span<const ConstView> inputs,
                     std::span<const View> outputs, Context& context) {
  Timing timing{.calls = 1, .threads = 1};
  timing.first_seconds = timing.median_seconds = timing.min_seconds =
      sample(0, 1, [&] { function(inputs, outputs, context, timing.profile); })[0];
  return timing;
}

}  // namespace kiln::runner
