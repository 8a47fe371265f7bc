// Takes functions down to one target: through the passes, and on to launch plans and code.
#pragma once

#include <map>
#include <vector>

#include "driver/constants.h"
#include "driver/outline.h"
#include "driver/targets.h"
#include "kiln/compile.h"
#include "passes/passes.h"

namespace kiln::driver {

// The functions as the target takes them, then the parts of those that have a flow, and then the
// routines that `bind` runs.
struct Lowered {
  std::vector<ir::Function> functions;
  runtime::BindPlan bind_plan;
  std::map<std::size_t, runtime::Plan>
      flows;  // by the position of a function, which stays as it was
};

// `toolchain` is null for the interpreter.
Lowered lower(std::vector<ir::Function> functions, const CompileOptions& options,
              const passes::Steering& steering, const Toolchain* toolchain, Constants& constants);

// These two take what the last pass leaves.
runtime::Variant make_variant(std::vector<ir::Function> functions, const Toolchain& toolchain,
                              Constants& constants);
Module load_lowered(std::vector<ir::Function> functions, const Toolchain& toolchain);

}  // namespace kiln::driver
