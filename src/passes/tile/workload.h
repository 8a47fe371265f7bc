// How much one kernel does, as functions of the sizes. The runtime chooses the number of threads
// from it, and `kiln bench` compares it with the machine's limits.
#pragma once

#include "passes/tile/scheduled_group.h"

namespace kiln::passes {

struct Workload {
  ir::Expr instructions;
  ir::Expr bytes;  // each element that is read counts once, and so does each that is written
  ir::Expr bytes_written;
  ir::Expr flops;
};

Workload estimate_workload(const ScheduledGroup& schedule, const Target& target);

}  // namespace kiln::passes
