#include "cpu/choose/nests.h"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/cost.h"
#include "cpu/choose/constants.h"
#include "cpu/choose/nest_loops.h"
#include "cpu/choose/nest_tile.h"
#include "cpu/lower/register_block.h"

namespace kiln::cpu {
namespace {

using namespace ir;
using namespace analysis;
using namespace passes;
using Numbers = Choices::Numbers;

// ---- Inside each nest ----

const Expr& lane_width(const ScheduledGroup& schedule, const Nest& nest) {
  return nest.lane < schedule.shared_count() ? schedule.tile[nest.lane]
                                             : nest.stages[0]->extent(nest.lane);
}

// Of all that the nest reads along its lanes.
double bytes_along_lanes(const Nest& nest) {
  Vals tensors;
  for (const Stage* stage : nest.stages) {
    for (const Access& read : stage->pattern.reads()) {
      if (stage->pattern.stride(read, stage->loops[nest.lane]) != Expr(0))
        tensors.push_back(read.tensor());
    }
  }
  return estimate_bytes(tensors);
}

// Whether the steps of the reduction read rows that lie in the same sets of a cache.
bool rows_collide(const Nest& nest) {
  const Stage& first = *nest.stages[0];
  return std::ranges::any_of(first.pattern.reads(), [&](const Access& read) {
    const Expr step = first.pattern.stride(read, first.loops.back()).value_or(0);
    return first.pattern.stride(read, first.loops[nest.lane]) == Expr(1) && step != 0 &&
           mod(step * size_of(read.tensor()->element()), kPageBytes) == 0;
  });
}

bool reduces_long_columns(const ScheduledGroup& schedule, const Nest& nest, const Target& target) {
  if (has_dot_products(nest.stages[0]->op())) return false;
  for (int p = 0; p < nest.parallel_count; ++p) {
    if (has_overlapping_steps(nest, p)) return false;  // a filter finds its rows in the cache
  }
  // Masked stores of accumulators cost more than reading the core's cache by columns.
  if (mod(nest.stages[0]->extent(nest.lane), target.lanes()).as_constant() > 0 &&
      bytes_along_lanes(nest) <= static_cast<double>(target.core_cache_bytes) / 2)
    return false;
  // If each lane walks along its own row, it should go on to the end of it.
  return range(lane_width(schedule, nest)).high > kShortLoop &&
         range(own_points(*nest.stages[0], nest.parallel_count)).high >
             (rows_collide(nest) ? kCacheWays : kShortLoop) &&
         std::ranges::none_of(nest.stages, [](const Stage* stage) { return walks_rows(*stage); });
}

// A heavy body hardly notices the loads and stores of its accumulators, and gains more from having
// no inner loop. Otherwise the streams of all operands count together.
std::int64_t rows_at_once(const ScheduledGroup& schedule, const Nest& nest) {
  if (nest.cost() >= kHeavyBody) return 1;
  std::set<Val> streams;
  for (const Stage* stage : nest.stages) {
    for (const Access& access : stage->pattern.reads()) {
      if (!schedule.producer_of(access.tensor()) && is_streamed(access.tensor(), stage->op()))
        streams.insert(access.tensor());
    }
  }
  const std::int64_t rows = streams.size() > 1 ? kReductionBlock / 2 : kReductionBlock;
  // Blocks that are all whole are unrolled.
  const Stage& first = *nest.stages[0];
  for (std::int64_t more = rows; more < 2 * rows; ++more) {
    if (mod(first.pattern.extent(first.loops.back()), more) == 0) return more;
  }
  return rows;
}

void choose_loops(ScheduledGroup& schedule, Nest& nest, const Target& target, Choices& choices) {
  const int shared = schedule.shared_count();
  const Stage& first = *nest.stages[0];
  const int count = static_cast<int>(first.loops.size());

  // Per-row work between the passes over long rows has too few rows to fill a vector.
  const bool is_across = nest.lane >= 0 && nest.lane < shared && nest.lane != shared_lane(schedule);
  const bool is_scalar = choices.flag(
      "scalar", is_across, [&] { return range(schedule.tile[nest.lane]).low < kFewestLanes; });
  if (is_scalar) nest.lane = -1;

  const bool reduces_columns = has_parallel_lanes(nest) && nest.parallel_count < count;
  nest.reduction_block =
      choices.number("reduction_block", {0, reduces_columns ? kLongestReductionBlock : 0}, [&] {
        return reduces_long_columns(schedule, nest, target) ? rows_at_once(schedule, nest) : 0;
      });
  for (const Stage* stage : nest.stages) {
    for (const Val accumulator : nest.reduction_block > 0 ? stage->accumulators() : Vals())
      schedule.in_scratch.insert(accumulator);
  }

  Question unroll{.name = "unroll",
                  .most_product = kMostUnrolledPoints,
                  .rule = "a parallel loop leaves no rest in any tile"};
  for (int p = 0; p < count; ++p) unroll.ranges.push_back(legal_unrolling(schedule, nest, p));
  std::optional<Arrangement> cheapest;
  const auto preferred = [&] {
    if (!cheapest) cheapest = cheapest_loops(schedule, nest, target);
    return *cheapest;
  };
  const Numbers copies =
      choices.numbers(unroll, [&] { return is_scalar ? Numbers(count, 1) : preferred().unroll; });
  nest.unroll.assign(copies.begin(), copies.end());

  const std::set<std::int64_t> cuts = possible_cuts(schedule, nest);
  if (choices.flag("cut", !cuts.empty(), [&] { return repays_cuts(nest, cuts); })) nest.cuts = cuts;

  const std::optional<Span> interior = nest.cuts.empty() ? interior_of(nest) : std::nullopt;
  if (choices.flag("peel", interior.has_value(), [&] {
        return estimate(first.extent(nest.lane)) >= 2 * kShortLoop &&
               nest.cost() <= kLargestCutBody;
      }))
    nest.interior = interior;

  const int rows = nest.lane - 1;
  const bool has_rows =
      rows >= 0 && nest.lane < shared && schedule.tile[rows] != 1 && nest.reduction_block == 0;
  // The rows of a transposed tile are too short to repay a loop each.
  if (choices.flag("rows_inside", has_rows, [&] {
        return !schedule.transposed_reads.empty() || preferred().has_rows_inside;
      }))
    nest.inner_rows = rows;
}

void choose_epilogue(ScheduledGroup& schedule, Nest& nest, Nest& next, const Buffers& outputs,
                     Choices& choices) {
  const bool is_possible =
      has_parallel_lanes(nest) && nest.reduction_block == 0 &&
      schedule.may_be_epilogue(nest, next) &&
      std::ranges::none_of(outputs, [&](const auto& own) { return schedule.reads(own.second); });
  next.is_epilogue = choices.flag("epilogue_in_registers", is_possible, [&] {
    // Copies side by side hide a heavy one's latency, as the registers of a loop of its own would.
    int copies = 1;
    for (int p = 0; p < nest.parallel_count; ++p) copies *= nest.unroll_of(p);
    return next.cost() <= kLightNestEpilogue ||
           (copies >= kUsualRegisters && copies * next.cost() <= kMostUnrolledCost / 2);
  });
  if (!next.is_epilogue) return;
  nest.epilogue = &next;
  for (const Stage* stage : nest.stages) {
    for (const Val result : stage->op().results) {
      const bool is_read_later = std::ranges::any_of(schedule.stages, [&](const Stage& reader) {
        return std::ranges::count(next.stages, &reader) == 0 &&
               std::ranges::count(reader.pattern.reads(), result, &Access::tensor) > 0;
      });
      if (!is_read_later) schedule.in_scratch.erase(result);
    }
  }
}

// ---- Prefetching ----

// In a chain, a nest may be one tile of a long pass.
bool is_large(const ScheduledGroup& schedule, const Nest& nest) {
  const Stage& first = *nest.stages[0];
  const auto is_far = [](const Access& read) {
    return estimate(read.tensor()->type.shape) >= kFewestPrefetchedPoints;
  };
  return points(first.op()) >= kFewestPrefetchedPoints ||
         (schedule.around.is_in_chain && std::ranges::any_of(first.pattern.reads(), is_far));
}

// While a later nest works on rows that are in the cache, memory would otherwise stand idle.
// Returns the busiest such nest, and how many tiles ahead it should ask.
std::pair<const Nest*, int> later_pass(const ScheduledGroup& schedule) {
  // The processor's own prefetching does not follow a transposed tile.
  if (!schedule.transposed_reads.empty()) {
    const int tiles = range(product(schedule.tile)).high < kTinyTile ? 4 : 2;
    return {&schedule.nests.back(), is_large(schedule, schedule.nests[0]) ? tiles : 0};
  }
  const int shared = schedule.shared_count();
  const Nest* first = nullptr;
  const Nest* busiest = nullptr;
  for (const Nest& nest : schedule.nests) {
    const Stage& stage = *nest.stages[0];
    if (shared == 0 || nest.lane < shared - 1 || std::ssize(stage.loops) != shared + 1) continue;
    if (!first) {
      first = &nest;
    } else if (stage.extent(shared) == first->stages[0]->extent(shared) &&
               nest.cost() > (busiest ? busiest->cost() : 0)) {
      busiest = &nest;
    }
  }
  if (!busiest || !is_large(schedule, *first)) return {nullptr, 0};
  const Expr tile_points = schedule.tile.back() * first->stages[0]->extent(shared);
  return {busiest, range(tile_points).high < kShortTile ? 2 : 1};
}

// The processor then gives no help, as each row starts where the one after it will end.
bool reads_backwards(const Nest& nest) {
  const Stage& first = *nest.stages[0];
  const Val lane = first.op().loops[first.loops[nest.lane]];
  const Expr middle = floordiv(first.extent(nest.lane), 2);
  return std::ranges::any_of(first.pattern.reads(), [&](const Access& read) {
    return !read.is_gather() && is_streamed(read.tensor(), first.op()) &&
           read.offset.substitute(lane, middle) - read.offset.substitute(lane, middle + 1) == 1;
  });
}

std::int64_t preferred_steps_ahead(const ScheduledGroup& schedule, const Nest& nest) {
  if (!schedule.transposed_reads.empty() || !is_large(schedule, nest)) return 0;
  if (nest.reduction_block > 0 && range(lane_width(schedule, nest)).high <= kNarrowStrip &&
      range(own_points(*nest.stages[0], nest.parallel_count)).high > kShortLoop)
    return 2 * nest.reduction_block;
  // The processor follows a plain run, but not far enough ahead when the memory is busy.
  const bool is_plain_run =
      nest.lane >= 0 && range(own_points(*nest.stages[0], nest.lane + 1)).high <= kMostUnrolled;
  if (!is_plain_run || &nest != schedule.nests.data() || later_pass(schedule).first) return 0;
  return reads_backwards(nest) ? 2 * kElementsAhead : kElementsAhead;
}

void choose_prefetching(const ScheduledGroup& schedule, Nest& nest, Choices& choices) {
  const auto up_to = [&](bool is_possible, std::int64_t most) {
    return Range{0, is_possible && nest.lane >= 0 ? most : 0};
  };
  const bool has_loops =
      nest.lane >= 0 && nest.stages[0]->loops.size() >= schedule.heaviest().loops.size();
  nest.steps_prefetched = choices.number(
      "prefetch_steps", up_to(has_loops || is_large(schedule, nest), kFarthestPrefetchSteps),
      [&] { return preferred_steps_ahead(schedule, nest); });
  const bool follows = &nest != schedule.nests.data() || !schedule.transposed_reads.empty();
  nest.tiles_prefetched = choices.number(
      "prefetch_tiles", up_to(follows && schedule.shared_count() > 0, kFarthestPrefetchTiles), [&] {
        const auto [asking, tiles] = later_pass(schedule);
        return asking == &nest ? tiles : 0;
      });
}

}  // namespace

void choose_nests(const GroupToLower& group) {
  ScheduledGroup& schedule = group.schedule;
  const Target& target = group.options.target;
  Choices& choices = group.choices;
  choose_tile(schedule, target, choices);
  const auto of = [&](const Nest& nest) -> Choices& {
    return choices.in(
        schedule.nests.size() == 1 ? "" : fmt::format("nest{}.", &nest - schedule.nests.data()));
  };
  for (Nest& nest : schedule.nests) {
    if (nest.is_epilogue) continue;
    choose_loops(schedule, nest, target, of(nest));
    if (&nest != &schedule.nests.back())
      choose_epilogue(schedule, nest, *(&nest + 1), group.outputs, of(nest));
  }
  for (Nest& nest : schedule.nests) {
    if (!nest.is_epilogue) choose_prefetching(schedule, nest, of(nest));
  }
}

}  // namespace kiln::cpu
