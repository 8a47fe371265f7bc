// The CPU's schedule for a group of plain loop nests: its tile, and the loops inside each nest.
#pragma once

#include "passes/tile/choices.h"
#include "passes/tile/scheduled_group.h"

namespace kiln::cpu {

void choose_nests(passes::ScheduledGroup& schedule, const Target& target, passes::Choices& choices);

}  // namespace kiln::cpu
