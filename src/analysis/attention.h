// Sorts the loops and the body of an attention op into the parts that a flash kernel treats
// differently, from what each depends on. Loops are named by their position in the op.
#pragma once

#include "analysis/body_part.h"

namespace kiln::analysis {

struct Attention {
  explicit Attention(const ir::Op& op);

  const ir::Op* op;
  BodyPart score;
  BodyPart value;

  // The `lanes` loop in the score that sums `query * key`. Null if there is none.
  const ir::Op* dot = nullptr;
  BodyPart query;
  BodyPart key;

  // For each parallel loop, how many consecutive steps share their keys and values: all of them
  // for the queries, a group for grouped heads, and 1 for a batch.
  ir::Shape rows;

  int column = -1;  // a loop that no score depends on, or -1

  ir::Val key_loop() const { return op->loops.back(); }
  ir::Expr keys() const { return max(key_loop()->end, 0); }
  ir::Expr head_size() const { return dot ? max(dot->loops[0]->end, 0) : 0; }
  ir::Expr columns() const { return column < 0 ? 1 : op->loops[column]->end; }
};

}  // namespace kiln::analysis
