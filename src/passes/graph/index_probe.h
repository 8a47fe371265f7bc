// Finds the largest value that one subscript takes at the points where its access counts.
#pragma once

#include <functional>

#include "ir/builder.h"
#include "ir/indexing.h"

namespace kiln::passes {

struct IndexProbe {
  const ir::Op& nest;
  const ir::Indexing& indexing;
  const ir::Op& access;
  ir::Expr subscript;
  std::function<ir::Val(ir::Val)> encode;  // gives the unsigned number that stands for a subscript
};

// Adds a reduction of rank 0, which gives 0 if the access counts nowhere. It computes only the
// subscript and the conditions under which the element is used, and runs only the loops that those
// depend on.
ir::Val largest_index(ir::Builder& builder, const IndexProbe& probe);

}  // namespace kiln::passes
