#include "passes/lane_pattern.h"

#include <algorithm>
#include <bit>

#include "ir/bounds.h"

namespace kiln::passes {

using namespace ir;

bool LanePattern::is_compact() const {
  const auto [low, high] = std::ranges::minmax(amounts);
  return static_cast<std::uint64_t>(high) - low < 2 * amounts.size();
}

std::optional<LanePattern> lane_pattern(Builder& b, const Expr& expr, Val index, int lanes) {
  if (index->begin != 0) return std::nullopt;
  LanePattern pattern{.trip = b.loop(0, kMaxDimension), .lane = b.loop(0, lanes)};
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

Val load_compact(Builder& b, Val buffer, const Expr& first, const LanePattern& pattern, Val guard) {
  const auto [low, high] = std::ranges::minmax(pattern.amounts);
  const auto span = static_cast<int>(high - low + 1);
  const auto count =
      static_cast<int>(std::min(pattern.amounts.size(), std::bit_floor<std::size_t>(span)));
  const Val front = b.load(buffer, first + low, guard, count);
  if (count == 1) return front;
  // The second load ends at the last element that is needed, so that it stays in the buffer.
  const Val back = span == count ? front : b.load(buffer, first + (high + 1 - count), guard, count);
  std::vector<int> picks;
  for (const std::int64_t amount : pattern.amounts) {
    const auto position = static_cast<int>(amount - low);
    picks.push_back(position < count ? position : position + 2 * count - span);
  }
  return b.shuffle(front, back, std::move(picks));
}

}  // namespace kiln::passes
