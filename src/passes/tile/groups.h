// The way from groups to kernels, which every back end takes.
#pragma once

#include <vector>

#include "ir/rewriter.h"
#include "passes/passes.h"
#include "passes/tile/choices.h"
#include "passes/tile/scheduled_group.h"
#include "passes/tile/tiling.h"

namespace kiln::passes {

struct GroupToLower {
  ir::Builder& builder;
  ir::Rewriter& outer;  // knows the buffers of the tensors that the group reads
  ScheduledGroup& schedule;
  Choices& choices;
  const Options& options;
  Buffers outputs;
  bool is_written;       // false while schedules are only being chosen
  ir::Expr applies = 1;  // 0 in the calls in which it must not run
};

struct ChainToLower {
  ir::Builder& builder;
  ir::Rewriter& outer;
  const ir::Op& chain;
  const ir::Prover& prover;
  Choices& choices;
  const Options& options;
  const ir::Vals& buffers;
  bool is_written;
  std::vector<std::string>& outline;  // gets that of each group
};

struct Backend {
  // For a contraction or an attention. In any call, exactly one of them applies.
  std::vector<Tiling> (*choose_tilings)(const GroupToLower&);

  // For any other group: makes its choices and then, if it `is_written`, adds its kernels.
  void (*lower_nests)(const GroupToLower&);

  // Adds the kernel that does what one on tiles does. `outer` knows the buffers.
  void (*lower_tiles)(ir::Builder&, ir::Rewriter& outer, const ir::Op& kernel, const Options&);

  // As `lower_nests`, for a back end that makes chains.
  void (*lower_chain)(const ChainToLower&, const Backend&) = nullptr;
};

// Gives each group a whole schedule: what `options.steering` says, and else what `backend` prefers.
ir::Function choose_schedules(const ir::Function& function, const Options& options,
                              const Backend& backend);

// Gives the results of each group their buffers, and writes contractions and attention as kernels
// on tiles.
ir::Function tile_groups(const ir::Function& function, const Options& options,
                         const Backend& backend);

// Turns those, and the groups that are left, into the back end's kernels.
ir::Function lower_tiles(const ir::Function& function, const Options& options,
                         const Backend& backend);

}  // namespace kiln::passes
