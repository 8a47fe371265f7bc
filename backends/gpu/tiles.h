// Blocks of an operand in shared memory, and how they get there.
#pragma once

#include "gpu/thread_writer.h"

namespace kiln::gpu {

// The shape of a block: a line is a row of the first operand or a column of the second, and a step
// goes along the sum. A block keeps the orientation that its operand has in memory.
struct TileShape {
  DType type = f32;
  int lines = 0;
  int steps = 0;
  bool is_along_steps = true;
  int padding = 0;  // elements; it puts the starts of successive rows in different banks

  int rows() const { return is_along_steps ? lines : steps; }
  int columns() const { return is_along_steps ? steps : lines; }
  int size() const { return rows() * (columns() + padding); }
  int bytes() const { return size() * size_of(type); }
};

struct Tile : TileShape {
  ir::Val buffer = nullptr;
  ir::Expr start;

  ir::Expr offset(const ir::Expr& line, const ir::Expr& step) const {
    return start + (is_along_steps ? line * (columns() + padding) + step
                                   : step * (columns() + padding) + line);
  }
};

// An operand, as a computation at any line and step.
struct Source {
  const ir::Region* region = nullptr;
  int width = 1;  // of the runs in which it is read

  // Sets the writer's `reads`, and returns what enters the lanes of a run that starts there. A
  // width is 1 unless the run goes that way.
  using Enter = std::function<void()>;
  std::function<Enter(const ir::Expr& line, int line_width, const ir::Expr& step, int step_width)>
      move_to;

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
