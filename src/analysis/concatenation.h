// Recognises concatenations, and those whose parts are better written in place than copied.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "analysis/target.h"
#include "ir/ir.h"

namespace kiln::analysis {

struct Concatenation {
  struct Part {
    const ir::Op* read;
    ir::Expr start;

    ir::Val tensor() const { return read->operands[0]; }
  };

  int axis = 0;
  std::vector<Part> parts = {};  // in order
};

// If `op` is a generic that only lays whole tensors end to end.
std::optional<Concatenation> as_concatenation(const ir::Op& op);

// If it is also for a CPU and large, its parts lie in long runs, and most of it is parts that a
// kernel stores anyway: by default, all that a loop nest computes.
std::optional<Concatenation> as_concatenation_in_place(
    const ir::Op& op, const Target& target, const std::function<bool(ir::Val)>& is_stored = {});

}  // namespace kiln::analysis
