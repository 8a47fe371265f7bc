// Whether a kernel's results should bypass the caches. Both give a positive number if so.
#pragma once

#include "analysis/target.h"
#include "cpu/choose/constants.h"
#include "passes/tile/workload.h"

namespace kiln::cpu {

inline ir::Expr flushes_caches(const passes::ScheduledGroup& schedule, const Target& target) {
  const passes::Workload work = estimate_workload(schedule, target);
  const ir::Expr& tiles = schedule.around.tiles;
  return min(ir::without_loops(work.bytes) * tiles - target.streaming_bytes + 1,
             ir::without_loops(work.bytes_written) * tiles - target.streaming_bytes / 4);
}

// For rows of `whole` elements of `size` bytes, which are stored `run` at a time. A cache line that
// gets both streaming and ordinary stores is flushed half written. So a short run streams only if
// it starts on a line and has no edge, whose stores are ordinary.
inline ir::Expr streams_runs(const ir::Expr& flushes, const ir::Expr& whole, const ir::Expr& run,
                             int size, const Target& target) {
  if ((mod(whole * size, kLineBytes) == 0 && mod(whole, target.lanes()) == 0) ||
      range(run * size).low >= kLongRunBytes)
    return flushes;
  return min(flushes, run * size - kLongRunBytes + 1);
}

// For an epilogue whose lanes go along a shared dimension, `run` at a time; or along none, if -1.
inline ir::Expr epilogue_streams(const passes::ScheduledGroup& schedule, int dimension,
                                 const ir::Expr& run, const Target& target) {
  if (dimension < 0) return 0;
  int size = size_of(f64);
  for (const ir::Val result : schedule.group.body().yields)
    size = std::min(size, size_of(result->element()));
  const ir::Expr& whole = schedule.shape[dimension];
  return streams_runs(flushes_caches(schedule, target), whole, min(run, whole), size, target);
}

}  // namespace kiln::cpu
