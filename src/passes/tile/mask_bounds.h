// Range analysis of an attention's score over a block of queries and keys, as code that runs before
// the block does. With `select(j <= i + offset, s, -inf)` it amounts to
//
//   first_j <= last_i + offset
//
// and it finds the like for any mask that is built from indices, comparisons and logic.
#pragma once

#include <functional>
#include <unordered_map>

#include "ir/builder.h"

namespace kiln::passes {

// Both ends are included.
struct LoopRange {
  ir::Expr first;
  ir::Expr last;
  double most_steps = 0;  // bounds `last - first`
};

// An i1 that is false only if `score` is -inf wherever the loops are within `ranges`. `evaluate`
// computes a value of the score's body that depends on none of those loops.
ir::Val may_be_unmasked(ir::Builder& b, const ir::Region& score,
                        const std::unordered_map<ir::Val, LoopRange>& ranges,
                        const std::function<ir::Val(ir::Val)>& evaluate);

}  // namespace kiln::passes
