#include "cpu/choose/nests.h"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/concatenation.h"
#include "analysis/cost.h"
#include "analysis/records.h"
#include "cpu/choose/constants.h"
#include "cpu/choose/nest_cost.h"
#include "cpu/lower/register_block.h"

namespace kiln::cpu {
namespace {

using namespace ir;
using namespace analysis;
using namespace passes;
using Numbers = Choices::Numbers;

// ---- Unrolling ----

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

// In a block product, the dimension along which the lanes' operands stay the same. Or else -1.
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

// A block of rows by a few panels. Neither operand needs packing, so small tasks cost nothing.
Shape tile_of_blocks(const ScheduledGroup& schedule, const Target& target) {
  const Nest& nest = schedule.nests[0];
  Shape tile(schedule.shared_count(), 1);
  tile[nest.lane] = 2 * target.lanes();
  const int rows = rows_of_blocks(schedule, nest);
  if (rows >= 0) tile[rows] = kRowsOfBlocks;
  if (nest.lane == 0 || nest.lane - 1 == rows) return tile;
  const Op& op = nest.stages[0]->op();
  const double work = estimate(extents(op.reduced_loops())) * cost(op.body());
  const double most = std::max(estimate(schedule.shape[nest.lane - 1]) / kFewTasks, 1.0);
  tile[nest.lane - 1] = static_cast<std::int64_t>(std::clamp(kBlockTaskCost / work, 1.0, most));
  return tile;
}

bool is_block_product(const ScheduledGroup& schedule) {
  const Nest& nest = schedule.nests[0];
  return has_dot_products(nest.stages[0]->op()) && nest.lane >= 0 &&
         nest.lane < schedule.shared_count();
}

// Until there is a tile, it is taken to have the whole vector loop, and a few rows.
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
    Arrangement block{Numbers(trips.size(), 1)};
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

// ---- The tile ----

// The iterations of `stage` for one position along the shared dimensions.
Expr own_points(const Stage& stage, int shared) {
  Expr count = 1;
  for (int position = shared; position < std::ssize(stage.loops); ++position)
    count = count * stage.extent(position);
  return max(without_loops(count), 1);
}

bool is_own_loop_nest(const Nest& nest, int shared) {
  return std::ssize(nest.stages[0]->loops) > shared;
}

// Whether the stage's lanes read different rows, along which its last loop runs. The windows of a
// filter are such rows, but they overlap.
bool walks_rows(const Stage& stage, bool may_overlap = true) {
  return std::ranges::any_of(stage.pattern.reads(), [&](const Access& access) {
    const auto step = stage.pattern.stride(access, stage.loops[stage.lane]);
    return stage.pattern.stride(access, stage.loops.back()) == Expr(1) && step != Expr(0) &&
           (may_overlap || step != Expr(1));
  });
}

bool keeps_records(const Stage& stage, const Target& target) {
  return std::ranges::any_of(stage.pattern.reads(), [&](const Access& access) {
    return record_sharers(stage.pattern, access, stage.loops[stage.lane], target.lanes()) > 1;
  });
}

// The tile along a shared dimension that holds the lanes. Wide strips read memory in long runs.
Expr strip_width(const ScheduledGroup& schedule, const Target& target, int lane, const Expr& own,
                 bool revisits, const Expr& budget) {
  if (own == 1) return ceildiv(budget, kStripAlignment) * kStripAlignment;
  if (keeps_records(schedule.heaviest(), target)) return target.lanes();
  // Short rows, one in each lane, lie together in memory anyway. Nothing prefetches them, so the
  // passes over them must alternate quickly, or the memory stands idle. With narrower vectors
  // the arithmetic takes longer, and small tiles lose as often as they gain.
  if (revisits && target.vector_bytes >= 64 && range(own).high <= kShortLoop / 2)
    return max(ceildiv(budget, 4 * kShortLoop), 1) * kShortLoop;
  if (range(own).high <= kShortLoop / 2) return ceildiv(budget, kStripAlignment) * kStripAlignment;
  // Where each lane walks along a long row of its own, more of them make no longer runs.
  const Stage& leader = schedule.heaviest();
  if (leader.op().code != Opcode::generic && walks_rows(leader, /*may_overlap=*/false))
    return kFewestRowsInLanes;
  // Nor do they where each has a record of its own.
  const auto is_record = [&](const Access& access) {
    const auto step = leader.pattern.stride(access, leader.loops[lane]);
    return step && range(*step).high <= 2 * kShortLoop && *step != 1;
  };
  if (std::ranges::all_of(leader.pattern.reads(), is_record)) return kStripAlignment;
  Expr others = 1;
  for (int dimension = 0; dimension < schedule.shared_count(); ++dimension) {
    if (dimension != lane) others = others * schedule.shape[dimension];
  }
  Expr width = revisits ? floordiv(kStripPoints, own) : Expr(kTilePoints);
  width = min(width, ceildiv(schedule.shape[lane], ceildiv(kFewTasks, max(others, 1))));
  width = min(max(width, max(budget, kStripAlignment)), kTilePoints);
  return ceildiv(width, kStripAlignment) * kStripAlignment;
}

int shared_lane(const ScheduledGroup& schedule) {
  const int lane = schedule.heaviest().lane;
  return lane < schedule.shared_count() ? lane : -1;
}

Shape transposed_tile(const ScheduledGroup& schedule) {
  int widest = 1;
  for (const Access* access : schedule.transposed_reads)
    widest = std::max(widest, size_of(access->tensor()->element()));
  Shape tile(schedule.shared_count(), 1);
  tile[shared_lane(schedule)] = tile[schedule.transposed_dimension] =
      std::max(kTransposeBytes / widest, kTransposeElements);
  return tile;
}

Shape plain_tile(const ScheduledGroup& schedule, const Target& target) {
  const int shared = schedule.shared_count();
  const Stage& leader = schedule.heaviest();
  const int lane = shared_lane(schedule);
  const bool revisits = std::ranges::count_if(schedule.nests, [&](const Nest& nest) {
                          return is_own_loop_nest(nest, shared);
                        }) > 1;
  const Expr own = own_points(leader, shared);
  Shape tile(shared, 1);
  Expr budget = max(floordiv(revisits ? kRevisitedPoints : kTilePoints, own), 1);
  const auto take = [&](int dimension, const Expr& size) {
    tile[dimension] = size;
    budget = max(floordiv(budget, max(min(size, schedule.shape[dimension]), 1)), 1);
  };
  const Nest& leading = *std::ranges::find_if(
      schedule.nests, [&](const Nest& nest) { return std::ranges::count(nest.stages, &leader); });
  const auto [copies, has_rows_inside] = cheapest_loops(schedule, leading, target);
  if (has_rows_inside) tile[lane - 1] = kRowsInside;
  bool has_blocks = false;
  for (int dimension = 0; dimension < shared; ++dimension) {
    if (dimension == lane || copies[dimension] == 1) continue;
    // A short loop stays whole, so that its blocks know which of their reads are in range.
    const Expr& size = schedule.shape[dimension];
    take(dimension, range(size).high <= 2 * copies[dimension] ? size : copies[dimension]);
    has_blocks |= has_overlapping_steps(leading, dimension);
  }
  // A filter's tile has several of its windows along each side.
  if (has_blocks && own != 1) budget = max(budget, kFilterTilePoints);
  // Another nest may have its lanes across the leader's, as after a transposition. Even a small one
  // takes as long as the leader if it has too few rows to fill them.
  for (const Nest& nest : schedule.nests) {
    if (nest.lane < 0 || nest.lane >= shared || nest.lane == lane || tile[nest.lane] != 1) continue;
    const double share = points(nest.stages[0]->op()) / points(leader.op());
    if (lane >= 0 || share >= 1) {
      take(nest.lane, kShortLoop);
    } else if (share * kShortLoop >= 1 && range(budget).high < target.lanes() &&
               estimate(schedule.shape) >= kFewTasks * kShortLoop) {
      take(nest.lane, target.lanes());
    }
  }
  if (lane >= 0)
    take(lane, strip_width(schedule, target, lane, own, revisits, ceildiv(budget, copies[lane])) *
                   copies[lane]);
  for (int dimension = shared - 1; dimension >= 0; --dimension) {
    // The parts of a split reduction are tasks already.
    if (has_rows_inside && dimension + 1 == lane) {
      // Each vector passes over all the rows, so they are revisited too.
      if (!revisits) budget = max(floordiv(budget, kTilePoints / kRevisitedPoints), 1);
      take(dimension, max(min(budget, kMostRows), kRowsInside));
      continue;
    }
    // Steps that only share a quotient leave the tile in the order of memory.
    if (dimension != lane && copies[dimension] > 1 && !has_blocks &&
        tile[dimension] == copies[dimension] && budget.as_constant()) {
      budget = budget * copies[dimension];
      take(dimension,
           max(floordiv(min(budget, kMostRows), copies[dimension]), 1) * copies[dimension]);
      continue;
    }
    if (dimension == lane || tile[dimension] != 1 ||
        leader.pattern.sets_an_extent(leader.loops[dimension]))
      continue;
    // Another nest's lanes along these rows should leave no edge.
    const bool holds_lanes = std::ranges::count(schedule.nests, dimension, &Nest::lane) > 0;
    // If they are short, it needs several trips of several registers to repay its set-up.
    const std::int64_t unit = !holds_lanes || budget.as_constant() <= target.lanes() ? 1
                              : range(own).high <= 2 * kShortLoop ? kStripAlignment
                                                                  : target.lanes();
    take(dimension, ceildiv(min(budget, kMostRows), unit) * unit);
    if (!tile[dimension].as_constant()) break;  // a second one would not repay its code
  }
  return tile;
}

// Long runs matter more to reads than to writes, unless few tiles complete the results' rows.
bool follows_transposed_reads(const ScheduledGroup& schedule) {
  const int lane = shared_lane(schedule);
  bool splits_lines = false;    // neighbouring tiles share cache lines of a source
  std::size_t along_lanes = 0;  // reads whose runs go the same way as the results'
  for (const Stage& stage : schedule.stages) {
    for (const Access& access : stage.pattern.reads()) {
      along_lanes += !schedule.producer_of(access.tensor()) &&
                     is_streamed(access.tensor(), stage.op()) &&
                     stage.pattern.stride(access, stage.loops[lane]) == Expr(1);
      if (std::ranges::count(schedule.transposed_reads, &access) == 0) continue;
      const Expr row = stage.pattern.stride(access, stage.loops[lane]).value_or(0);
      splits_lines |=
          row.as_constant().value_or(0) * size_of(access.tensor()->element()) % kLineBytes != 0;
    }
  }
  return along_lanes < schedule.transposed_reads.size() &&
         (splits_lines || estimate(schedule.shape[lane]) >= kLongTransposedRow);
}

void choose_tile(ScheduledGroup& schedule, const Target& target, Choices& choices) {
  const int shared = schedule.shared_count();
  const bool transposes = !schedule.transposed_reads.empty();
  Question question{.name = "tile", .most_product = kMostTilePoints};
  if (transposes) question.rule = "a transposed tile has two dimensions";
  for (int d = 0; d < shared; ++d) {
    const bool is_flat =
        transposes && d != schedule.transposed_dimension && d != shared_lane(schedule);
    question.ranges.push_back(
        {1, is_flat ? 1 : schedule.shape[d].as_constant().value_or(kLargestTile)});
    question.ranges.back().most = std::max<std::int64_t>(question.ranges.back().most, 1);
  }
  schedule.tile = choices.sizes(question, [&] {
    Shape tile = transposes                   ? transposed_tile(schedule)
                 : is_block_product(schedule) ? tile_of_blocks(schedule, target)
                                              : plain_tile(schedule, target);
    for (int d = 0; d < shared; ++d) {
      const auto size = schedule.shape[d].as_constant();
      if (size && range(tile[d]).low >= *size) tile[d] = std::max<std::int64_t>(*size, 1);
    }
    return tile;
  });
  if (shared < 2) return;
  schedule.fastest_dimension = choices.number("fastest", {0, shared - 1}, [&] {
    if (const int rows = rows_of_blocks(schedule, schedule.nests[0]); rows >= 0) return rows;
    return transposes && follows_transposed_reads(schedule) ? schedule.transposed_dimension
                                                            : shared - 1;
  });
}

// ---- Inside each nest ----

const Expr& lane_width(const ScheduledGroup& schedule, const Nest& nest) {
  return nest.lane < schedule.shared_count() ? schedule.tile[nest.lane]
                                             : nest.stages[0]->extent(nest.lane);
}

bool reduces_long_columns(const ScheduledGroup& schedule, const Nest& nest) {
  if (has_dot_products(nest.stages[0]->op())) return false;
  for (int p = 0; p < nest.parallel_count; ++p) {
    if (has_overlapping_steps(nest, p)) return false;  // a filter finds its rows in the cache
  }
  // If each lane walks along its own row, it should go on to the end of it.
  return range(lane_width(schedule, nest)).high > kShortLoop &&
         range(own_points(*nest.stages[0], nest.parallel_count)).high > kShortLoop &&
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
  return streams.size() > 1 ? kReductionBlock / 2 : kReductionBlock;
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
  nest.reduction_block = choices.number(
      "reduction_block", {0, reduces_columns ? kLongestReductionBlock : 0},
      [&] { return reduces_long_columns(schedule, nest) ? rows_at_once(schedule, nest) : 0; });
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
  if (choices.flag("rows_inside", has_rows, [&] { return preferred().has_rows_inside; }))
    nest.inner_rows = rows;
}

void choose_epilogue(ScheduledGroup& schedule, Nest& nest, Nest& next, const Buffers& outputs,
                     Choices& choices) {
  const bool is_possible =
      has_parallel_lanes(nest) && nest.reduction_block == 0 &&
      schedule.may_be_epilogue(nest, next) &&
      std::ranges::none_of(outputs, [&](const auto& own) { return schedule.reads(own.second); });
  next.is_epilogue = choices.flag("epilogue_in_registers", is_possible,
                                  [&] { return next.cost() <= kLightNestEpilogue; });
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
  if (!schedule.transposed_reads.empty())
    return {&schedule.nests.back(), is_large(schedule, schedule.nests[0]) ? 2 : 0};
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

std::int64_t preferred_steps_ahead(const ScheduledGroup& schedule, const Nest& nest) {
  if (!schedule.transposed_reads.empty() || !is_large(schedule, nest)) return 0;
  if (nest.reduction_block > 0 && range(lane_width(schedule, nest)).high <= kNarrowStrip)
    return 2 * nest.reduction_block;
  // The processor follows a plain run, but not far enough ahead when the memory is busy.
  const bool is_plain_run = nest.lane + 1 == std::ssize(nest.stages[0]->loops);
  return is_plain_run && &nest == schedule.nests.data() && !later_pass(schedule).first
             ? kElementsAhead
             : 0;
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
