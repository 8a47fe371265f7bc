#include "analysis/lane_pattern.h"

#include <algorithm>
#include <bit>

#include "ir/bounds.h"

namespace kiln::analysis {

using namespace ir;

namespace {

using Amounts = std::span<const std::int64_t>;

constexpr std::size_t kFewestLanesInRun = 4;

bool is_in_runs(Amounts amounts) {
  const std::size_t half = amounts.size() / 2;
  return is_one_run(amounts) || (half >= kFewestLanesInRun && is_in_runs(amounts.first(half)) &&
                                 is_in_runs(amounts.last(half)));
}

std::optional<LanePattern> split_by_lane(const Expr& expr, Val index, Val trip, Val lane_index) {
  if (index->begin != 0) return std::nullopt;
  const std::int64_t lanes = lane_index->end.constant_term();
  LanePattern pattern{trip, lane_index};
  const Expr split = rejoin(expr.substitute(index, Expr(pattern.trip) * lanes + pattern.lane));
  pattern.shared = split.constant_term();
  for (const Term& term : split.terms()) {
    Expr& part = Expr(term).uses(pattern.lane) ? pattern.own : pattern.shared;
    part = part + Expr(term);
  }
  bool is_fixed = true;
  pattern.own.for_each_value([&](Val value) { is_fixed &= value == pattern.lane; });
  if (!is_fixed) return std::nullopt;
  for (int lane = 0; lane < lanes; ++lane)
    pattern.amounts.push_back(pattern.own.evaluate([&](Val) { return lane; }));
  return pattern;
}

}  // namespace

bool is_one_run(Amounts amounts) {
  const auto [low, high] = std::ranges::minmax(amounts);
  const std::size_t loads = std::clamp<std::size_t>(amounts.size() / 4, 2, 4);
  return static_cast<std::uint64_t>(high) - low < loads * amounts.size();
}

int shuffles_to_interleave(int count) {
  const int halvings = std::countr_zero(static_cast<unsigned>(count));
  const int odd = count >> halvings;
  return halvings + std::min<int>(odd - 1, std::bit_width(static_cast<unsigned>(odd)) + 1);
}

bool LanePattern::is_compact() const { return is_in_runs(amounts); }

std::optional<LanePattern> lane_pattern(Builder& b, const Expr& expr, Val index, int lanes) {
  const Val trip = b.loop(0, kMaxDimension);
  return split_by_lane(expr, index, trip, b.loop(0, lanes));
}

bool has_compact_lanes(const Expr& expr, Val index, int lanes) {
  const Value trip{.id = -2, .role = Role::loop, .end = kMaxDimension};
  const Value lane{.id = -1, .role = Role::loop, .end = lanes};
  const std::optional<LanePattern> pattern = split_by_lane(expr, index, &trip, &lane);
  return pattern && pattern->is_compact();
}

}  // namespace kiln::analysis
