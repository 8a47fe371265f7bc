// Between the public `Schedule` and the `choose-schedule` pass.
#pragma once

#include "kiln/compile.h"
#include "passes/passes.h"

namespace kiln::driver {

// Points into `schedule`. Throws if that names a function which the program lacks.
passes::Steering steering_for(const Program& program, const Schedule& schedule);

using Annotate = std::function<void(const ir::Op& group, ir::PrintedSchedule&)>;

// Runs the passes, and returns every choice made for the program's own functions, with what the
// schedule in `options` says of those that were not compiled. `annotate` may edit each entry.
Schedule steered_schedule(const Program& program, const CompileOptions& options,
                          passes::Steering steering, const Annotate& annotate = {});

}  // namespace kiln::driver
