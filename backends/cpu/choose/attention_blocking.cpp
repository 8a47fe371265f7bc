#include "cpu/choose/attention_blocking.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "cpu/choose/constants.h"
#include "cpu/choose/streaming.h"
#include "ir/fold.h"
#include "passes/tile/attributes.h"

namespace kiln::cpu {
namespace {

using namespace ir;
using namespace analysis;
using namespace passes;

bool widens_bf16(const BodyPart& part) {
  return part.value()->is(Opcode::fcast) && part.value()->def->operands[0]->element() == bf16 &&
         part.value()->element() == f32;
}

bool has_uniform_loops(const Op& attention) {
  bool is_uniform = true;
  for (const Region& region : attention.regions) {
    walk(region, [&](const Op& op) {
      for (const Val loop : op.loops)
        is_uniform &= is_over_symbols(loop->begin) && is_over_symbols(loop->end);
    });
  }
  return is_uniform;
}

// The keys that a sliding window leaves to each query: the distance between two comparisons of
// the same index expression.
std::optional<double> band_of(const Attention& attention) {
  std::vector<Expr> edges;
  for (const Op* op : attention.score.region.ops) {
    if (!is_scalar_op(op->code) || !scalar_op(op->code).is_comparison() ||
        op->operands[0]->element() != i64)
      continue;
    const Expr difference = lift_arithmetic(op->operands[0]) - lift_arithmetic(op->operands[1]);
    const std::optional<Expr> step = difference.stride(attention.key_loop());
    if (step != Expr(1) && step != Expr(-1)) continue;
    const Expr edge = difference * *step;
    for (const Expr& other : edges) {
      if (const auto width = (edge - other).as_constant())
        return std::abs(static_cast<double>(*width));
    }
    edges.push_back(edge);
  }
  return std::nullopt;
}

class AttentionChooser {
 public:
  explicit AttentionChooser(const GroupToLower& group)
      : schedule_(group.schedule),
        attention_(*schedule_.attention),
        target_(group.options.target),
        choices_(group.choices),
        rows_(product(attention_.rows)),
        batch_(product(attention_batch(schedule_))) {
    common_.scores.runs_along_keys = attention_.key.runs_along(attention_.key_loop());
    common_.values.runs_along_keys = attention_.value.runs_along(attention_.key_loop());
    common_.is_scalar = !has_uniform_loops(*attention_.op);
    common_.has_scalar_epilogue = schedule_.epilogue_lane() < 0;
  }

  std::vector<Tiling> choose() {
    const int few =
        choices_.number("streamed_up_to", {0, kMostStreamedRows}, [] { return kFewAttentionRows; });
    const Expr has_many = few == 0 ? 1 : min(max(rows_ - few, 0), 1);
    std::vector<Tiling> tilings;
    const std::string variant = has_many.as_constant() ? "" : "streamed.";
    choices_.in(variant);
    if (has_many != 1) tilings.push_back(streamed({variant, 1 - has_many}, few));
    choices_.in("");
    if (has_many != 0) tilings.push_back(in_panels({"", has_many}));
    return tilings;
  }

 private:
  Tiling streamed(Tiling tiling, int few) {
    AttentionBlocking blocking = common_;
    blocking.is_streamed = true;
    tiling.rows = few;
    tiling.row_unit = blocking.block_rows = choices_.number("block_q", {1, kStreamedDots}, [&] {
      // Whatever the call says, the rows come in multiples of this.
      std::int64_t unit = 1;
      for (const Expr& rows : attention_.rows) unit *= rows.as_constant().value_or(1);
      unit = std::clamp<std::int64_t>(unit, 1, few);
      const std::int64_t blocks = (unit + kShortBlockRows - 1) / kShortBlockRows;
      return (unit + blocks - 1) / blocks;
    });
    blocking.block_keys =
        choices_.number("block_k", {1, kMostBlockKeys}, [] { return kStreamedKeys; });
    tiling.blocks_in_part = split_keys(blocking, batch_, /*is_wanted=*/true);
    return finished(tiling, blocking,
                    fmt::format("streams the keys past {} rows", blocking.block_rows));
  }

  Tiling in_panels(Tiling tiling) {
    const DType type = attention_.op->result()->element();
    const int lanes = target_.lanes();
    AttentionBlocking blocking = common_;
    const int width = blocking.block_rows =
        choices_.number("block_q", Range::powers_of_two(lanes, 8 * lanes),
                        [&] { return panel_width(type, rows_, target_); });
    blocking.block_keys = choices_.number("block_k", {2, kMostBlockKeys, 2}, [&] {
      const int most = std::min(kPanelScoreBytes / (width * size_of(type)), kMostPanelKeys);
      // A panel computes about one block too many, and each block costs a few keys' time.
      const std::optional<double> band = band_of(attention_);
      if (!band) return most;
      const double best = std::sqrt(kBlockCostInKeys * (*band + width));
      return static_cast<int>(
          std::min<double>(std::max(std::round(best / width), 1.0) * width, most));
    });
    const auto by_dot = [&](const char* name, bool is_possible) {
      return choices_.flag(name, target_.has_dot_bf16 && is_possible, [] { return true; });
    };
    blocking.scores.is_paired =
        by_dot("scores_by_dot_bf16", attention_.dot && widens_bf16(attention_.query) &&
                                         widens_bf16(attention_.key) &&
                                         mod(attention_.head_size(), 2) == 0);
    blocking.values.is_paired = by_dot("values_by_dot_bf16", widens_bf16(attention_.value));

    tiling.rows = width;
    tiling.has_strips = true;
    // Half a narrow panel would save too little to repay a second copy of every loop.
    tiling.row_unit = width <= 2 * lanes ? width : lanes;
    // Where the call decides, a second form of the results would not repay its code.
    const Expr tasks = batch_ * ceildiv(rows_, width);
    const bool has_few_tasks = range(tasks).high < kFewestRowTiles;
    tiling.blocks_in_part = split_keys(blocking, tasks, has_few_tasks);
    tiling.most_joined =
        choices_.number("joined", {1, tiling.blocks_in_part == 0 ? kMostJoinedPanels : 1},
                        [&] { return has_few_tasks ? 1 : kMostJoinedRows / width; });
    const bool has_pairs = blocking.scores.is_paired || blocking.values.is_paired;
    return finished(tiling, blocking,
                    fmt::format("panels of {} queries by {} keys{}", width, blocking.block_keys,
                                has_pairs ? " by dot_bf16" : ""));
  }

  Expr split_keys(const AttentionBlocking& blocking, const Expr& tasks, bool is_wanted) {
    return choose_split(schedule_, choices_, [&]() -> Expr {
      const Expr blocks = max(ceildiv(attention_.keys(), blocking.block_keys), 1);
      const Expr wanted = ceildiv(kWantedAttentionTasks, max(tasks, 1));
      if (!is_wanted || wanted == 1) return 0;
      return max(ceildiv(blocks, max(wanted, 1)), kFewestBlocksInPart);
    });
  }

  Tiling finished(Tiling tiling, AttentionBlocking blocking, const std::string& strategy) const {
    if (tiling.blocks_in_part == 0) {
      blocking.streams =
          epilogue_streams(schedule_, schedule_.epilogue_lane(), attention_.columns(), target_);
    }
    tiling.block_k = blocking.block_keys;
    tiling.skips_inner_blocks = true;
    tiling.description = fmt::format("{}; {}{}", schedule_.describe_nests(), strategy,
                                     blocking.is_scalar ? " (scalar)" : "");
    tiling.attributes = to_attributes(std::move(blocking));
    return tiling;
  }

  const ScheduledGroup& schedule_;
  const Attention& attention_;
  const Target& target_;
  Choices& choices_;
  Expr rows_;
  Expr batch_;
  AttentionBlocking common_;
};

}  // namespace

std::vector<Tiling> choose_attention_tilings(const GroupToLower& group) {
  return AttentionChooser(group).choose();
}

}  // namespace kiln::cpu
