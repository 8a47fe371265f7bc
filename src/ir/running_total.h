// Recognises a scan that is a running sum, product or extreme, so that its steps may be regrouped.
#pragma once

#include <optional>

#include "ir/ir.h"

namespace kiln::ir {

// Each step is `combiner(total, term)`, except that the first may do otherwise.
struct RunningTotal {
  Opcode combiner;
  Val term;
  Val is_first = nullptr;  // null if the first step is like the others
  Val first = nullptr;     // the total after it; null if it keeps the initial value
};

// Nothing for small floats, which round at every step.
std::optional<RunningTotal> as_running_total(const Op& scan);

}  // namespace kiln::ir
