// From a function to the plain data that the runtime follows.
#pragma once

#include "driver/constants.h"
#include "ir/ir.h"
#include "runtime/plan.h"

namespace kiln::driver {

// The signature, the checks of a call and the shapes of its results, with no steps. For a function
// of either level.
runtime::Plan plan_signature(const ir::Function& function);

// All of that, and the constants, slots and steps of a function that every pass has run on.
runtime::Plan plan_launches(const ir::Function& function, Constants& constants);
runtime::Plan plan_launches(const ir::Function& function);

}  // namespace kiln::driver
