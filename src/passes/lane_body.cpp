#include "passes/lane_body.h"

#include <algorithm>

#include "passes/cost.h"

namespace kiln::passes {
namespace {

using namespace ir;

constexpr int kMostUnrolledCost = 512;
constexpr std::int64_t kShortestCutLoop = 32;
constexpr std::size_t kMostCuts = 4;
constexpr int kLargestCutBody = 96;
constexpr std::int64_t kFewestInnerRows = 4;

// Whether some access that is strided along the lanes is contiguous along the loop at `position`,
// or stays within a short record, such as a 3x3 matrix.
bool runs_across_lanes(const Nest& nest, int position) {
  return std::ranges::any_of(nest.stages, [&](const Stage* stage) {
    const auto runs_across = [&](const Access& access) {
      const auto step = stage->pattern.stride(access, stage->loops[nest.lane]);
      const auto across = stage->pattern.stride(access, stage->loops[position]);
      if (!stage->pattern.can_interleave(access) || !step || !across || *step == 0 || *step == 1)
        return false;
      return *across == 1 || (across->as_constant() > 0 && range(*step).high <= kMostCopies &&
                              range(*step - *across * stage->extent(position)).low >= 0);
    };
    return runs_across(stage->pattern.store()) ||
           std::ranges::any_of(stage->pattern.reads(), runs_across);
  });
}

}  // namespace

std::vector<int> choose_unrolling(const Nest& nest, const Target& target) {
  const Stage& first = *nest.stages[0];
  const int count = static_cast<int>(first.loops.size());
  std::vector<int> copies(count, 1);

  int work = 0;
  for (const Stage* stage : nest.stages) {
    // Gathers wait for memory, and more of them overlap in a short loop.
    if (stage->op().code == Opcode::scatter ||
        (nest.lane >= 0 && stage->pattern.gathers_along(stage->loops[nest.lane])))
      return copies;
    work += cost(stage->op().body()) + 1;
  }
  const auto take = [&](int position, std::int64_t wanted) {
    if (wanted * work > kMostUnrolledCost) return false;
    work *= copies[position] = static_cast<int>(wanted);
    return true;
  };
  if (nest.lane < 0) {
    const std::int64_t steps =
        count > nest.parallel_count ? first.extent(count - 1).as_constant().value_or(0) : 0;
    if (steps > 1 && steps <= kMostCopies) take(count - 1, steps);
    return copies;
  }
  for (const Stage* stage : nest.stages) {
    if (copies[nest.lane] == 1) take(nest.lane, stage->pattern.period(stage->loops[nest.lane]));
  }
  for (int position = count - 1; position >= 0; --position) {
    if (position == nest.lane || !runs_across_lanes(nest, position)) continue;
    // The copies share one vectorized loop, and so its length.
    if (nest.lane >= nest.parallel_count && first.pattern.sets_an_extent(first.loops[position]))
      continue;
    const auto extent = first.extent(position).as_constant();
    if (extent && *extent <= kMostCopies) {
      take(position, std::max<std::int64_t>(*extent, 1));
    } else if (position == count - 1 && position >= nest.parallel_count &&
               nest.lane < nest.parallel_count) {
      // Each lane walks along a row of its own, so square blocks are transposed in registers.
      for (int side = target.lanes() / (size_of(first.op().results[0]->element()) > 4 ? 2 : 1);
           side >= 4 && !take(position, side);)
        side /= 2;
    }
  }
  return copies;
}

void choose_cuts(Schedule& schedule) {
  for (Nest& nest : schedule.nests) {
    if (nest.lane < 0 || nest.lane >= nest.parallel_count || nest.copies_of(nest.lane) > 1)
      continue;
    const Expr& extent = nest.stages[0]->extent(nest.lane);
    if (!extent.as_constant() || range(extent).low < kShortestCutLoop ||
        (nest.lane < schedule.shared_count() && schedule.tile[nest.lane] != extent))
      continue;
    int work = 0;
    for (const Stage* stage : nest.stages) {
      nest.cuts.merge(stage->pattern.turning_points(stage->loops[nest.lane]));
      work += cost(stage->op().body());
    }
    if (nest.cuts.size() > kMostCuts || work > kLargestCutBody) nest.cuts.clear();
  }
}

void choose_inner_rows(Schedule& schedule) {
  for (Nest& nest : schedule.nests) {
    const int rows = nest.lane - 1;
    if (rows < 0 || nest.lane >= schedule.shared_count() ||
        range(schedule.tile[rows]).high < kFewestInnerRows || nest.reduction_block > 0)
      continue;
    for (const Stage* stage : nest.stages) {
      for (const Access& access : stage->pattern.reads()) {
        if (stage->pattern.repeats_gather(access, stage->loops[nest.lane], stage->loops[rows]))
          nest.inner_rows = rows;
      }
    }
  }
}

}  // namespace kiln::passes
