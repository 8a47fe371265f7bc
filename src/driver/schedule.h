// Between the public `Schedule` and the `choose-schedule` pass.
#pragma once

#include "kiln/compile.h"
#include "passes/passes.h"

namespace kiln::driver {

// Points into `schedule`. Throws if that names a function which the program lacks.
passes::Steering steering_for(const Program& program, const Schedule& schedule);

// Runs the passes, and tells `steering.observe` of each schedule in the program's own functions.
void observe_schedules(const Program& program, const CompileOptions& options,
                       passes::Steering steering);

// `entries`, and what the schedule in `options` says of the functions that were not compiled.
Schedule assemble_schedule(std::vector<ir::PrintedSchedule> entries, const CompileOptions& options);

}  // namespace kiln::driver
