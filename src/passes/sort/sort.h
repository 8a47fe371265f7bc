// The two ways in which a `sort` is compiled.
#pragma once

#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {

// For a CPU: turns a function that is one sort into a kernel on scalars.
ir::Function lower_sort(const ir::Function& function, const Options& options);

// For a GPU: turns each sort into generics.
ir::Function sort_by_merging(const ir::Function& function);

// The comparison of `sort`, on each operand's element at two positions.
inline ir::Val goes_before(ir::Builder& b, const ir::Op& sort, ir::Vals first,
                           const ir::Vals& second) {
  first.insert(first.end(), second.begin(), second.end());
  ir::Rewriter rewriter(b);
  rewriter.bind(sort.body().args, first);
  return rewriter.inline_region(sort.body())[0];
}

}  // namespace kiln::passes
