#include "passes/schedule.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "ir/combiner.h"
#include "ir/print.h"
#include "passes/cost.h"
#include "passes/lane_body.h"
#include "passes/prefetching.h"
#include "passes/register_block.h"

namespace kiln::passes {
namespace {

using namespace ir;

// A tile that several nests pass over in turn should stay in the first-level cache.
constexpr std::int64_t kRevisitedPoints = 1024;
constexpr std::int64_t kMostRows = 256;
constexpr std::int64_t kManyRows = 512;   // of a contraction: they fill its tallest tile
constexpr double kFewestTurnedRows = 48;  // for an epilogue with its lanes along them
constexpr std::int64_t kMostSwappedRows = 128;
constexpr std::int64_t kStripAlignment = 64;
constexpr std::int64_t kFewestRowsInLanes = 16;
constexpr std::int64_t kStripPoints = 65536;  // of a strip of columns that is passed over again
constexpr std::int64_t kFewTasks = 16;
// Each side of a transposed tile is at least this long, and the tile fits the first-level cache.
constexpr std::int64_t kTransposeBytes = 128;
constexpr std::int64_t kTransposeElements = 32;
constexpr double kLongTransposedRow = 1024;
constexpr std::int64_t kReductionBlock = 4;
constexpr std::int64_t kShortLoop = 32;

const Stage& heaviest(const std::vector<Stage>& stages) {
  return *std::ranges::max_element(stages, {}, [](const Stage& stage) {
    return std::pair(points(stage.op()), cost(stage.op().body()));
  });
}

// Lists each stage's loops, with the shared dimensions in the order of the heaviest stage's axes.
void order_loops(std::vector<Stage>& stages) {
  const std::vector<int>& leading = heaviest(stages).op().axes;
  std::vector<int> order(leading.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int dimension) { return leading[dimension]; });
  for (Stage& stage : stages) {
    const Op& op = stage.op();
    for (const int dimension : order) stage.loops.push_back(op.axes[dimension]);
    for (int loop = 0; loop < std::ssize(op.loops); ++loop) {
      if (std::ranges::count(op.axes, loop) == 0 && op.loops[loop]->end != 1)
        stage.loops.push_back(loop);
    }
  }
}

// Merges the loop at `position` into the next one, in all of `stages` or in none.
bool try_merge(std::span<Stage> stages, int position) {
  const auto can_merge = [&](const Stage& stage) {
    return stage.pattern.can_merge(stage.loops[position], stage.loops[position + 1]);
  };
  if (!std::ranges::all_of(stages, can_merge)) return false;
  for (Stage& stage : stages) {
    stage.pattern.merge(stage.loops[position], stage.loops[position + 1]);
    stage.loops.erase(stage.loops.begin() + position);
  }
  return true;
}

// Returns the shape of the shared dimensions that are left.
Shape merge_contiguous_loops(std::vector<Stage>& stages) {
  int shared = static_cast<int>(stages[0].op().axes.size());
  for (int position = 0; position + 1 < shared;) {
    try_merge(stages, position) ? --shared : ++position;
  }
  for (Stage& stage : stages) {
    for (int position = shared; position + 1 < std::ssize(stage.loops);) {
      if (!try_merge({&stage, 1}, position)) ++position;
    }
  }
  Shape shape;
  for (int position = 0; position < shared; ++position) shape.push_back(stages[0].extent(position));
  return shape;
}

// `expr`, which is over the loops of `from`, over the same loops of `to`.
Expr translate(const Expr& expr, const Stage& from, const Stage& to) {
  return expr.substitute([&](Val value) {
    const Vals& loops = from.op().loops;
    const auto loop = std::ranges::find(loops, value);
    if (loop == loops.end()) return Expr(value);
    const auto position = std::ranges::find(from.loops, loop - loops.begin());
    return position == from.loops.end()
               ? Expr(0)
               : Expr(to.op().loops[to.loops[position - from.loops.begin()]]);
  });
}

bool have_same_loops(const Stage& first, const Stage& second) {
  if (first.loops.size() != second.loops.size()) return false;
  for (int position = 0; position < std::ssize(first.loops); ++position) {
    if (translate(first.extent(position), first, second) != second.extent(position)) return false;
  }
  return true;
}

// Whether `stage` can run in the loops of `nest`, taking what it reads from the nest in registers.
bool fits(const Nest& nest, const Stage& stage) {
  const Stage& first = *nest.stages[0];
  if (nest.lane != stage.lane) return false;
  const bool both_reduce = nest.parallel_count < std::ssize(first.loops) &&
                           stage.parallel_count() < std::ssize(stage.loops);
  if (both_reduce && nest.parallel_count != stage.parallel_count()) return false;
  // A reduction over no loop still runs once per result, not once per point of the nest.
  const auto is_degenerate = [](const Stage* s) {
    return !s->is_elementwise() && s->parallel_count() == std::ssize(s->loops);
  };
  if (is_degenerate(&stage) || is_degenerate(&first)) return false;
  return have_same_loops(first, stage) &&
         std::ranges::all_of(stage.pattern.reads(), [&](const Access& access) {
           const auto producer = std::ranges::find(nest.stages, access.tensor()->def,
                                                   [](const Stage* s) { return &s->op(); });
           return producer == nest.stages.end() || stage.reads_own_point(access, **producer);
         });
}

void form_nests(Schedule& schedule) {
  std::unordered_map<const Stage*, std::size_t> nest_of;
  for (const Stage& stage : schedule.stages) {
    std::size_t index = 0;
    for (const Access& access : stage.pattern.reads()) {
      if (const Stage* producer = schedule.producer_of(access.tensor()))
        index = std::max(index, nest_of[producer]);
    }
    while (index < schedule.nests.size() && !fits(schedule.nests[index], stage)) ++index;
    if (index == schedule.nests.size())
      schedule.nests.push_back({.lane = stage.lane, .parallel_count = stage.parallel_count()});
    Nest& nest = schedule.nests[index];
    nest.stages.push_back(&stage);
    nest.parallel_count = std::min(nest.parallel_count, stage.parallel_count());
    nest_of[&stage] = index;
    for (const Access& access : stage.pattern.reads()) {
      const Stage* producer = schedule.producer_of(access.tensor());
      if (producer && nest_of[producer] != index) schedule.in_scratch.insert(access.tensor());
    }
  }
}

// The iterations of `stage` for one position along the shared dimensions.
Expr own_points(const Stage& stage, int shared) {
  Expr count = 1;
  for (int position = shared; position < std::ssize(stage.loops); ++position)
    count = count * stage.extent(position);
  return max(
      count.substitute([](Val value) { return value->role == Role::loop ? Expr(0) : Expr(value); }),
      1);
}

bool is_own_loop_nest(const Nest& nest, int shared) {
  return std::ssize(nest.stages[0]->loops) > shared;
}

bool choose_transposed_tile(Schedule& schedule, int lane) {
  int widest = 1;
  bool splits_lines = false;  // neighbouring tiles share cache lines of a source
  for (const Stage& stage : schedule.stages) {
    if (stage.lane != lane || std::ssize(stage.loops) != schedule.shared_count()) continue;
    for (const Access& access : stage.pattern.reads()) {
      const auto along =
          std::ranges::find(stage.loops, stage.pattern.transposed_along(access, stage.loops[lane]));
      if (along == stage.loops.end() || schedule.producer_of(access.tensor())) continue;
      const auto dimension = static_cast<int>(along - stage.loops.begin());
      if (schedule.transposed_dimension < 0) schedule.transposed_dimension = dimension;
      if (schedule.transposed_dimension != dimension) continue;
      schedule.transposed_reads.push_back(&access);
      const int size = size_of(access.tensor()->element());
      widest = std::max(widest, size);
      const Expr row = stage.pattern.stride(access, stage.loops[lane]).value_or(0);
      splits_lines |= row.as_constant().value_or(0) * size % kLineBytes != 0;
    }
  }
  if (schedule.transposed_reads.empty()) return false;
  for (Nest& nest : schedule.nests) nest.copies.clear();
  // Long runs matter more to reads than to writes, unless few tiles complete the results' rows.
  if (splits_lines || estimate(schedule.shape[lane]) >= kLongTransposedRow)
    schedule.fastest_dimension = schedule.transposed_dimension;
  schedule.tile[lane] = schedule.tile[schedule.transposed_dimension] =
      std::max(kTransposeBytes / widest, kTransposeElements);
  return true;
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

// The tile along a shared dimension that holds the lanes. Wide strips read memory in long runs.
Expr strip_width(const Schedule& schedule, int lane, const Expr& own, bool revisits,
                 const Expr& budget) {
  if (own == 1) return ceildiv(budget, kStripAlignment) * kStripAlignment;
  // Short rows, one in each lane, lie together in memory anyway.
  if (range(own).high <= kShortLoop / 2) return ceildiv(budget, kStripAlignment) * kStripAlignment;
  // Where each lane walks along a long row of its own, more of them make no longer runs.
  const Stage& leader = heaviest(schedule.stages);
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

void choose_tile(Schedule& schedule) {
  const int shared = schedule.shared_count();
  const Stage& leader = heaviest(schedule.stages);
  const int lane = leader.lane < shared ? leader.lane : -1;
  schedule.tile.assign(shared, 1);

  if (lane < 0 || !choose_transposed_tile(schedule, lane)) {
    const bool revisits = std::ranges::count_if(schedule.nests, [&](const Nest& nest) {
                            return is_own_loop_nest(nest, shared);
                          }) > 1;
    const Expr own = own_points(leader, shared);
    Expr budget = max(floordiv(revisits ? kRevisitedPoints : kTilePoints, own), 1);
    const auto take = [&](int dimension, const Expr& size) {
      schedule.tile[dimension] = size;
      budget = max(floordiv(budget, max(min(size, schedule.shape[dimension]), 1)), 1);
    };
    const Nest& leading = *std::ranges::find_if(
        schedule.nests, [&](const Nest& nest) { return std::ranges::count(nest.stages, &leader); });
    for (int dimension = 0; dimension < shared; ++dimension) {
      if (dimension != lane && leading.copies_of(dimension) > 1)
        take(dimension, leading.copies_of(dimension));
    }
    // Another nest may have its lanes across the leader's, as after a transposition.
    for (const Nest& nest : schedule.nests) {
      const bool matters = lane >= 0 || points(nest.stages[0]->op()) >= points(leader.op());
      if (matters && nest.lane >= 0 && nest.lane < shared && nest.lane != lane &&
          schedule.tile[nest.lane] == 1)
        take(nest.lane, kShortLoop);
    }
    if (lane >= 0) {
      const int period = leading.copies_of(lane);
      take(lane, strip_width(schedule, lane, own, revisits, ceildiv(budget, period)) * period);
    }
    for (int dimension = shared - 1; dimension >= 0; --dimension) {
      // The parts of a split reduction are tasks already.
      if (dimension == lane || schedule.tile[dimension] != 1 ||
          leader.pattern.sets_an_extent(leader.loops[dimension]))
        continue;
      take(dimension, min(budget, kMostRows));
      if (!schedule.tile[dimension].as_constant()) break;  // a second one would not repay its code
    }
  }
  for (int dimension = 0; dimension < shared; ++dimension) {
    const auto size = schedule.shape[dimension].as_constant();
    if (size && range(schedule.tile[dimension]).low >= *size)
      schedule.tile[dimension] = std::max<std::int64_t>(*size, 1);
  }

  // Per-row work between the passes over long rows has too few rows to fill a vector.
  for (Nest& nest : schedule.nests) {
    if (nest.lane >= 0 && nest.lane < shared && nest.lane != lane &&
        range(schedule.tile[nest.lane]).low < 4) {
      nest.lane = -1;
      nest.copies.clear();
    }
    // Along a shared dimension, the copies must fit every tile.
    for (int dimension = 0; dimension < shared && !nest.copies.empty(); ++dimension) {
      if (mod(schedule.tile[dimension], nest.copies[dimension]) != 0) nest.copies[dimension] = 1;
    }
  }
}

void block_column_reductions(Schedule& schedule) {
  for (Nest& nest : schedule.nests) {
    const Stage& first = *nest.stages[0];
    if (nest.lane < 0 || nest.lane >= nest.parallel_count ||
        nest.parallel_count == std::ssize(first.loops))
      continue;
    const Expr& width =
        nest.lane < schedule.shared_count() ? schedule.tile[nest.lane] : first.extent(nest.lane);
    if (range(width).high <= kShortLoop ||
        range(own_points(first, nest.parallel_count)).high <= kShortLoop)
      continue;

    // If each lane walks along its own row, it should go on to the end of it.
    if (std::ranges::any_of(nest.stages, [](const Stage* stage) { return walks_rows(*stage); }))
      continue;
    nest.reduction_block = kReductionBlock;
    nest.copies.clear();
    for (const Stage* stage : nest.stages) {
      for (const Val total : stage->totals()) schedule.in_scratch.insert(total);
    }
  }
}

// Whether the later stages are elementwise work on the first one's result.
bool ends_in_epilogue(const std::vector<Stage>& stages, int shared) {
  return stages[0].parallel_count() == shared &&
         std::all_of(stages.begin() + 1, stages.end(), [&](const Stage& stage) {
           return stage.op().code == Opcode::generic && std::ssize(stage.loops) == shared;
         });
}

void set_epilogue_lanes(std::vector<Stage>& stages, int dimension) {
  for (Stage& stage : stages) {
    stage.lane =
        dimension >= 0 && stage.pattern.can_be_lanes(stage.loops[dimension]) ? dimension : -1;
  }
}

bool find_attention(Schedule& schedule) {
  std::vector<Stage>& stages = schedule.stages;
  if (std::ranges::none_of(stages, [](auto& s) { return s.op().code == Opcode::attention; }))
    return false;
  Stage& first = stages[0];
  const int shared = static_cast<int>(first.op().axes.size());
  if (!ends_in_epilogue(stages, shared)) {
    throw Error(Error::Kind::program,
                "an attention shares its group only with elementwise work on its result",
                schedule.group.location.source());
  }
  schedule.attention.emplace(first.op());
  first.depth = {first.op().rank};
  first.loops.resize(shared);
  for (int d = 0; d < shared; ++d) schedule.shape.push_back(first.extent(d));
  const auto column = std::ranges::find(first.loops, schedule.attention->column);
  set_epilogue_lanes(stages, column == first.loops.end() ? -1 : column - first.loops.begin());
  form_nests(schedule);
  return true;
}

// Whether the results of the group move by `stride` for each step along `dimension`.
bool results_step_by(const Schedule& schedule, int dimension, const Expr& stride) {
  return std::ranges::all_of(schedule.group.body().yields, [&](Val result) {
    const Stage& stage = *schedule.producer_of(result);
    return stage.pattern.stride(stage.pattern.store(), stage.loops[dimension]) == stride;
  });
}

// Makes one run of rows of all the loops that only the row factor has, such as an image's height
// and width, unless the rows lie side by side in memory or are many already.
// Returns whether the rows then lie side by side in the results.
bool flatten_rows(Schedule& schedule, Contraction& contraction) {
  const Stage& first = schedule.stages[0];
  const Op& op = first.op();
  const BodyPart rows(op.body(), contraction.row_factor);
  const BodyPart columns(op.body(), contraction.column_factor);
  if (contraction.row < 0) return false;
  if (range(first.pattern.extent(contraction.row)).low >= kManyRows ||
      std::ranges::none_of(op.reduced_loops(), [&](Val loop) { return rows.runs_along(loop); })) {
    const auto row = std::ranges::find(first.loops, contraction.row) - first.loops.begin();
    return results_step_by(schedule, static_cast<int>(row), 1);
  }
  bool is_contiguous = false;
  int inner = -1;
  for (int d = schedule.shared_count() - 1; d >= 0; --d) {
    const Val loop = op.loops[first.loops[d]];
    if (!rows.uses(loop) || columns.uses(loop)) continue;
    if (inner < 0) {
      contraction.row = first.loops[inner = d];
      is_contiguous = results_step_by(schedule, d, 1);
      continue;
    }
    if (is_contiguous && !results_step_by(schedule, d, first.extent(inner))) {
      if (estimate(first.extent(inner)) >= kFewestTurnedRows) break;
      is_contiguous = false;
    }
    for (Stage& stage : schedule.stages) {
      stage.pattern.flatten(stage.loops[d], stage.loops[inner]);
      stage.loops.erase(stage.loops.begin() + d);
    }
    schedule.shape.erase(schedule.shape.begin() + d);
    --inner;
    schedule.shape[inner] = first.extent(inner);
  }
  return is_contiguous;
}

// Columns that run along the sum are transposed as they are packed, but such rows are read in
// place. So where both factors do, the smaller should give the columns, if it fills its vectors.
bool is_cheaper_transposed(const Stage& stage, const Contraction& contraction,
                           const Target& target) {
  const Op& op = stage.op();
  const BodyPart row_factor(op.body(), contraction.row_factor);
  const BodyPart column_factor(op.body(), contraction.column_factor);
  const auto is_row = [&](int loop) {
    return row_factor.uses(op.loops[loop]) && !column_factor.uses(op.loops[loop]) && loop < op.rank;
  };
  if (std::ranges::count_if(stage.loops, is_row) != 1 || contraction.row < 0 ||
      !row_factor.runs_along(op.loops.back()) || !column_factor.runs_along(op.loops.back()))
    return false;
  const std::int64_t rows = stage.pattern.extent(contraction.row).as_constant().value_or(0);
  const std::int64_t padded = (rows + target.lanes() - 1) / target.lanes() * target.lanes();
  // The totals have to be transposed instead, which takes little beside a long sum.
  const double shortest = std::min(estimate(stage.pattern.extent(contraction.column)),
                                   estimate(extents(op.reduced_loops())));
  return rows > 2 * kBlockRows && rows <= kMostSwappedRows && 8 * rows >= 7 * padded &&
         shortest >= 4 * static_cast<double>(rows);
}

std::optional<Contraction> find_contraction(Schedule& schedule, const Target& target) {
  std::vector<Stage>& stages = schedule.stages;
  Stage& first = stages[0];
  if (!ends_in_epilogue(stages, schedule.shared_count())) return std::nullopt;
  auto contraction = as_contraction(first.op(), first.pattern.extents());
  if (!contraction || !contraction->has_blocks(target)) return std::nullopt;
  if (!target.chip && is_cheaper_transposed(first, *contraction, target)) {
    std::swap(contraction->row, contraction->column);
    std::swap(contraction->row_factor, contraction->column_factor);
  }
  const bool has_contiguous_rows =
      !target.chip && flatten_rows(schedule, *contraction) &&
      estimate(first.pattern.extent(contraction->row)) >= kFewestTurnedRows;
  const int shared = schedule.shared_count();

  const auto dimension_of = [&](int loop) {
    return loop < 0 ? -1
                    : static_cast<int>(std::ranges::find(first.loops, loop) - first.loops.begin());
  };
  contraction->row = dimension_of(contraction->row);
  contraction->column = dimension_of(contraction->column);
  first.depth.assign(first.loops.begin() + shared, first.loops.end());
  first.loops.resize(shared);
  set_epilogue_lanes(stages, has_contiguous_rows ? contraction->row : contraction->column);
  return contraction;
}

}  // namespace

int Stage::parallel_count() const {
  return static_cast<int>(std::ranges::count_if(loops, [&](int loop) { return loop < op().rank; }));
}

Vals Stage::totals() const {
  if (op().code == Opcode::generic || op().code == Opcode::scatter) return {};
  return op().code == Opcode::scan ? op().body().args : op().results;
}

bool Stage::reads_own_point(const Access& access, const Stage& producer) const {
  return producer.is_elementwise() && access.in_body && access.unproven.empty() &&
         have_same_loops(producer, *this) &&
         translate(producer.pattern.store().offset, producer, *this) ==
             translate(access.offset, *this, *this);
}

Schedule::Schedule(const Op& group, const Prover& prover, const Target& target) : group(group) {
  for (const Op* member : group.body().ops) stages.push_back({AccessPattern(*member, prover)});
  order_loops(stages);
  if (find_attention(*this)) return;
  shape = merge_contiguous_loops(stages);
  contraction = find_contraction(*this, target);
  if (contraction) {
    form_nests(*this);
    return;
  }
  for (Stage& stage : stages) {
    const auto lane = std::ranges::find(stage.loops, stage.pattern.lane_loop(target.lanes()));
    if (lane != stage.loops.end()) stage.lane = static_cast<int>(lane - stage.loops.begin());
  }
  form_nests(*this);
  for (Nest& nest : nests) nest.copies = choose_unrolling(nest, target);
  choose_tile(*this);
  block_column_reductions(*this);
  choose_cuts(*this);
  choose_inner_rows(*this);
  choose_prefetching(*this);
}

const Stage* Schedule::producer_of(Val tensor) const {
  const auto found =
      std::ranges::find(stages, tensor->def, [](const Stage& stage) { return &stage.op(); });
  return found == stages.end() ? nullptr : &*found;
}

std::string Nest::describe() const {
  std::vector<std::string> names;
  for (const Stage* stage : stages) {
    const Op& op = stage->op();
    if (op.code == Opcode::reduce && stage->depth.empty()) {
      names.push_back(fmt::format("reduce {}", name_of(merging(op.combiners[0]))));
    } else {
      names.emplace_back(op.code == Opcode::reduce ? "contraction" : name_of(op.code));
    }
  }
  return fmt::format("{}", fmt::join(names, " + "));
}

std::string Schedule::describe_nests(bool marks_scalar_loops) const {
  std::vector<std::string> parts;
  for (const Nest& nest : nests) {
    const bool is_slow = marks_scalar_loops && nest.lane < 0 &&
                         points(nest.stages[0]->op()) >= points(heaviest(stages).op()) &&
                         points(nest.stages[0]->op()) > kShortLoop;
    parts.push_back(nest.describe() + (is_slow ? " (scalar)" : ""));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string describe_sizes(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const Expr& size : shape) sizes.push_back(size.as_constant() ? print(size) : "?");
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

std::string Schedule::describe() const {
  return fmt::format("{}; {}tile {}", describe_nests(),
                     transposed_reads.empty() ? "" : "transposed ", describe_sizes(tile));
}

}  // namespace kiln::passes
