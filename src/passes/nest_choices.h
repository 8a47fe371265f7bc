// The CPU's schedule for a group of plain loop nests: its tile, and the loops inside each nest.
#pragma once

#include "passes/choices.h"
#include "passes/scheduled_group.h"

namespace kiln::passes {

void choose_nests(ScheduledGroup& schedule, const Target& target, Choices& choices);

}  // namespace kiln::passes
