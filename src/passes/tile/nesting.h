// Which results of a function's groups lie inside another. The parts of a concatenation are written
// straight into it, and one whose parts lie end to end already is just a piece of memory.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "analysis/target.h"
#include "ir/ir.h"

namespace kiln::passes {

struct Nesting {
  struct Place {
    ir::Val whole;  // which lies inside no other
    ir::Shape origin;
  };

  std::unordered_map<ir::Val, Place> places;
  std::unordered_set<const ir::Op*> idle;  // groups that are left with nothing to copy
};

Nesting find_nesting(const ir::Function& function, const Target& target);

}  // namespace kiln::passes
