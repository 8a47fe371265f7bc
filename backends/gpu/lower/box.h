// A lazy tile as a box in a strided view of a buffer, which a `bulk_copy` can fetch.
//
//   generic (i < min(128, M - 128*%r), k < 64) { load %a[4096*M*%h + 4096*(128*%r + i) + 64*%s + k]
//   }
//
// is the box of 64 by 128 by 1 at (64*%s, 128*%r, %h) in the view of 4096 by M by the batch.
#pragma once

#include <optional>
#include <vector>

#include "gpu/lower/tile_plan.h"

namespace kiln::gpu {

struct Box {
  struct Axis {
    ir::Expr coordinate;
    ir::Expr size;  // this and the stride depend only on symbols
    ir::Expr stride;
  };

  ir::Val buffer;
  ir::Expr offset;         // of the view
  std::vector<Axis> axes;  // along the columns of the tile, its rows, and then any others
};

// Nothing unless the operand is a plain, aligned load, and the view ends wherever the tile does.
std::optional<Box> box_of(const SharedOperand& operand);

}  // namespace kiln::gpu
