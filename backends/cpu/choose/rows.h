// Which loops of a contraction are the rows of its register blocks on a CPU, and which the columns.
#pragma once

#include "passes/tile/scheduled_group.h"

namespace kiln::cpu {

void choose_rows_and_columns(passes::ScheduledGroup& schedule, const Target& target,
                             passes::Choices& choices);

}  // namespace kiln::cpu
