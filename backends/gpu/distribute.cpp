// A GPU's passes from groups to kernels. `tile` cuts contractions and attention into blocks, and
// `distribute` writes those, and the groups that are left, as the code of one thread.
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

#include "gpu/choose/tilings.h"
#include "gpu/lower/writers.h"
#include "passes/tile/groups.h"

namespace kiln::gpu {
namespace {

Job job_for(const passes::GroupToLower& group) {
  return {group.builder, group.outer,      group.schedule, group.options, group.outputs,
          group.choices, group.is_written, /*variant=*/{}, group.applies};
}

std::vector<passes::Tiling> choose_tilings(const passes::GroupToLower& group) {
  if (group.schedule.attention) return attention_tilings(job_for(group));
  group.schedule.form_epilogue(/*has_lanes_along_rows=*/false);
  return contraction_tilings(job_for(group));
}

void lower_nests(const passes::GroupToLower& group) {
  const auto is_pointwise = [&](const passes::Stage& stage) {
    return stage.is_elementwise() && std::ssize(stage.loops) == group.schedule.shared_count();
  };
  const bool has_points = std::ranges::all_of(group.schedule.stages, is_pointwise);
  (has_points ? write_points : write_teams)(job_for(group));
}

passes::Backend backend_for(const passes::Options& options) {
  if (!options.target.chip)
    throw Error(Error::Kind::argument, "this pass needs a GPU as its target");
  return {choose_tilings, lower_nests, write_tile_kernel};
}

}  // namespace

ir::Function choose_schedule(const ir::Function& function, const passes::Options& options) {
  return passes::choose_schedules(function, options, backend_for(options));
}

ir::Function tile(const ir::Function& function, const passes::Options& options) {
  return passes::tile_groups(function, options, backend_for(options));
}

ir::Function distribute(const ir::Function& function, const passes::Options& options) {
  return passes::lower_tiles(function, options, backend_for(options));
}

}  // namespace kiln::gpu
