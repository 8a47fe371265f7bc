// Where the tiles of a kernel live. One that is in registers is spread over the threads as the
// accumulators of a `Multiplier` are: at rank 1 a thread has a value for each of its rows, and at
// rank 0 all have the value. Any other is lazy: it is computed where it is read. The operands of a
// `contract` pass through shared memory.
#pragma once

#include <array>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "gpu/blocks.h"
#include "ir/ir.h"

namespace kiln::gpu {

struct SharedOperand {
  ir::Val tile = nullptr;
  TileShape shape = {};  // with no lines if it goes straight from its registers
  int start = 0;
  int width = 1;
  bool is_transposed = false;  // whether its first subscript is the step
  bool is_streamed = false;    // whether a pipeline fills it ahead, over all the stages
  bool pads_with_minus_zero = false;
};

class TilePlan {
 public:
  TilePlan(const ir::Op& kernel, const Chip& chip);

  Blocks blocks;
  std::unordered_set<ir::Val> held;                                          // in registers
  std::unordered_map<const ir::Op*, std::array<SharedOperand, 2>> operands;  // by contract
  std::unordered_map<const ir::Op*, std::vector<const ir::Op*>> pipelines;   // contracts, by loop
  int shared_size = 0;                                                       // in operands

  // Of the block that holds a tile of this shape in registers. Throws if none can.
  int padded_columns(const ir::Shape& shape, const ir::Op& op) const;

 private:
  void find_pipeline(const ir::Op& loop);
  void place_operands(const ir::Op& contract, const ir::Op& owner);

  const Chip& chip_;
};

// A kernel that was edited by hand may ask for more than threads can do with their tiles.
void expect(bool holds, const ir::Op& op, std::string_view rule);

// The longest run that is wholly inside `extent` or outside it, up to `wanted`.
int run_within(const ir::Expr& extent, int wanted);

}  // namespace kiln::gpu
