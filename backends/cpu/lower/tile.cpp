// The CPU's way from groups to kernels. `lower` turns a group of plain nests into loops over
// buffers, one tile of the shared dimensions per task.
//
//   group into %y { %max = reduce maximum (i < M; j < N) ...   %z = generic (i < M, j < N) ... }
// becomes
//   kernel (i < M) {
//     %max = alloc f32[1]
//     store %max[0], lanes maximum (j < N) { load %x[N * i + j] }
//     lanes (j < N) { store %y[N * i + j], load %x[N * i + j] - load %max[0] }
//   }
//
// A result that stays in the group takes one tile of scratch memory, or none if it is used only in
// the loop that computes it. Reads that cannot be proved to be in range get a guard. In a kernel on
// tiles, each `contract` becomes register blocks.

#include "cpu/choose/attention_blocking.h"
#include "cpu/choose/blocking.h"
#include "cpu/choose/nests.h"
#include "cpu/lower/chain_writer.h"
#include "cpu/lower/kernel_writer.h"
#include "cpu/lower/tile_kernel.h"
#include "passes/tile/attributes.h"

namespace kiln::cpu {

using namespace passes;

namespace {

constexpr Backend kCpu{
    .choose_tilings =
        [](const GroupToLower& group) {
          return (group.schedule.attention ? choose_attention_tilings
                                           : choose_contraction_tilings)(group);
        },
    .lower_nests =
        [](const GroupToLower& group) {
          choose_nests(group);
          if (group.is_written) KernelWriter(group).write(group.applies);
        },
    .lower_tiles =
        [](ir::Builder& b, ir::Rewriter& outer, const ir::Op& kernel, const Options& options) {
          // Only an `AttentionBlocking` has this.
          (has_attribute(kernel, "block_q") ? lower_row_tiles : lower_contraction)(b, outer, kernel,
                                                                                   options.target);
        },
    .lower_chain = lower_chain};

}  // namespace

ir::Function choose_schedule(const ir::Function& function, const Options& options) {
  return choose_schedules(function, options, kCpu);
}

ir::Function tile(const ir::Function& function, const Options& options) {
  return tile_groups(function, options, kCpu);
}

ir::Function lower(const ir::Function& function, const Options& options) {
  return lower_tiles(function, options, kCpu);
}

}  // namespace kiln::cpu
