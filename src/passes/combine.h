// One step of a reduction, as scalar ops.
#pragma once

#include "ir/builder.h"
#include "ir/combiner.h"

namespace kiln::passes {

// The next `accumulator`: one value or, for an arg-combiner, the best value and its position.
inline ir::Vals combine(ir::Builder& b, ir::Opcode combiner, std::span<const ir::Val> accumulator,
                        ir::Val element, ir::Val position = nullptr) {
  if (ir::is_arg_combiner(combiner)) {
    const ir::Val wins = b.scalar(combiner, {element, accumulator[0]});
    return {b.select(wins, element, accumulator[0]), b.select(wins, position, accumulator[1])};
  }
  if (combiner == ir::Opcode::fma && element->is(ir::Opcode::mul)) {
    return {
        b.scalar(combiner, {element->def->operands[0], element->def->operands[1], accumulator[0]})};
  }
  return {b.scalar(ir::merging(combiner), {accumulator[0], element})};
}

}  // namespace kiln::passes
