// What every back end shares on the way from groups to kernels.
#pragma once

#include "ir/rewriter.h"
#include "passes/passes.h"
#include "passes/tile/choices.h"
#include "passes/tile/scheduled_group.h"

namespace kiln::passes {

struct GroupToLower {
  ir::Builder& builder;
  ir::Rewriter& outer;  // knows the buffers of the tensors that the group reads
  ScheduledGroup& schedule;
  Choices& choices;
  const Options& options;
  Buffers outputs;
  bool is_written;  // false while schedules are only being chosen
};

// A back end makes its choices for the group and then, if it `is_written`, adds its kernels.
using LowerGroup = void (*)(const GroupToLower&);

// Gives each group a whole schedule: what `options.steering` says, and else what `lower` prefers.
ir::Function choose_schedules(const ir::Function& function, const Options& options,
                              LowerGroup lower);

// Gives the results of each group their buffers, and has `lower` obey its schedule.
ir::Function write_groups(const ir::Function& function, const Options& options, LowerGroup lower);

}  // namespace kiln::passes
