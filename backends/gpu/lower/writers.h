// The kinds of kernel. Each file opens with how it lays its work over the threads.
#pragma once

#include "gpu/choose/job.h"

namespace kiln::gpu {

// For stages that have no loops of their own.
void write_points(const Job& job);

void write_teams(const Job& job);

void write_tile_kernel(ir::Builder& builder, ir::Rewriter& outer, const ir::Op& kernel,
                       const passes::Options& options);

}  // namespace kiln::gpu
