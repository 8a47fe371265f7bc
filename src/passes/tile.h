// The part of the tile pass that does not depend on the kind of processor.
#pragma once

#include <functional>
#include <unordered_map>

#include "ir/rewriter.h"
#include "passes/passes.h"
#include "passes/schedule.h"

namespace kiln::passes {

struct GroupToWrite {
  ir::Builder& builder;
  ir::Rewriter& outer;  // knows the buffers of the tensors that the group reads
  const Schedule& schedule;
  std::unordered_map<ir::Val, ir::Val> outputs;  // buffers, by the result that they hold
};

// Gives the results of each group their buffers, and calls `write` to add its kernels.
ir::Function write_groups(const ir::Function& function, const Options& options,
                          const std::function<void(const GroupToWrite&)>& write);

}  // namespace kiln::passes
