// Which ops can write over a tensor, and what has to run before they do.
#pragma once

#include <unordered_map>
#include <vector>

#include "ir/ir.h"

namespace kiln::analysis {

// The scatter that gives `tensor`, in a group or not; null if another op does.
const ir::Op* scatter_behind(ir::Val tensor);

// The tensor that the scatters behind `tensor` start from.
ir::Val first_version(ir::Val tensor);

// For each op of the function's body, the tensors whose memory it would best take: the operand of
// a scatter, unless that is read-only, and a parameter whose alias starts there.
using Overwrites = std::unordered_map<const ir::Op*, ir::Vals>;
Overwrites find_overwrites(const ir::Function& function);

// The same ops, in an order where a tensor is read before it is overwritten wherever that can be.
ir::Function with_readers_first(const ir::Function& function);

// The same scatter, but its parallel loops are all those along which no two points share a place.
// Points that do share one differ only in the other loops, so they keep their order.
ir::Op with_independent_loops_first(const ir::Op& scatter);

}  // namespace kiln::analysis
