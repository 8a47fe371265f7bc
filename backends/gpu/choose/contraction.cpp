// The blocks of matrix products, however they are spelled. A workgroup takes a block of the
// results.
//
// All the dimensions that one operand has to itself count as its lines, so a convolution fills its
// tiles as well as a product does. Where blocks are too few to keep the cores busy, K is cut into
// parts.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "analysis/cost.h"
#include "analysis/dependence.h"
#include "gpu/choose/tilings.h"
#include "ir/bounds.h"

namespace kiln::gpu {

using namespace ir;
using passes::Stage;

namespace {

// One operand, and the shared dimensions that it has to itself.
struct OperandSide : Orientation {
  Region region;
  std::vector<int> dimensions;
};

struct Product {
  explicit Product(const Job& job) : stage(job.schedule.stages[0]) {
    const Op& op = stage.op();
    const analysis::Contraction& contraction = *job.schedule.contraction;
    const analysis::Dependence dependence(op);
    rows.region = backward_slice(op.body(), contraction.row_operand);
    columns.region = backward_slice(op.body(), contraction.column_operand);
    for (int d = 0; d < job.schedule.shared_count(); ++d) {
      const bool in_rows = dependence.depends(contraction.row_operand, stage.loops[d]);
      const bool in_columns = dependence.depends(contraction.column_operand, stage.loops[d]);
      (in_rows == in_columns ? batch : in_rows ? rows.dimensions : columns.dimensions).push_back(d);
    }
    for (OperandSide* side : {&rows, &columns}) {
      const auto along = [&](int loop) {
        return touches_along(job, stage, op.loops[loop], stage.pattern.extent(loop), &side->region);
      };
      const Touches by_lines = along(stage.loops[side->dimensions.back()]);
      const Touches by_steps = along(stage.k_loops.back());
      // A window is contiguous both ways, but far longer along its lines.
      const bool is_short = likely_size(stage.pattern.extent(stage.k_loops.back())) < 8;
      const double lead = contiguous_bytes(by_steps) - contiguous_bytes(by_lines);
      side->is_along_lines = lead < 0 || (lead == 0 && is_short && contiguous_bytes(by_lines) > 0);
      side->touches = side->is_along_lines ? by_lines : by_steps;
    }
    for (const int loop : stage.k_loops) k_extents.push_back(max(stage.pattern.extent(loop), 0));
    results = touches_of_all(job, columns.dimensions.back());
  }

  const Stage& stage;
  OperandSide rows;
  OperandSide columns;
  std::vector<int> batch;
  Shape k_extents;
  Touches results;
};

Shape extents_of(const Job& job, const std::vector<int>& dimensions) {
  Shape extents;
  for (const int d : dimensions) extents.push_back(job.sized(job.schedule.shape[d]));
  return extents;
}

// How many blocks of this many columns there are for each block of rows.
Expr blocks_across(const Job& job, const Product& product, int columns) {
  return ir::product(extents_of(job, product.batch)) *
         ceildiv(ir::product(extents_of(job, product.columns.dimensions)), columns);
}

// The rows and the columns of a block. `rows` is how many to plan for.
std::pair<int, int> preferred_block(const Job& job, const Product& product, double rows,
                                    int smallest, int tallest, int widest) {
  const double columns = likely_size(ir::product(extents_of(job, product.columns.dimensions)));
  const double batch = analysis::estimate(extents_of(job, product.batch));
  int height = power_of_two_for(rows, smallest, tallest);
  int width = power_of_two_for(columns, smallest, widest);
  while (std::max(height, width) > kMediumBlock &&
         batch * std::ceil(rows / height) * std::ceil(columns / width) < 0.9 * job.chip().cores)
    (height >= width ? height : width) /= 2;
  return {height, width};
}

void arrange_subgroups(Blocks& blocks, int columns) {
  if (blocks.uses_warpgroups) blocks.subgroups_down = blocks.rows / Fragment::kSide;
  while (blocks.subgroups_down * blocks.subgroups_across < kSubgroupsInBlock) {
    const int height = blocks.rows / blocks.subgroups_down;
    const int width = columns / blocks.subgroups_across;
    if (std::max(height, width) == Fragment::kSide) break;
    (height > width ? blocks.subgroups_down : blocks.subgroups_across) *= 2;
  }
}

// Sets the rows, and gives the columns.
int choose_block(const Job& job, const Product& product, double rows, bool is_lean,
                 Blocks& blocks) {
  using passes::Range;
  const int least_rows = blocks.uses_warpgroups ? kWarpgroupRows : kSmallestBlock;
  const int least_columns = blocks.narrowest(job.chip());
  int widest = blocks.uses_warpgroups ? kWidestWarpgroupBlock : kLargestBlock;
  while (blocks.uses_warpgroups && widest / 2 * job.cost() > kDearestEpilogue) widest /= 2;
  const auto preferred = [&] {
    return preferred_block(job, product, rows, least_rows,
                           is_lean || blocks.uses_warpgroups ? kLargestBlock : kMediumBlock,
                           is_lean ? widest : kMediumBlock);
  };
  blocks.rows = job.choices().number("block_rows", Range::powers_of_two(least_rows, kLargestBlock),
                                     [&] { return preferred().first; });
  const int columns =
      job.choices().number("block_columns", Range::powers_of_two(least_columns, widest),
                           [&] { return std::max(preferred().second, least_columns); });
  if (blocks.uses_matrices) arrange_subgroups(blocks, columns);
  return columns;
}

// Sets the stages, and gives the steps of each.
int choose_pipeline(const Job& job, int columns, double k_size, bool is_lean, Blocks& blocks) {
  const Chip& chip = job.chip();
  const bool is_large = blocks.rows + columns > kLargestBlock + kMediumBlock;
  const auto stages_that_fit = [&](int steps, bool is_preferred = false) {
    return shared_bytes(chip, blocks, is_preferred) /
           (blocks.tile(chip, blocks.rows, steps, blocks.a).bytes() +
            blocks.tile(chip, columns, steps, blocks.b).bytes());
  };
  const int line = kPanelBytes / size_of(blocks.type);  // a cache line
  const int shortest = blocks.uses_warpgroups ? line
                       : blocks.uses_matrices ? blocks.least_steps(chip)
                                              : 4 * blocks.widest();
  int longest = blocks.uses_warpgroups ? 2 * line : blocks.uses_matrices ? line : kLongestBlockK;
  while (longest > shortest && stages_that_fit(longest) < 2) longest /= 2;
  const int steps = job.choices().number(
      "block_k", passes::Range::powers_of_two(shortest, longest),
      [&] {
        if (!blocks.uses_matrices || blocks.uses_warpgroups) return shortest;
        return power_of_two_for(is_large || !is_lean ? line / 2.0 : k_size, shortest, longest);
      },
      "two stages must fit in shared memory");
  const int most = blocks.uses_warpgroups ? kMostWarpgroupStages
                   : chip.has_async_copy  ? kMostStages
                                          : 2;
  blocks.stages = job.choices().number(
      "stages", {2, std::clamp(stages_that_fit(steps), 2, most)},
      [&] {
        const int wanted = !is_lean                           ? 2
                           : blocks.uses_warpgroups           ? kWarpgroupStages
                           : blocks.uses_matrices && is_large ? 4
                                                              : 3;
        return std::clamp(stages_that_fit(steps, /*is_preferred=*/true), 2, std::min(wanted, most));
      },
      "they must fit in shared memory");
  return steps;
}

passes::Tiling plan_product(const Job& job, const Product& product, double rows) {
  const Chip& chip = job.chip();
  const double all_columns = likely_size(ir::product(extents_of(job, product.columns.dimensions)));
  Blocks blocks = choose_instructions(
      job, {.operands = {product.rows.region.yields[0], product.columns.region.yields[0]},
            .allows_warpgroups = kWarpgroupRows / 2 * job.cost() <= kDearestEpilogue,
            .is_along_steps = !product.rows.is_along_lines && !product.columns.is_along_lines,
            .prefers_warpgroups = 2 * std::min(rows, all_columns) > kWarpgroupRows,
            .prefers_persistence = true});
  blocks.a = product.rows.runs(job, blocks);
  blocks.b = product.columns.runs(job, blocks);
  blocks.result_width = result_width(blocks, run_width(job, product.results));

  // Narrow runs, wide accumulators and long computations all take more registers.
  const bool is_lean = std::min(blocks.a.width, blocks.b.width) == blocks.widest() &&
                       size_of(product.stage.op().result()->element()) == 4 &&
                       analysis::cost(product.stage.op().body()) <= kLeanProduct;
  const Expr k_size = job.sized(ir::product(product.k_extents));
  const int columns = choose_block(job, product, rows, is_lean, blocks);
  const int steps = choose_pipeline(job, columns, likely_size(k_size), is_lean, blocks);

  passes::Tiling tiling = tiling_of(
      job, blocks,
      fmt::format("{} by {} by {}, {} stages", blocks.rows, columns, steps, blocks.stages));
  const Expr row_blocks =
      ceildiv(ir::product(extents_of(job, product.rows.dimensions)), blocks.rows);
  tiling.columns = columns;
  tiling.block_k = steps;
  tiling.row_dimensions = product.rows.dimensions;
  tiling.column_dimensions = product.columns.dimensions;
  const bool has_one_row = range(row_blocks).high <= 1;
  tiling.row_tiles_together = job.choices().number(
      "row_blocks_together", passes::Range::powers_of_two(1, kMostRowBlocksTogether),
      [&] { return has_one_row ? 1 : kRowBlocksTogether; });
  tiling.has_short_band = mod(row_blocks, tiling.row_tiles_together) != 0;
  tiling.blocks_in_part = passes::choose_split(job.schedule, job.choices(), [&]() -> Expr {
    const Expr blocks_in_row = blocks_across(job, product, columns);
    // A block with few rows is light, so a core holds several.
    const int busy = chip.cores * (blocks.rows < kMediumBlock ? 4 : 1);
    if (2 * analysis::estimate(blocks_in_row) * std::ceil(rows / blocks.rows) > busy ||
        range(k_size).high < 2 * kFewestStepsInPart)
      return 0;
    const Expr wanted = max(floordiv(busy, max(blocks_in_row * row_blocks, 1)), 1);
    return max(ceildiv(ceildiv(k_size, steps), wanted), kFewestStepsInPart / steps);
  });
  return tiling;
}

}  // namespace

std::vector<passes::Tiling> contraction_tilings(const Job& job) {
  const Product product(job);
  // Large blocks leave cores idle until the rows are many, unless the columns fill them anyway.
  return plan_cases(
      job, {product.rows.touches, product.columns.touches, product.results},
      ir::product(extents_of(job, product.rows.dimensions)),
      analysis::estimate(blocks_across(job, product, kLargestBlock)) < job.chip().cores,
      [&](const Job& variant, double rows) { return plan_product(variant, product, rows); });
}

}  // namespace kiln::gpu
