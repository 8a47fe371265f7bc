// Turns each group into kernels for a GPU, written as the code of one thread.
//
//   group { %s = reduce add (i < M; j < 128) from %zero { %x[i, j] } }
// becomes
//   kernel (task < (M + 7) / 8, thread < 256) {
//     %v = load<4> %x[128*(8*task + thread / 32) + 4*(thread % 32)] if the row exists
//     %t = the sum of the lanes of %v, joined with exchange<1>(%t) ... exchange<16>(%t)
//     store %s[8*task + thread / 32] = %zero + %t if the row exists and thread % 32 is 0
//   }
//
// Where a dynamic size decides how wide the accesses can be or how a row is best shared, there is a
// kernel for each case, and a call gives tasks to one of them.
//
// `choose-schedule` takes the same way through each group, but writes only its choices.
#include <algorithm>

#include "gpu/writers.h"
#include "passes/tile/groups.h"

namespace kiln::gpu {
namespace {

void lower_for_gpu(const passes::GroupToLower& group) {
  if (!group.options.target.chip)
    throw Error(Error::Kind::argument, "the pass 'distribute' needs a GPU as its target");
  const passes::ScheduledGroup& schedule = group.schedule;
  const Job job{group.builder, group.outer,   schedule,        group.options,
                group.outputs, group.choices, group.is_written};
  const auto is_pointwise = [&](const passes::Stage& stage) {
    return stage.is_elementwise() && std::ssize(stage.loops) == schedule.shared_count();
  };
  if (schedule.attention) return write_attention(job);
  if (schedule.contraction) {
    group.schedule.form_epilogue(/*has_lanes_along_rows=*/false);
    return write_contraction(job);
  }
  if (std::ranges::all_of(schedule.stages, is_pointwise)) return write_points(job);
  write_teams(job);
}

}  // namespace

ir::Function choose_schedule(const ir::Function& function, const passes::Options& options) {
  return passes::choose_schedules(function, options, lower_for_gpu);
}

ir::Function distribute(const ir::Function& function, const passes::Options& options) {
  return passes::write_groups(function, options, lower_for_gpu);
}

}  // namespace kiln::gpu
