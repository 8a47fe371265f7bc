// A producer fills the stages of a loop's operands by bulk copies, while the warpgroups multiply.
// Each stage of each `contract` has two signals:
//
//   the producer    awaits "empty", arrives at "full" with the bytes to expect, and copies
//   the others      await "full", multiply, and each subgroup arrives at "empty"
//
// Both sides count the iterations of all their tasks, so the producer runs on into the next task
// during the epilogue of this one.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "gpu/lower/box.h"
#include "gpu/lower/thread_writer.h"

namespace kiln::gpu {

class Producer {
 public:
  // Nothing unless the kernel asks for one, has all its contractions in one pipeline, and streams
  // only boxes.
  static std::optional<Producer> plan(ThreadWriter& writer, const ir::Op& kernel,
                                      const TilePlan& tiles);

  const ir::Op& loop() const { return *loop_; }
  bool leaves_operands() const { return leaves_operands_; }  // to the other threads

  using ForEachTask = std::function<void(const std::function<void()>& body)>;
  void write(ir::Val shared, const ForEachTask& for_each_task);

  // Between the tasks of a persistent workgroup.
  void resume(ir::Val position);
  ir::Expr position_after();

  // For the other threads. `turn` numbers the contractions of the loop.
  ir::Expr stage(const ir::Expr& iteration);
  void await(int turn, const ir::Expr& iteration);
  void release(int turn, const ir::Expr& iteration);
  void release_before(int turn, const ir::Expr& iteration);  // the one before, if there was one

 private:
  struct Stream {
    const SharedOperand* operand;
    Box box;
  };

  Producer(ThreadWriter& writer, const Blocks& blocks, const ir::Op& loop)
      : w_(&writer), blocks_(&blocks), loop_(&loop) {}

  bool find_needs(const ir::Op& kernel);
  ir::Expr position(const ir::Expr& iteration);
  ir::Expr signal(int turn, bool is_full, const ir::Expr& position);
  void fill(int turn, ir::Val shared, const ir::Expr& iteration);
  void arrive_at_empty(int turn, const ir::Expr& position, ir::Val guard);

  ThreadWriter* w_;
  const Blocks* blocks_;
  const ir::Op* loop_;
  std::vector<std::vector<Stream>> turns_;
  bool leaves_operands_ = false;
  ir::Region before_loop_;  // the scalar ops that the boxes need
  ir::Region in_loop_;
  ir::Expr first_position_;  // of the task, modulo two rounds of the stages
};

}  // namespace kiln::gpu
