#include "gpu/attention_plan.h"

#include <algorithm>

#include "analysis/cost.h"
#include "gpu/writers.h"
#include "ir/bounds.h"

namespace kiln::gpu {

using namespace ir;

namespace {

// An operand, along whichever of two loops it is contiguous.
struct Orientation {
  bool is_along_steps = true;
  Touches touches;
};

class AttentionPlanner {
 public:
  explicit AttentionPlanner(const Job& job)
      : attention_(*job.schedule.attention), stage_(job.schedule.stages[0]) {
    const Val key = attention_.key_loop();
    const auto along = [&](const auto& part, Val loop) {
      return loop ? touches_along(job, stage_, loop, loop->end, &part.region) : Touches();
    };
    const auto orient = [&](const auto& part, Val line, Val step) {
      const bool by_steps =
          contiguous_bytes(along(part, step)) > contiguous_bytes(along(part, line));
      return Orientation{by_steps, along(part, by_steps ? step : line)};
    };
    if (attention_.dot) {
      queries_ = along(attention_.query, attention_.dot->loops[0]);
      keys_ = orient(attention_.key, key, attention_.dot->loops[0]);
    }
    for (int d = 0; d < job.schedule.shared_count(); ++d) {
      if (stage_.loops[d] == attention_.column) column_ = d;
    }
    values_ = orient(attention_.value,
                     column_ < 0 ? nullptr : attention_.op->loops[attention_.column], key);
    if (column_ >= 0) results_ = touches_of_all(job, column_);
  }

  std::vector<std::pair<Job, AttentionPlan>> plan(const Job& job) const {
    const Expr rows = product(attention_.rows);
    const std::vector<Job> variants =
        split_by_alignment(job, {queries_, keys_.touches, values_.touches, results_});
    std::vector<std::pair<Job, AttentionPlan>> plans;
    const auto add = [&](const Job& variant, double count) {
      plans.emplace_back(variant, plan_for(variant, count));
    };
    if (range(rows).low <= kFewRows && range(rows).high > kFewRows) {
      const auto [few, many] = variants[0].split_at(rows, kFewRows);
      add(few, kFewRows);
      add(many, likely_size(rows));
    } else {
      add(variants[0], likely_size(rows));
    }
    if (variants.size() > 1) add(variants[1], likely_size(rows));
    return plans;
  }

 private:
  AttentionPlan plan_for(const Job& job, double rows) const {
    AttentionPlan plan{.column = column_};
    for (int d = 0; d < job.schedule.shared_count(); ++d) {
      const Expr together = job.sized(attention_.rows[stage_.loops[d]]);
      const Expr size = job.sized(job.schedule.shape[d]);
      plan.groups.push_back(d == column_ || together == size ? Expr(1) : floordiv(size, together));
      if (together != 1) plan.row_dimensions.push_back(d);
    }
    // With the longest loop slowest, a block of rows spans few positions, and masks rule out more.
    const auto rows_along = [&](int d) { return job.sized(attention_.rows[stage_.loops[d]]); };
    std::ranges::sort(plan.row_dimensions, {},
                      [&](int d) { return std::pair(-analysis::estimate(rows_along(d)), d); });
    for (const int d : plan.row_dimensions) plan.rows.push_back(rows_along(d));

    choose_blocks(job, rows, plan);
    plan.row_blocks = ceildiv(product(plan.rows), plan.scores.rows);
    plan.column_blocks = ceildiv(job.sized(attention_.columns()), plan.accumulators.columns);
    split_keys(job, plan);
    return plan;
  }

  void choose_blocks(const Job& job, double rows, AttentionPlan& plan) const {
    const Chip& chip = job.chip();
    const DType type = attention_.op->result()->element();
    // The weights are rounded to the type of the values, so those must be floats.
    const Val values = attention_.value.value();
    const auto narrow =
        attention_.dot && values->is(Opcode::fcast)
            ? choose_matrix_type(job, {attention_.query.value(), attention_.key.value(), values})
            : std::nullopt;
    const bool uses_matrices = narrow.has_value();
    const DType operand = narrow.value_or(type);
    plan.query_width = std::min(run_width(job, queries_), kAccessBytes / size_of(operand));
    plan.key_width = std::min(run_width(job, keys_.touches), kAccessBytes / size_of(operand));
    plan.value_width = std::min(run_width(job, values_.touches), kAccessBytes / size_of(operand));
    plan.result_width = std::min(run_width(job, results_), 8);

    const std::int64_t head_size = range(attention_.head_size()).high;
    const std::int64_t all_columns = range(attention_.columns()).high;
    const int widest = kWidestTile * 4 / size_of(type);
    plan.holds_queries = attention_.dot && head_size <= widest;
    const int side = Fragment::kSide;
    const int steps = head_size <= widest
                          ? std::max<int>((head_size + side - 1) / side * side, side)
                          : kDynamicTile * 4 / size_of(type);
    const int columns = attention_.columns().as_constant()
                            ? power_of_two_for(static_cast<double>(all_columns), side, widest)
                            : kDynamicTile;

    // The body is unrolled for each score of a thread.
    const bool is_dear = analysis::cost(attention_.score.region) > kDearScore || !attention_.dot;
    const bool is_lean = plan.key_width * size_of(operand) == kAccessBytes &&
                         plan.value_width * size_of(operand) == kAccessBytes;
    // Whether they fit in shared memory.
    const auto lay_out = [&](int queries, int keys) {
      plan.scores = {queries, keys, uses_matrices, std::min(kSubgroupsInBlock, queries / side)};
      plan.accumulators = plan.scores;
      plan.accumulators.columns = columns;
      plan.queries = plan.scores.tile(chip, operand, queries, steps, true);
      plan.keys = plan.scores.tile(chip, operand, keys, steps, keys_.is_along_steps);
      plan.weights = plan.accumulators.tile(chip, operand, queries, keys, true);
      plan.values = plan.accumulators.tile(chip, operand, columns, keys, values_.is_along_steps);
      // Whichever tile the accumulators replace, the others stay. Each is rounded up a little.
      const int operands = plan.queries.bytes() + plan.keys.bytes();
      return operands + plan.values.bytes() + (uses_matrices ? 0 : plan.weights.bytes()) +
                 std::max(plan.accumulators.band_bytes(type, true) - operands, 0) + 256 <=
             chip.shared_bytes;
    };
    const auto preferred = [&] {
      int queries = power_of_two_for(rows, side, kQueryBlock);
      int keys = is_dear                                              ? side
                 : is_lean && (queries > side || chip.has_async_copy) ? kKeyBlock
                                                                      : 32;
      // Two fragments down halve the loads of keys and values, where the registers allow it.
      const double tall_blocks = analysis::estimate(plan.groups) * rows / (2 * kQueryBlock);
      if (uses_matrices && is_lean && std::max(columns, steps) <= 64 && rows >= 2 * kQueryBlock &&
          tall_blocks >= 0.9 * chip.cores)
        queries *= 2;
      while (!lay_out(queries, keys) && std::max(queries, keys) > side)
        (keys >= queries ? keys : queries) /= 2;
      return std::pair(queries, keys);
    };
    const auto choose = [&](const char* name, const auto& fits, const auto& prefer) {
      int most = kLargestBlock;
      while (most > side && !fits(most)) most /= 2;
      return job.choices().number(
          name, passes::Range::powers_of_two(side, most), [&] { return std::min(prefer(), most); },
          "the tiles must fit in shared memory");
    };
    const int queries = choose(
        "block_q", [&](int count) { return lay_out(count, side); },
        [&] { return preferred().first; });
    const int keys = choose(
        "block_k", [&](int count) { return lay_out(queries, count); },
        [&] { return preferred().second; });
    lay_out(queries, keys);
  }

  void split_keys(const Job& job, AttentionPlan& plan) const {
    const Expr blocks = ceildiv(job.sized(attention_.keys()), plan.scores.columns);
    std::tie(plan.blocks_in_part, plan.parts) = choose_parts(job, blocks, [&]() -> Expr {
      // A block with few queries is light, so a core holds several.
      const bool is_light = plan.scores.rows == kFewRows;
      const int busy = job.chip().cores * (is_light ? 4 : 1);
      const Expr tasks =
          product(plan.groups) * plan.column_blocks * (is_light ? 1 : plan.row_blocks);
      if ((!is_light && !tasks.as_constant()) || range(tasks).low > busy / 2 ||
          range(attention_.keys()).high < 2 * kFewestStepsInPart)
        return 0;
      const Expr wanted = max(floordiv(busy, max(tasks, 1)), 1);
      return max(ceildiv(blocks, wanted), kFewestStepsInPart / plan.scores.columns);
    });
  }

  const analysis::Attention& attention_;
  const passes::Stage& stage_;
  int column_ = -1;
  Touches queries_;
  Orientation keys_;
  Orientation values_;
  Touches results_;
};

}  // namespace

std::vector<std::pair<Job, AttentionPlan>> plan_attention(const Job& job) {
  return AttentionPlanner(job).plan(job);
}

}  // namespace kiln::gpu
