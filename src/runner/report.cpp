#include "runner/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <vector>

namespace kiln::runner {
namespace {

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool is_plain = byte >= 0x20 && byte < 0x7f && c != '"' && c != '\\';
    quoted += is_plain ? std::string(1, c) : fmt::format("\\u{:04x}", byte);
  }
  return quoted + '"';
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

// A loop launches the same kernels many times. A table has one row for each, with its sums.
std::vector<Profile::Kernel> rows_of(const Profile& profile) {
  // A description belongs to one step of a plan, even where several steps share a kernel.
  std::map<const char*, std::size_t> positions;
  std::vector<Profile::Kernel> rows;
  for (const Profile::Kernel& kernel : profile.kernels) {
    const auto [position, is_new] = positions.try_emplace(kernel.description.data(), rows.size());
    if (is_new) {
      rows.push_back(kernel);
      continue;
    }
    Profile::Kernel& row = rows[position->second];
    row.seconds += kernel.seconds;
    row.bytes += kernel.bytes;
    row.flops += kernel.flops;
  }
  return rows;
}

}  // namespace

std::string quantity(double value, std::string_view unit) {
  constexpr std::string_view kPrefixes[] = {"n", "u", "m", "", "k", "M", "G", "T", "P"};
  int prefix = 3;
  for (; value > 0 && value < 1 && prefix > 0; --prefix) value *= 1000;
  for (; value >= 999.5 && prefix < 8; ++prefix) value /= 1000;
  return fmt::format("{:.3g} {}{}", value, kPrefixes[prefix], unit);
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
        R"({{"description": {}, "name": {}, "median_ms": {:.6g}, "bytes": {}, "flops": {}, )"
        R"("workers": {}{}}})",
        json_string(kernel.description), json_string(kernel.name), kernel.seconds * 1e3,
        kernel.bytes, kernel.flops, kernel.workers,
        kernel.traffic ? json_members(*kernel.traffic) : ""));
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
  for (const Profile::Kernel& kernel : rows_of(timing.profile)) {
    const double seconds = std::max(kernel.seconds, 1e-9);
    if (kernel.bytes == 0 && kernel.flops == 0) {
      text += fmt::format(kRow, quantity(seconds, "s"), kernel.workers, "-", "-", "-", "-", "-",
                          "-", kernel.description);
      continue;
    }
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
