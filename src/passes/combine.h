// One step of a reduction, as scalar ops.
#pragma once

#include "ir/builder.h"
#include "ir/combiner.h"

namespace kiln::passes {

// The next `total`: one value or, for an arg-combiner, the best value and its position.
inline ir::Vals combine(ir::Builder& b, ir::Opcode combiner, std::span<const ir::Val> total,
                        ir::Val element, ir::Val position = nullptr) {
  if (ir::is_arg_combiner(combiner)) {
    const ir::Val wins = b.scalar(combiner, {element, total[0]});
    return {b.select(wins, element, total[0]), b.select(wins, position, total[1])};
  }
  if (combiner == ir::Opcode::fma && element->is(ir::Opcode::mul)) {
    return {b.scalar(combiner, {element->def->operands[0], element->def->operands[1], total[0]})};
  }
  return {b.scalar(ir::merging(combiner), {total[0], element})};
}

}  // namespace kiln::passes
