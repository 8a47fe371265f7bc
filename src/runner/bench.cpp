#include "runner/bench.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "runtime/access.h"

namespace kiln::runner {
namespace {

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

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool is_plain = byte >= 0x20 && byte < 0x7f && c != '"' && c != '\\';
    quoted += is_plain ? std::string(1, c) : fmt::format("\\u{:04x}", byte);
  }
  return quoted + '"';
}

// Three significant digits with an SI prefix: "12.3 us", "4.56 MB".
std::string quantity(double value, std::string_view unit) {
  constexpr std::string_view kPrefixes[] = {"n", "u", "m", "", "k", "M", "G", "T", "P"};
  int prefix = 3;
  for (; value > 0 && value < 1 && prefix > 0; --prefix) value *= 1000;
  for (; value >= 999.5 && prefix < 8; ++prefix) value /= 1000;
  return fmt::format("{:.3g} {}{}", value, kPrefixes[prefix], unit);
}

std::string percent(double part, double whole) {
  return whole > 0 ? fmt::format("{:.0f}%", 100 * part / whole) : "-";
}

std::string json_members(const Profile::Traffic& traffic) {
  return fmt::format(R"(, "requested_bytes": {}, "transaction_bytes": {}, "uncached_bytes": {}, )"
                     R"("shared_accesses": {}, "bank_conflicts": {})",
                     traffic.requested_bytes, traffic.transaction_bytes, traffic.uncached_bytes,
                     traffic.shared_accesses, traffic.bank_conflicts);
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

std::string format_counts(const Timing& timing, const Preparation& preparation) {
  constexpr std::string_view kRow = "{:>10} {:>10} {:>10} {:>5} {:>10} {:>10} {:>10}  {}\n";
  const auto bytes = [](std::int64_t count) { return quantity(static_cast<double>(count), "B"); };
  std::string text =
      fmt::format("{:11}{}, for {}\nsimulate   {}\nworkspace  {}\n\n", preparation.verb,
                  quantity(preparation.seconds, "s"), preparation.target,
                  quantity(timing.first_seconds, "s"), bytes(timing.profile.workspace_bytes));
  text += fmt::format(kRow, "workgroups", "requested", "in sectors", "used", "uncached", "shared",
                      "conflicts", "kernel");
  for (const Profile::Kernel& kernel : timing.profile.kernels) {
    const Profile::Traffic traffic = kernel.traffic.value_or(Profile::Traffic());
    text += fmt::format(kRow, kernel.workers, bytes(traffic.requested_bytes),
                        bytes(traffic.transaction_bytes),
                        percent(static_cast<double>(traffic.requested_bytes),
                                static_cast<double>(traffic.transaction_bytes)),
                        bytes(traffic.uncached_bytes), traffic.shared_accesses,
                        traffic.bank_conflicts, kernel.description);
  }
  return text;
}

std::string format_json(const Timing& timing, const Preparation& preparation) {
  std::vector<std::string> launches;
  for (const Profile::Kernel& kernel : timing.profile.kernels) {
    launches.push_back(fmt::format(
        R"({{"description": {}, "median_ms": {:.6g}, "bytes": {}, "flops": {}, "workers": {}{}}})",
        json_string(kernel.description), kernel.seconds * 1e3, kernel.bytes, kernel.flops,
        kernel.workers, kernel.traffic ? json_members(*kernel.traffic) : ""));
  }
  return fmt::format(R"({{"median_ms": {:.6g}, "min_ms": {:.6g}, "compile_ms": {:.6g}, )"
                     R"("first_ms": {:.6g}, "target": {}, )"
                     R"("calls": {}, "threads": {}, "kernels": {}, "workspace_bytes": {}, )"
                     R"("launches": [{}]}})"
                     "\n",
                     timing.median_seconds * 1e3, timing.min_seconds * 1e3,
                     preparation.seconds * 1e3, timing.first_seconds * 1e3,
                     json_string(preparation.target), timing.calls, timing.threads, launches.size(),
                     timing.profile.workspace_bytes, fmt::join(launches, ", "));
}

std::string format_table(const Timing& timing, const Preparation& preparation,
                         const Limits& limits) {
  std::string text = fmt::format(
      "{:11}{}, for {}\n"
      "call       {} median, {} minimum, of {} calls; the first took {}\n"
      "workspace  {}\n",
      preparation.verb, quantity(preparation.seconds, "s"), preparation.target,
      quantity(timing.median_seconds, "s"), quantity(timing.min_seconds, "s"), timing.calls,
      quantity(timing.first_seconds, "s"),
      quantity(static_cast<double>(timing.profile.workspace_bytes), "B"));
  const bool is_gpu = limits.flops == 0;
  const std::string copy = fmt::format("copy {} (over {})", quantity(limits.copy_bytes, "B/s"),
                                       quantity(static_cast<double>(timing.footprint_bytes), "B"));
  text += is_gpu ? fmt::format("machine    {}\n", copy)
                 : fmt::format("machine    read {}, {}; multiply-add {}; {} thread{}\n",
                               quantity(limits.read_bytes, "B/s"), copy,
                               quantity(limits.flops, "FLOP/s"), timing.threads,
                               timing.threads == 1 ? "" : "s");
  if (timing.profile.kernels.empty()) return text;

  constexpr std::string_view kRow = "{:>9} {:>7} {:>9} {:>10} {:>8} {:>11} {:>13} {:>8}  {}\n";
  text += '\n' + fmt::format(kRow, "time", is_gpu ? "groups" : "threads", "bytes", "rate",
                             "of limit", "flops", "rate", "of limit", "kernel");
  for (const Profile::Kernel& kernel : timing.profile.kernels) {
    const double seconds = std::max(kernel.seconds, 1e-9);
    const auto bytes = static_cast<double>(kernel.bytes);
    const auto flops = static_cast<double>(kernel.flops);
    text += fmt::format(kRow, quantity(seconds, "s"), kernel.workers, quantity(bytes, "B"),
                        quantity(bytes / seconds, "B/s"),
                        percent(bytes / seconds, std::max(limits.read_bytes, limits.copy_bytes)),
                        quantity(flops, "FLOP"), quantity(flops / seconds, "FLOP/s"),
                        percent(flops / seconds, limits.flops), kernel.description);
  }
  return text;
}

}  // namespace kiln::runner
