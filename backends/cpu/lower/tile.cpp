// Turns each group into a kernel: loops over buffers, one tile of the shared dimensions per task.
//
//   group { %max = reduce maximum (i < M; j < N) ...   %y = generic (i < M, j < N) ... }
// becomes
//   %y = alloc f32[M, N]
//   kernel (i < M) {
//     %max = alloc f32[1]
//     store %max[0], lanes maximum (j < N) { load %x[N * i + j] }
//     lanes (j < N) { store %y[N * i + j], load %x[N * i + j] - load %max[0] }
//   }
//
// A result that stays in the group takes one tile of scratch memory, or none if it is used only in
// the loop that computes it. Reads that cannot be proved to be in range get a guard. A contraction
// becomes register blocks, in one kernel for few rows and another for many if the call decides. So
// does an attention, whose blocks run in the loop of an online softmax.
//
// `choose-schedule` takes the same way through each group, but writes only its choices.
#include "cpu/choose/nests.h"
#include "cpu/choose/rows.h"
#include "cpu/lower/attention_writer.h"
#include "cpu/lower/contraction_writer.h"
#include "passes/tile/groups.h"

namespace kiln::cpu {

using namespace passes;

namespace {

void lower_for_cpu(const GroupToLower& group) {
  const auto& [b, outer, schedule, choices, options, outputs, is_written] = group;
  const Target& target = options.target;
  if (schedule.attention) {
    for (const AttentionBlocking& blocking :
         choose_attention_blockings(schedule, target, choices)) {
      if (is_written)
        (blocking.is_streamed ? write_streamed_attention : write_attention_in_panels)(
            {b, outer, schedule, outputs, target, blocking});
    }
  } else if (schedule.contraction) {
    choose_rows_and_columns(schedule, target, choices);
    for (const Blocking& blocking : choose_blockings(schedule, outputs, options, choices)) {
      if (is_written) ContractionWriter(b, outer, schedule, outputs, target, blocking).write();
    }
  } else {
    choose_nests(schedule, target, choices);
    if (is_written)
      KernelWriter(b, outer, schedule, outputs, target)
          .write(schedule.tile, 1, schedule.describe());
  }
}

}  // namespace

ir::Function choose_schedule(const ir::Function& function, const Options& options) {
  return choose_schedules(function, options, lower_for_cpu);
}

ir::Function tile(const ir::Function& function, const Options& options) {
  return write_groups(function, options, lower_for_cpu);
}

}  // namespace kiln::cpu
