// The tile of a group of loop nests: what one task takes of the dimensions that they share.
#pragma once

#include "passes/tile/scheduled_group.h"

namespace kiln::cpu {

// The choices `tile` and `fastest`.
void choose_tile(passes::ScheduledGroup& schedule, const Target& target, passes::Choices& choices);

}  // namespace kiln::cpu
