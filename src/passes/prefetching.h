// The part of a schedule that says what each nest asks the memory for ahead of time.
#pragma once

#include "passes/schedule.h"

namespace kiln::passes {

void choose_prefetching(Schedule& schedule);

}  // namespace kiln::passes
