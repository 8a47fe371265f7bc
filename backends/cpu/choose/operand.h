// How one operand of a contraction lies in memory.
#pragma once

#include <algorithm>

#include "analysis/access.h"
#include "analysis/body_part.h"

namespace kiln::cpu {

struct Operand {
  ir::Val value = nullptr;
  bool runs_along_k = false;
  const analysis::Access* largest_read = nullptr;  // it moves the most memory
  bool is_gather = false;                          // data decides its addresses within one matrix
  bool is_plain = false;                           // just that read, with no guard
};

// `loop` counts the operand's rows or columns, and is -1 if there is only one.
inline Operand describe_operand(const analysis::AccessPattern& pattern, ir::Val value, int loop) {
  const analysis::BodyPart part(pattern.nest().body(), value);
  const auto found =
      std::ranges::find(pattern.reads(), part.largest_read(), &analysis::Access::read);
  const analysis::Access* read = found == pattern.reads().end() ? nullptr : &*found;
  // Where neither way is contiguous, the shorter step is the better.
  const auto is_nearer_along_loop = [&] {
    const auto own = pattern.stride(*read, loop);
    const auto next = pattern.stride(*read, static_cast<int>(pattern.nest().loops.size()) - 1);
    return own && next && own->as_constant() > 0 && own->as_constant() < next->as_constant();
  };
  bool is_gather =
      read && loop >= 0 &&
      (pattern.is_flattened(loop) ? read->is_gather() : pattern.looks_up_along(*read, loop));
  for (int step = pattern.nest().rank; read && step < std::ssize(pattern.nest().loops); ++step)
    is_gather |= pattern.looks_up_along(*read, step);
  return {.value = value,
          .runs_along_k =
              loop < 0 || pattern.is_flattened(loop) ||
              (read && !part.runs_along(pattern.nest().loops[loop]) && !is_nearer_along_loop()),
          .largest_read = read,
          .is_gather = is_gather,
          .is_plain = read && value->is(ir::Opcode::read) && read->unproven.empty() && !is_gather};
}

}  // namespace kiln::cpu
