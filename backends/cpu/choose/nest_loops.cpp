#include "cpu/choose/nest_loops.h"

#include <algorithm>

#include "analysis/concatenation.h"
#include "analysis/cost.h"
#include "cpu/choose/constants.h"
#include "cpu/lower/register_block.h"

namespace kiln::cpu {

using namespace ir;
using namespace analysis;
using namespace passes;

Expr own_points(const Stage& stage, int shared) {
  Expr count = 1;
  for (int position = shared; position < std::ssize(stage.loops); ++position)
    count = count * stage.extent(position);
  return max(without_loops(count), 1);
}

bool walks_rows(const Stage& stage, bool may_overlap) {
  return std::ranges::any_of(stage.pattern.reads(), [&](const Access& access) {
    const auto step = stage.pattern.stride(access, stage.loops[stage.lane]);
    return stage.pattern.stride(access, stage.loops.back()) == Expr(1) && step != Expr(0) &&
           (may_overlap || step != Expr(1));
  });
}

int shared_lane(const ScheduledGroup& schedule) {
  const int lane = schedule.heaviest().lane;
  return lane < schedule.shared_count() ? lane : -1;
}

Range legal_unrolling(const ScheduledGroup& schedule, const Nest& nest, int position) {
  const Stage& first = *nest.stages[0];
  const Expr& extent = first.extent(position);
  const bool is_reduced = position >= nest.parallel_count;
  if (nest.reduction_block > 0 || first.op().code == Opcode::scatter ||
      first.pattern.sets_an_extent(first.loops[position]) || (is_reduced && position == nest.lane))
    return {1, 1};
  if (is_reduced) return {1, std::clamp<std::int64_t>(range(extent).high, 1, kMostUnrolled)};
  Range counts = Range::of({1});
  for (int count = 2; count <= kMostUnrolled; ++count) {
    const bool fits_loop = position == nest.lane
                               ? count <= kLongestPeriod && mod(extent, count) == 0
                               : count <= range(extent).high;
    if (fits_loop && (position >= std::ssize(schedule.tile) || schedule.tile[position] == extent ||
                      mod(schedule.tile[position], count) == 0))
      counts.only.push_back(count);
  }
  return counts;
}

bool has_parallel_lanes(const Nest& nest) {
  return nest.lane >= 0 && nest.lane < nest.parallel_count;
}

std::set<std::int64_t> possible_cuts(const ScheduledGroup& schedule, const Nest& nest) {
  if (!has_parallel_lanes(nest) || nest.unroll_of(nest.lane) > 1) return {};
  const Expr& extent = nest.stages[0]->extent(nest.lane);
  if (!extent.as_constant() ||
      (nest.lane < std::ssize(schedule.tile) && schedule.tile[nest.lane] != extent))
    return {};
  std::set<std::int64_t> cuts;
  for (const Stage* stage : nest.stages)
    cuts.merge(stage->pattern.turning_points(stage->loops[nest.lane]));
  return std::ssize(cuts) < kMostCutPieces ? cuts : std::set<std::int64_t>();
}

bool repays_cuts(const Nest& nest, const std::set<std::int64_t>& cuts) {
  return !cuts.empty() && range(nest.stages[0]->extent(nest.lane)).low >= kShortLoop &&
         (std::ranges::all_of(
              nest.stages,
              [](const Stage* stage) { return as_concatenation(stage->op()).has_value(); }) ||
          (cuts.size() <= kMostCuts && nest.cost() <= kLargestCutBody));
}

std::optional<Span> interior_of(const Nest& nest) {
  if (!has_parallel_lanes(nest) || nest.unroll_of(nest.lane) > 1) return std::nullopt;
  std::optional<Span> common;
  for (const Stage* stage : nest.stages) {
    const std::optional<Span> own = stage->pattern.interior(stage->loops[nest.lane]);
    if (own)
      common = common ? Span{max(common->begin, own->begin), min(common->end, own->end)} : own;
  }
  return common;
}

int rows_of_blocks(const ScheduledGroup& schedule, const Nest& nest) {
  const Stage& first = *nest.stages[0];
  if (!has_dot_products(first.op()) || nest.lane < 0) return -1;
  const auto moves = [&](const Access& read, int p) {
    return first.pattern.stride(read, first.loops[p]) != Expr(0);
  };
  for (int d = schedule.shared_count() - 1; d >= 0; --d) {
    const auto is_shared = [&](const Access& read) {
      return !read.in_body || !moves(read, nest.lane) || !moves(read, d);
    };
    if (d != nest.lane && std::ranges::all_of(first.pattern.reads(), is_shared)) return d;
  }
  return -1;
}

Arrangement cheapest_loops(const ScheduledGroup& schedule, const Nest& nest, const Target& target) {
  const Stage& first = *nest.stages[0];
  std::vector<double> trips;
  std::vector<Range> unroll;
  for (int p = 0; p < std::ssize(first.loops); ++p) {
    const bool is_shared = p < schedule.shared_count();
    trips.push_back(estimate(first.extent(p)));
    if (is_shared && !schedule.tile.empty()) {
      trips[p] = std::min(trips[p], estimate(schedule.tile[p]));
    } else if (is_shared && p != nest.lane && trips[p] > kMostUnrolled &&
               !has_overlapping_steps(nest, p)) {
      trips[p] = kRowsInside;
    }
    unroll.push_back(legal_unrolling(schedule, nest, p));
  }
  if (has_dot_products(first.op())) {
    Arrangement block{Choices::Numbers(trips.size(), 1)};
    const int rows = rows_of_blocks(schedule, nest);
    for (int count = 2; rows >= 0 && count <= kRowsOfBlocks; ++count) {
      if (unroll[rows].admits(count)) block.unroll[rows] = count;
    }
    return block;
  }
  // Gathers wait for memory, and more of them overlap in a short loop.
  const auto gathers = [&](const Stage* stage) {
    return stage->pattern.gathers_along(stage->loops[nest.lane]);
  };
  if (!schedule.transposed_reads.empty() ||
      (nest.lane >= 0 && std::ranges::any_of(nest.stages, gathers)))
    unroll.assign(unroll.size(), {1, 1});
  const bool has_rows =
      nest.lane > 0 && nest.lane < schedule.shared_count() && nest.reduction_block == 0;
  return NestCost(schedule, nest, std::move(trips),
                  repays_cuts(nest, possible_cuts(schedule, nest)), target)
      .cheapest(unroll, has_rows && schedule.transposed_reads.empty());
}

}  // namespace kiln::cpu
