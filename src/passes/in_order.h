// A `lanes` op as an ordinary loop, for where there are no vectors.
#pragma once

#include "ir/rewriter.h"
#include "passes/combine.h"

namespace kiln::passes {

// Builds a loop that combines the iterations of `lanes` one after the other, and returns its
// totals.
inline ir::Vals rewrite_in_order(ir::Rewriter& rewriter, ir::Builder& b, const ir::Op& lanes) {
  const ir::Val loop = lanes.loops[0];
  const auto step = [&](ir::Val index, std::span<const ir::Val> totals) {
    rewriter.bind(loop, index);
    ir::Vals next = rewriter.inline_region(lanes.body());
    for (std::size_t k = 0; k < next.size(); ++k)
      next[k] = combine(b, lanes.combiners[k], totals.subspan(k), next[k])[0];
    return next;
  };
  return b.for_loop(rewriter.map(loop->begin), rewriter.map(loop->end), 1,
                    rewriter.map(lanes.operands), step);
}

}  // namespace kiln::passes
