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
  bool is_plain = false;                           // just that read, with no guard
};

// `loop` counts the operand's rows or columns, and is -1 if there is only one.
inline Operand describe_operand(const analysis::AccessPattern& pattern, ir::Val value, int loop) {
  const analysis::BodyPart part(pattern.nest().body(), value);
  const auto found =
      std::ranges::find(pattern.reads(), part.largest_read(), &analysis::Access::read);
  const analysis::Access* read = found == pattern.reads().end() ? nullptr : &*found;
  return {.value = value,
          .runs_along_k = loop < 0 || pattern.is_flattened(loop) ||
                          (read && !part.runs_along(pattern.nest().loops[loop])),
          .largest_read = read,
          .is_plain =
              read && value->is(ir::Opcode::read) && read->unproven.empty() && !read->is_gather()};
}

}  // namespace kiln::cpu
