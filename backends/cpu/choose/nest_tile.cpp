#include "cpu/choose/nest_tile.h"

#include <algorithm>
#include <utility>

#include "analysis/cost.h"
#include "analysis/records.h"
#include "cpu/choose/constants.h"
#include "cpu/choose/nest_loops.h"
#include "cpu/choose/streaming.h"
#include "cpu/lower/register_block.h"

namespace kiln::cpu {
namespace {

using namespace ir;
using namespace analysis;
using namespace passes;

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

bool is_own_loop_nest(const Nest& nest, int shared) {
  return std::ssize(nest.stages[0]->loops) > shared;
}

bool keeps_records(const Stage& stage, const Target& target) {
  return std::ranges::any_of(stage.pattern.reads(), [&](const Access& access) {
    return record_sharers(stage.pattern, access, stage.loops[stage.lane], target.lanes()) > 1;
  });
}

// Whether lanes along `dimension` take short records from memory, or put them there.
bool moves_records(const ScheduledGroup& schedule, int dimension) {
  return std::ranges::any_of(schedule.stages, [&](const Stage& stage) {
    const auto is_record = [&](const Access& access) {
      const bool is_in_memory =
          access.read ? !schedule.producer_of(access.tensor())
                      : std::ranges::count(schedule.group.body().yields, stage.op().result()) > 0;
      const auto step = stage.pattern.stride(access, stage.loops[dimension]);
      return is_in_memory && step && range(*step).low > 1 && range(*step).high <= kMostUnrolled;
    };
    return stage.lane == dimension && (std::ranges::any_of(stage.pattern.reads(), is_record) ||
                                       is_record(stage.pattern.store()));
  });
}

// If several nests pass over short rows, one in each lane: how many they take in one turn. Or 0.
std::int64_t rows_in_turn(const ScheduledGroup& schedule, int lane, const Expr& own,
                          bool revisits) {
  const std::vector<Nest>& nests = schedule.nests;
  if (lane < 0 || range(own).high > kShortLoop / 2 || nests.size() == 1 ||
      (nests.size() == 2 && schedule.may_be_epilogue(nests[0], nests[1])))
    return 0;
  if (!moves_records(schedule, lane)) return revisits ? kShortRowsInTurn : 0;
  return range(own).high > kLongestPeriod ? kLongRecordsInTurn : kShortRowsInTurn;
}

// The tile along a shared dimension that holds the lanes. Wide strips read memory in long runs.
Expr strip_width(const ScheduledGroup& schedule, const Target& target, int lane, const Expr& own,
                 bool revisits, const Expr& budget) {
  if (own == 1) return ceildiv(budget, kStripAlignment) * kStripAlignment;
  if (keeps_records(schedule.heaviest(), target)) return target.lanes();
  // Short rows, one in each lane, lie together in memory anyway.
  if (range(own).high <= kShortLoop / 2) return ceildiv(budget, kStripAlignment) * kStripAlignment;
  // Where each lane walks along a long row of its own, more of them make no longer runs.
  const Stage& leader = schedule.heaviest();
  const bool is_small = range(own).high <= 2 * kShortLoop &&
                        range(own_points(leader, leader.parallel_count())).high <= kMostUnrolled;
  if (leader.op().code != Opcode::generic && !is_small && walks_rows(leader, /*may_overlap=*/false))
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
  Expr width =
      revisits ? min(floordiv(kStripPoints, own), kWidestRevisitedStrip) : Expr(kTilePoints);
  width = min(width, ceildiv(schedule.shape[lane], ceildiv(kFewTasks, max(others, 1))));
  width = min(max(width, max(budget, kStripAlignment)), kTilePoints);
  return ceildiv(width, kStripAlignment) * kStripAlignment;
}

Shape transposed_tile(const ScheduledGroup& schedule, const Target& target) {
  int widest = 1;
  for (const Access* access : schedule.transposed_reads)
    widest = std::max(widest, size_of(access->tensor()->element()));
  Shape tile(schedule.shared_count(), 1);
  const std::int64_t side =
      kTransposeVectors * std::max(target.vector_bytes / widest, target.lanes());
  const std::int64_t long_side =
      std::max({side, kLongTransposeBytes / widest, kLongTransposeElements});
  const bool is_busy =
      schedule.transposed_reads.size() > 1 || schedule.nests[0].cost() >= kHeavyBody;
  tile[schedule.transposed_dimension] = is_busy ? long_side : side;
  tile[shared_lane(schedule)] =
      is_busy || range(flushes_caches(schedule, target)).high > 0 ? long_side : side;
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
  auto [copies, has_rows_inside, jammed] = cheapest_loops(schedule, leading, target);
  const std::int64_t jammed_steps = jammed >= 0 ? std::exchange(copies[jammed], 1) : 1;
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
  if (has_blocks && own != 1) {
    const Expr windows = floordiv(own, own_points(leader, leader.parallel_count()));
    budget = max(budget, floordiv(kFilterTilePoints, max(windows, 1)));
  }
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
  if (const std::int64_t turn = rows_in_turn(schedule, lane, own, revisits); turn > 0) {
    take(lane, turn * copies[lane]);
    if (estimate(schedule.shape[lane]) > kShortRowsInTurn) budget = 1;
  } else if (lane >= 0) {
    take(lane, strip_width(schedule, target, lane, own, revisits, ceildiv(budget, copies[lane])) *
                   copies[lane]);
  }
  for (int dimension = shared - 1; dimension >= 0; --dimension) {
    // More rows of a dimension that is cut short would lie far apart.
    if (const int inner = dimension + 1;
        inner < shared && inner != lane &&
        std::ranges::count(schedule.nests, inner, &Nest::lane) > 0 && tile[inner] != 1 &&
        estimate(tile[inner]) < estimate(schedule.shape[inner]))
      budget = 1;
    // The parts of a split reduction are tasks already.
    if (has_rows_inside && dimension + 1 == lane) {
      // Each vector passes over all the rows, so they are revisited too.
      if (!revisits) budget = max(floordiv(budget, kTilePoints / kRevisitedPoints), 1);
      take(dimension, max(min(budget, kMostRows), kRowsInside));
      continue;
    }
    // Unrolled steps leave the tile in the order of memory.
    if (dimension != lane && copies[dimension] > 1 && tile[dimension] == copies[dimension] &&
        budget.as_constant()) {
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
  if (jammed >= 0 && jammed < shared)
    tile[jammed] = ceildiv(tile[jammed], jammed_steps) * jammed_steps;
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

}  // namespace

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
    Shape tile = transposes                   ? transposed_tile(schedule, target)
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

}  // namespace kiln::cpu
