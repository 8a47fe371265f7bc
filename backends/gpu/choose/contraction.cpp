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
                                    int largest) {
  const double columns = likely_size(ir::product(extents_of(job, product.columns.dimensions)));
  const double batch = analysis::estimate(extents_of(job, product.batch));
  int height = power_of_two_for(rows, kSmallestBlock, largest);
  int width = power_of_two_for(columns, kSmallestBlock, largest);
  while (std::max(height, width) > kMediumBlock &&
         batch * std::ceil(rows / height) * std::ceil(columns / width) < 0.9 * job.chip().cores)
    (height >= width ? height : width) /= 2;
  return {height, width};
}

void arrange_subgroups(Blocks& blocks, int columns) {
  while (blocks.subgroups_down * blocks.subgroups_across < kSubgroupsInBlock) {
    const int height = blocks.rows / blocks.subgroups_down;
    const int width = columns / blocks.subgroups_across;
    if (std::max(height, width) == Fragment::kSide) break;
    (height > width ? blocks.subgroups_down : blocks.subgroups_across) *= 2;
  }
}

passes::Tiling plan_product(const Job& job, const Product& product, double rows) {
  const Chip& chip = job.chip();
  Blocks blocks =
      choose_instructions(job, {product.rows.region.yields[0], product.columns.region.yields[0]});
  const bool is_narrow = blocks.uses_matrices;
  const int widest = blocks.widest();
  blocks.a = product.rows.runs(job, blocks);
  blocks.b = product.columns.runs(job, blocks);
  blocks.result_width = std::min(run_width(job, product.results), kWidestResult);

  // Narrow runs, wide accumulators and long computations all take more registers.
  const bool is_lean = std::min(blocks.a.width, blocks.b.width) == widest &&
                       size_of(product.stage.op().result()->element()) == 4 &&
                       analysis::cost(product.stage.op().body()) <= kLeanProduct;
  const passes::Range sides = passes::Range::powers_of_two(kSmallestBlock, kLargestBlock);
  const auto preferred = [&] {
    return preferred_block(job, product, rows, is_lean ? kLargestBlock : kMediumBlock);
  };
  blocks.rows = job.choices().number("block_rows", sides, [&] { return preferred().first; });
  const int columns =
      job.choices().number("block_columns", sides, [&] { return preferred().second; });
  if (is_narrow) arrange_subgroups(blocks, columns);

  const Expr k_size = job.sized(ir::product(product.k_extents));
  const bool is_large = blocks.rows + columns > kLargestBlock + kMediumBlock;
  const auto stages_that_fit = [&](int steps) {
    return chip.shared_bytes / (blocks.tile(chip, blocks.rows, steps, blocks.a).bytes() +
                                blocks.tile(chip, columns, steps, blocks.b).bytes());
  };
  const int shortest = is_narrow ? Fragment::kSide : 4 * widest;
  int longest = kLongestBlockK;
  while (longest > shortest && stages_that_fit(longest) < 2) longest /= 2;
  const int steps = job.choices().number(
      "block_k", passes::Range::powers_of_two(shortest, longest),
      [&] {
        if (!is_narrow) return shortest;
        return is_large || !is_lean ? 32 : power_of_two_for(likely_size(k_size), shortest, longest);
      },
      "two stages must fit in shared memory");
  const int most_stages =
      std::clamp(stages_that_fit(steps), 2, chip.has_async_copy ? kMostStages : 2);
  blocks.stages = job.choices().number(
      "stages", {2, most_stages},
      [&] {
        return std::min(!is_lean ? 2 : is_narrow && is_large ? 4 : 3, most_stages);
      },
      "they must fit in shared memory");

  passes::Tiling tiling = tiling_of(
      job, blocks,
      fmt::format("{} by {} by {}, {} stages", blocks.rows, columns, steps, blocks.stages));
  const Expr row_blocks =
      ceildiv(ir::product(extents_of(job, product.rows.dimensions)), blocks.rows);
  tiling.columns = columns;
  tiling.block_k = steps;
  tiling.row_dimensions = product.rows.dimensions;
  tiling.column_dimensions = product.columns.dimensions;
  tiling.row_tiles_together = mod(row_blocks, kRowBlocksTogether) == 0 ? kRowBlocksTogether : 1;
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
