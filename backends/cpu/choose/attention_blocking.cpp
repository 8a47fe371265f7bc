#include "cpu/choose/attention_blocking.h"

#include <algorithm>

#include "cpu/choose/constants.h"

namespace kiln::cpu {
namespace {

using namespace ir;
using namespace analysis;
using namespace passes;

bool widens_bf16(const BodyPart& part) {
  return part.value()->is(Opcode::fcast) && part.value()->def->operands[0]->element() == bf16 &&
         part.value()->element() == f32;
}

class AttentionChooser {
 public:
  AttentionChooser(const ScheduledGroup& schedule, const Target& target, Choices& choices)
      : attention_(*schedule.attention),
        target_(target),
        choices_(choices),
        rows_(product(attention_.rows)),
        batch_(attention_batch(schedule)) {}

  std::vector<AttentionBlocking> choose() {
    const int few =
        choices_.number("streamed_up_to", {0, kMostStreamedRows}, [] { return kFewAttentionRows; });
    const Expr has_many = few == 0 ? 1 : min(max(rows_ - few, 0), 1);
    std::vector<AttentionBlocking> blockings;
    choices_.in(has_many.as_constant() ? "" : "streamed.");
    if (has_many != 1) blockings.emplace_back(streamed(few)).applies = 1 - has_many;
    choices_.in("");
    if (has_many != 0) blockings.emplace_back(in_panels()).applies = has_many;
    return blockings;
  }

 private:
  AttentionBlocking streamed(int few) {
    AttentionBlocking blocking{.is_streamed = true, .tile_rows = min(rows_, few)};
    blocking.block_rows = choices_.number("block_q", {1, kStreamedDots}, [&] {
      // Whatever the call says, the rows come in multiples of this.
      std::int64_t unit = 1;
      for (const Expr& rows : attention_.rows) unit *= rows.as_constant().value_or(1);
      unit = std::clamp<std::int64_t>(unit, 1, few);
      const std::int64_t blocks = (unit + kShortBlockRows - 1) / kShortBlockRows;
      return (unit + blocks - 1) / blocks;
    });
    blocking.block_keys =
        choices_.number("block_k", {1, kMostBlockKeys}, [] { return kStreamedKeys; });
    split_keys(blocking, /*is_wanted=*/true);
    return blocking;
  }

  AttentionBlocking in_panels() {
    const DType type = attention_.op->result()->element();
    AttentionBlocking blocking;
    const int width = blocking.block_rows =
        choices_.number("block_q", Range::powers_of_two(target_.lanes(), 8 * target_.lanes()),
                        [&] { return panel_width(type, rows_, target_); });
    blocking.block_keys = choices_.number("block_k", {2, kMostBlockKeys, 2}, [&] {
      return std::min(kPanelScoreBytes / (width * size_of(type)), kMostPanelKeys);
    });
    const auto by_dot = [&](const char* name, bool is_possible) {
      return choices_.flag(name, target_.has_dot_bf16 && is_possible, [] { return true; });
    };
    blocking.pairs_steps =
        by_dot("scores_by_dot_bf16", attention_.dot && widens_bf16(attention_.query) &&
                                         widens_bf16(attention_.key) &&
                                         mod(attention_.head_size(), 2) == 0);
    blocking.pairs_keys = by_dot("values_by_dot_bf16", widens_bf16(attention_.value));
    blocking.tile_rows = width;
    blocking.row_tiles = ceildiv(rows_, width);
    // Where the call decides, a second form of the results would not repay its code.
    const bool has_few_tasks = range(batch_ * blocking.row_tiles).high < kFewestRowTiles;
    split_keys(blocking, has_few_tasks);
    blocking.most_joined =
        choices_.number("joined", {1, blocking.parts == 1 ? kMostJoinedPanels : 1},
                        [&] { return has_few_tasks ? 1 : kMostJoinedRows / width; });
    return blocking;
  }

  void split_keys(AttentionBlocking& blocking, bool is_wanted) {
    const Expr blocks = max(ceildiv(attention_.keys(), blocking.block_keys), 1);
    const Expr part = choices_.size("split_k", {0, kLargestTile}, [&]() -> Expr {
      const Expr wanted = ceildiv(kWantedAttentionTasks, max(batch_ * blocking.row_tiles, 1));
      if (!is_wanted || wanted == 1) return 0;
      return max(ceildiv(blocks, max(wanted, 1)), kFewestBlocksInPart);
    });
    if (part == 0) return;
    blocking.part_keys = max(part, 1) * blocking.block_keys;
    blocking.parts = max(ceildiv(blocks, max(part, 1)), 1);
  }

  const Attention& attention_;
  const Target& target_;
  Choices& choices_;
  Expr rows_;
  Expr batch_;
};

}  // namespace

std::vector<AttentionBlocking> choose_attention_blockings(const ScheduledGroup& schedule,
                                                          const Target& target, Choices& choices) {
  return AttentionChooser(schedule, target, choices).choose();
}

Shape attention_tile(const ScheduledGroup& schedule) {
  const Attention& attention = *schedule.attention;
  Shape tile;
  for (const int loop : schedule.stages[0].loops)
    tile.push_back(max(loop == attention.column ? attention.columns() : attention.rows[loop], 1));
  return tile;
}

Expr attention_batch(const ScheduledGroup& schedule) {
  const Shape tile = attention_tile(schedule);
  Expr batch = 1;
  for (int d = 0; d < schedule.shared_count(); ++d)
    batch = batch * max(ceildiv(schedule.shape[d], tile[d]), 0);
  return batch;
}

}  // namespace kiln::cpu
