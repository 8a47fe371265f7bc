#include "passes/lane_pattern.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/bounds.h"
#include "passes/interleaving.h"

namespace kiln::passes {

using namespace ir;

namespace {

using Amounts = std::span<const std::int64_t>;

constexpr std::size_t kFewestLanesInRun = 4;

// Whether a few loads, of at most as many elements as there are amounts, cover them.
bool is_one_run(Amounts amounts) {
  const auto [low, high] = std::ranges::minmax(amounts);
  const std::size_t loads = std::clamp<std::size_t>(amounts.size() / 4, 2, 4);
  return static_cast<std::uint64_t>(high) - low < loads * amounts.size();
}

bool is_in_runs(Amounts amounts) {
  const std::size_t half = amounts.size() / 2;
  return is_one_run(amounts) || (half >= kFewestLanesInRun && is_in_runs(amounts.first(half)) &&
                                 is_in_runs(amounts.last(half)));
}

Val load_runs(Builder& b, Val buffer, const Expr& first, Amounts amounts, Val guard) {
  std::vector<int> picks(amounts.size());
  if (!is_one_run(amounts)) {
    const auto half = static_cast<int>(amounts.size() / 2);
    const Val front = b.broadcast(load_runs(b, buffer, first, amounts.first(half), guard), half);
    const Val back = b.broadcast(load_runs(b, buffer, first, amounts.last(half), guard), half);
    std::iota(picks.begin(), picks.end(), 0);
    return b.shuffle(front, back, std::move(picks));
  }
  const auto [low, high] = std::ranges::minmax(amounts);
  const auto span = static_cast<int>(high - low + 1);
  const auto count = static_cast<int>(std::min(amounts.size(), std::bit_floor<std::size_t>(span)));
  if (count == 1) return b.load(buffer, first + low, guard);
  // The last load ends at the last element that is needed, so that it stays in the buffer.
  const auto start_of = [&](int load) { return std::min(load * count, span - count); };
  Vals loads;
  for (int load = 0; load * count < span; ++load)
    loads.push_back(b.load(buffer, first + (low + start_of(load)), guard, count));
  for (std::size_t lane = 0; lane < picks.size(); ++lane) {
    const auto position = static_cast<int>(amounts[lane] - low);
    picks[lane] = position / count * count + position - start_of(position / count);
  }
  return pick_lanes(b, loads, picks);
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

Val load_compact(Builder& b, Val buffer, const Expr& first, const LanePattern& pattern, Val guard) {
  return load_runs(b, buffer, first, pattern.amounts, guard);
}

}  // namespace kiln::passes
