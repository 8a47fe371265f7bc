// The kinds of kernel. Each file opens with how it lays its work over the threads.
#pragma once

#include "gpu/thread_writer.h"

namespace kiln::gpu {

// For stages that have no loops of their own.
void write_points(const Job& job);

// The same, where an earlier kernel has done the first stage's work in parts. `merge` gives that
// stage's value for each lane of a run, which is at most `widest`.
using Merge = std::function<ir::Vals(ThreadWriter&, int width, const Position&)>;
void write_merging_points(const Job& job, const ir::Expr& part_bytes, int widest,
                          const Merge& merge);

void write_teams(const Job& job);
void write_contraction(const Job& job);
void write_attention(const Job& job);

// The results and the reads of stages that have no loops of their own, along one dimension.
Touches touches_of_all(const Job& job, int dimension);

}  // namespace kiln::gpu
