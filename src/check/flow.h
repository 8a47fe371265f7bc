// Checks a function that is compiled in parts.
#pragma once

#include "check/stages.h"

namespace kiln::checking {

// Runs the flow, compares that with the interpreter's run of the whole, and checks each part on
// what it was passed. Without `arguments`, it does so on several random ones.
CheckReport check_flow(const Compiler& compiler, const ir::Function& function,
                       std::optional<std::vector<interp::Array>> arguments,
                       const CheckOptions& options);

}  // namespace kiln::checking
