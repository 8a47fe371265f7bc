// The blocks of flash attention. A workgroup takes a block of the queries that share their keys and
// values. Where those are too few to keep the cores busy, as in decoding, the keys are cut into
// parts.
#include <fmt/core.h>

#include <algorithm>

#include "analysis/cost.h"
#include "gpu/choose/tilings.h"
#include "ir/bounds.h"

namespace kiln::gpu {

using namespace ir;

namespace {

class AttentionPlanner {
 public:
  explicit AttentionPlanner(const Job& job) : attention_(*job.schedule.attention) {
    const passes::Stage& stage = job.schedule.stages[0];
    const Val key = attention_.key_loop();
    const auto along = [&](const auto& part, Val loop) {
      return loop ? touches_along(job, stage, loop, loop->end, &part.region) : Touches();
    };
    const auto orient = [&](const auto& part, Val line, Val step) {
      const bool by_steps =
          contiguous_bytes(along(part, step)) > contiguous_bytes(along(part, line));
      return Orientation{along(part, by_steps ? step : line), !by_steps};
    };
    if (attention_.dot) {
      queries_.touches = along(attention_.query, attention_.dot->loops[0]);
      keys_ = orient(attention_.key, key, attention_.dot->loops[0]);
    }
    const int column = stage.position_of(attention_.column);
    values_ = orient(attention_.value,
                     column < 0 ? nullptr : attention_.op->loops[attention_.column], key);
    if (column >= 0) results_ = touches_of_all(job, column);
  }

  std::vector<passes::Tiling> plan(const Job& job) const {
    return plan_cases(job, {queries_.touches, keys_.touches, values_.touches, results_},
                      product(attention_.rows), /*plans_for_some_rows=*/false,
                      std::bind_front(&AttentionPlanner::plan_for, this));
  }

 private:
  Blocks choose_runs(const Job& job, double rows, bool is_dear) const {
    Demands demands;
    // The weights are rounded to the type of the values, so those must be floats.
    const Val values = attention_.value.value();
    if (attention_.dot) {
      demands = {.operands = {attention_.query.value(), attention_.key.value(), values},
                 .least_bytes = values->is(Opcode::fcast) ? 2 : 4,
                 .allows_warpgroups = !is_dear && range(attention_.head_size()).high <= kWidestTile,
                 .prefers_warpgroups = 2 * rows > kWarpgroupRows,
                 // The GPU's own scheduler evens out tasks of unequal length.
                 .prefers_persistence = !may_have_mask(*attention_.op)};
    }
    Blocks blocks = choose_instructions(job, demands);
    blocks.a = queries_.runs(job, blocks);
    blocks.b = keys_.runs(job, blocks);
    blocks.chained_b = values_.runs(job, blocks);
    blocks.result_width = result_width(blocks, run_width(job, results_));
    return blocks;
  }

  passes::Tiling plan_for(const Job& job, double rows) const {
    const Chip& chip = job.chip();
    const int accumulator_bytes = size_of(attention_.op->result()->element());
    // The body is unrolled for each score of a thread.
    const bool is_dear = analysis::cost(attention_.score.region) > kDearScore || !attention_.dot;
    Blocks blocks = choose_runs(job, rows, is_dear);
    const std::int64_t head_size = range(attention_.head_size()).high;
    const std::int64_t all_columns = range(attention_.columns()).high;
    const int widest = kWidestTile * 4 / accumulator_bytes;
    const int least_queries = blocks.uses_warpgroups ? kWarpgroupRows : Fragment::kSide;
    const int side = blocks.narrowest(chip);
    const int unit = std::max(Fragment::kSide, blocks.least_steps(chip));
    const int steps = head_size <= widest
                          ? std::max<int>((head_size + unit - 1) / unit * unit, unit)
                          : kDynamicTile * 4 / accumulator_bytes;
    const int columns = attention_.columns().as_constant()
                            ? power_of_two_for(static_cast<double>(all_columns), side, widest)
                            : kDynamicTile;
    if (blocks.uses_warpgroups)
      blocks.stages = job.choices().number("stages", {1, 3}, [] { return 2; });

    const bool is_lean = std::min(blocks.b.width, blocks.chained_b.width) == blocks.widest();
    // Whether they fit in shared memory, which the accumulators take over in the end.
    const auto lay_out = [&](int queries, int keys, bool is_preferred = false) {
      blocks.rows = queries;
      if (blocks.uses_matrices)
        blocks.subgroups_down =
            std::min(blocks.uses_warpgroups ? 2 * kSubgroupsInBlock : kSubgroupsInBlock,
                     queries / Fragment::kSide);
      const int tiles =
          blocks.tile(chip, queries, steps, blocks.a).bytes() +
          blocks.stages * (blocks.tile(chip, keys, steps, blocks.b).bytes() +
                           blocks.tile(chip, columns, keys, blocks.chained_b).bytes()) +
          (blocks.chains(chip) ? 0 : blocks.tile(chip, queries, keys, {}).bytes());
      const int band = blocks.band() * (columns + Blocks::kAccumulatorsPadding) * accumulator_bytes;
      return std::max(tiles, band) <= shared_bytes(chip, blocks, is_preferred);
    };
    const Expr batch = job.sized(product(passes::attention_batch(job.schedule)));
    const auto preferred = [&] {
      int queries = power_of_two_for(rows, least_queries, kQueryBlock);
      int keys = is_dear                             ? side
                 : blocks.uses_warpgroups && is_lean ? 2 * kKeyBlock
                 : is_lean && (queries > Fragment::kSide || chip.has_async_copy)
                     ? kKeyBlock
                     : std::max(32, side);
      // Twice the queries halve the loads of keys and values, where the registers allow it.
      const double tall_blocks = analysis::estimate(batch) * rows / (2 * kQueryBlock);
      const bool has_registers =
          blocks.uses_warpgroups || (blocks.chains(chip) && std::max(columns, steps) <= 64);
      if (has_registers && is_lean && rows >= 2 * kQueryBlock && tall_blocks >= 0.9 * chip.cores)
        queries *= 2;
      while (!lay_out(queries, keys, /*is_preferred=*/true) &&
             (queries > least_queries || keys > side))
        (keys > side && (keys >= queries || queries == least_queries) ? keys : queries) /= 2;
      return std::pair(queries, keys);
    };
    const auto choose = [&](const char* name, int least, const auto& fits, const auto& prefer) {
      int most = kLargestBlock;
      while (most > least && !fits(most)) most /= 2;
      return job.choices().number(
          name, passes::Range::powers_of_two(least, most), [&] { return std::min(prefer(), most); },
          "the tiles must fit in shared memory");
    };
    const int queries = choose(
        "block_q", least_queries, [&](int count) { return lay_out(count, side); },
        [&] { return preferred().first; });
    const int keys = choose(
        "block_k", side, [&](int count) { return lay_out(queries, count); },
        [&] { return preferred().second; });
    lay_out(queries, keys);

    passes::Tiling tiling =
        tiling_of(job, blocks, fmt::format("{} queries by {} keys", queries, keys));
    tiling.row_unit = queries;
    tiling.defers_scale = blocks.uses_matrices;
    tiling.columns = columns;
    tiling.block_k = keys;
    tiling.block_head = head_size <= widest ? 0 : steps;
    tiling.blocks_in_part = passes::choose_split(job.schedule, job.choices(), [&] {
      return preferred_part(job, batch * ceildiv(job.sized(attention_.columns()), columns), queries,
                            keys);
    });
    return tiling;
  }

  // `across` is how many tasks there are for each block of queries.
  Expr preferred_part(const Job& job, const Expr& across, int queries, int keys) const {
    // A block with few queries is light, so a core holds several.
    const bool is_light = queries == kFewRows;
    const int busy = job.chip().cores * (is_light ? 4 : 1);
    const Expr tasks =
        across * (is_light ? 1 : ceildiv(job.sized(product(attention_.rows)), queries));
    if ((!is_light && !tasks.as_constant()) || range(tasks).low > busy / 2 ||
        range(attention_.keys()).high < 2 * kFewestStepsInPart)
      return 0;
    const Expr wanted = max(floordiv(busy, max(tasks, 1)), 1);
    return max(ceildiv(ceildiv(job.sized(attention_.keys()), keys), wanted),
               kFewestStepsInPart / keys);
  }

  const analysis::Attention& attention_;
  Orientation queries_;
  Orientation keys_;
  Orientation values_;
  Touches results_;
};

}  // namespace

std::vector<passes::Tiling> attention_tilings(const Job& job) {
  return AttentionPlanner(job).plan(job);
}

}  // namespace kiln::gpu
