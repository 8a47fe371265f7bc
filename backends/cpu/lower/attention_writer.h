// Decomposes attention into a loop over blocks of keys, in which each query carries the largest
// score so far, the sum of its weights, and an accumulator for each column:
//
//   for each block of keys that the mask may leave
//     scores  = score(queries * keys)
//     highest = max(highest, scores),  decay = exp(highest before - highest)
//     weights = exp(scores - highest)
//     sum     = sum * decay + weights,  accumulators = accumulators * decay + weights * values
//   the epilogue takes accumulators / sum
//
// The queries that share their keys and values, over however many loops, count as one run of rows.
// If those make few tasks the keys are cut into parts, and a second kernel merges what they leave.
#pragma once

#include "cpu/choose/attention_blocking.h"
#include "cpu/lower/kernel_writer.h"
#include "cpu/lower/register_block.h"

namespace kiln::cpu {

// The attention of one group, and where its kernels go.
struct AttentionJob {
  ir::Builder& builder;
  ir::Rewriter& outer;
  const passes::ScheduledGroup& schedule;
  const passes::Buffers& outputs;
  const Target& target;
  const AttentionBlocking& blocking;
};

void write_attention_in_panels(const AttentionJob& job);
void write_streamed_attention(const AttentionJob& job);

// What the two strategies share.
class AttentionWriter : public KernelWriter {
 public:
  explicit AttentionWriter(const AttentionJob& job);

  void write(const std::string& strategy);

 protected:
  struct Place {
    ir::Val buffer;
    ir::Expr offset;
  };

  // What a row has carried over its keys, in scratch memory.
  struct StoredRow {
    Place highest;
    Place sum;
    Place accumulators;
  };

  // Attends to the task's keys, and calls `finish_row` for each of its rows.
  virtual void attend() = 0;

  // Calls `body` with the first key of each of the task's blocks, and the number of its keys.
  void for_each_key_block(const std::function<void(const ir::Expr&, const ir::Expr&)>& body);

  // Runs `body` unless the mask removes all of these keys from all of these rows.
  void unless_masked(const ir::Expr& row, const ir::Expr& rows, const ir::Expr& key,
                     const ir::Expr& keys, const std::function<void()>& body);

  void finish_row(const ir::Expr& row, const StoredRow& stored);

  // Rows count from the task's first, and those past its last repeat that one.
  void move_to(const ir::Expr& row, const ir::Expr& key, const ir::Expr& column = 0,
               const ir::Expr& step = 0);
  ir::Val compute(const ir::Region& region) { return inline_region(region)[0]; }
  ir::Val query_at(const ir::Expr& row, const ir::Expr& step);
  ir::Val key_at(const ir::Expr& key, const ir::Expr& step);
  ir::Val value_at(const ir::Expr& key, const ir::Expr& column);
  ir::Val score_at(const ir::Expr& row, const ir::Expr& key, ir::Val dot);
  void prefetch(const analysis::BodyPart& part);  // at the current position

  // exp(score - highest), or 0 while both are -inf.
  ir::Val weight(ir::Val score, ir::Val highest);

  // A `lanes` loop, or a plain one where that is not possible.
  ir::Vals in_lanes(const ir::Expr& count, const std::vector<ir::Opcode>& combiners,
                    const ir::Vals& initial, const std::function<ir::Vals(const ir::Expr&)>& body);
  void in_lanes(const ir::Expr& count, const LoopBody& body);

  ir::Val number(double value) { return b.real(type_, value); }

  const analysis::Attention& attention_;
  DType type_;
  ir::Opcode multiply_add_;
  ir::Expr all_rows_;
  const AttentionBlocking& blocking_;

  ir::Expr first_row_;  // of the task
  ir::Expr row_count_;

  // Ops of the score whose values are at hand.
  std::unordered_map<const ir::Op*, ir::Val> given_;

 private:
  struct RowState {
    ir::Val highest;
    ir::Val sum;
    std::function<ir::Val(const ir::Expr& column)> accumulator;
  };

  void write_task() override;
  void mend_row(const ir::Expr& row, const StoredRow& stored);
  void merge_parts();
  void run_epilogue(const ir::Expr& row, const RowState& state);
  ir::Val element(const passes::Stage& stage) override;
  ir::Vals rewrite(const ir::Op& op) override;
  std::vector<ir::Expr> position_of(const ir::Expr& row) const;
  ir::Expr partial_offset(const ir::Expr& task, const ir::Expr& row) const;

  const passes::Stage& stage_of_attention_;
  std::vector<int> row_dimensions_;  // slowest first
  int column_ = -1;
  ir::Shape shared_tile_;
  bool can_vectorize_ = true;
  bool is_in_lanes_ = false;

  ir::Val partials_ =
      nullptr;  // for each task and row: the accumulators, the highest score and the sum
  bool is_merging_ = false;
  const RowState* finished_ = nullptr;
};

}  // namespace kiln::cpu
