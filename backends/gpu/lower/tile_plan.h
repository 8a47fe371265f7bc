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
#include "gpu/lower/multiplier.h"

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

struct TilePlan {
  // Throws if the kernel does something that threads cannot do with their tiles.
  TilePlan(const ir::Op& kernel, const Chip& chip);

  const ir::Op& kernel;
  Blocks blocks;
  std::unordered_map<ir::Val, Layout> layouts;  // of those in registers
  std::unordered_map<const ir::Op*, std::array<SharedOperand, 2>> operands;  // by contract
  std::unordered_map<const ir::Op*, std::vector<const ir::Op*>> pipelines;   // contracts, by loop
  std::unordered_set<ir::Val> written;                                       // buffers
  int shared_size = 0;                                                       // in operands

  // The first tile of that rank that `nest` reads from registers, or null.
  ir::Val held_operand(const ir::Op& nest, int rank) const;

  // For a tile that no `contract` decides.
  Layout plain_layout(const ir::Shape& shape) const;
};

// The longest run that is wholly inside `extent` or outside it, up to `wanted`.
int run_within(const ir::Expr& extent, int wanted);

}  // namespace kiln::gpu
