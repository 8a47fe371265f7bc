// Making a failing case small.
#pragma once

#include "check/resize.h"
#include "check/stages.h"

namespace kiln::checking {

struct Case {
  Sized program;
  std::vector<Array> arguments;
};

// The smallest case that a bounded search finds to fail first at the same stage.
Case shrink(Compiler compiler, Case failing, std::size_t stage);

}  // namespace kiln::checking
