// Blocks of an operand in shared memory, and how they get there.
#pragma once

#include "gpu/blocks.h"
#include "gpu/lower/thread_writer.h"

namespace kiln::gpu {

// Line number `k` of those that thread `number` has along one side of the grid.
inline ir::Expr grid_line(const ir::Expr& number, const ir::Expr& k, int run) {
  return (floordiv(k, run) * Blocks::kGridSide + number) * run + mod(k, run);
}

struct Tile : TileShape {
  ir::Val buffer = nullptr;
  ir::Expr start;

  // Of a swizzled tile, where the element would be without the swizzle.
  ir::Expr offset(const ir::Expr& line, const ir::Expr& step) const;

  // Of the run that starts there.
  ir::Expr place(ir::Builder& b, const ir::Expr& line, const ir::Expr& step) const;
};

// An operand, as a computation at any line and step.
struct Source {
  int width = 1;  // of the runs in which it is read
  ir::Expr lines;
  ir::Expr steps;
  ir::Val exists = nullptr;
  std::function<ir::Val(const ir::Expr& line, const ir::Expr& step)> element;
  bool pads_with_minus_zero = false;
};

// Fills tiles while the threads multiply others. What lies outside an operand becomes zero.
class TileFiller {
 public:
  explicit TileFiller(ThreadWriter& writer) : w_(writer) {}

  // No thread may still need what `tile` holds. An operand that is simply read is copied
  // asynchronously where the chip can. Otherwise its values wait in registers.
  void start(const Tile& tile, const Source& source);

  // Stores what waits. The tiles are ready after this and a barrier that completes the copies.
  void finish();

 private:
  struct Waiting {
    ir::Val buffer;
    ir::Expr offset;
    ir::Val guard;
    ir::Val value;
  };

  void start_run(const Tile& tile, const Source& source, const ThreadWriter::Spot& spot,
                 std::vector<Waiting>& waiting);
  void store(const std::vector<Waiting>& waiting);

  ThreadWriter& w_;
  std::vector<Waiting> waiting_;
};

}  // namespace kiln::gpu
