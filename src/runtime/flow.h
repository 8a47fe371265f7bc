// Takes the steps of a flow, for any target: its parts run on their own executors.
#pragma once

#include <span>
#include <vector>

#include "runtime/access.h"

namespace kiln::runtime {

// Where the outputs of a call go: to `views`, or to what `allocate` gives.
struct CallOutputs {
  std::span<const View> views = {};
  const OutputAllocator* allocate = nullptr;
  std::vector<View> allocated = {};

  // Once `frame` has every size. Checks the outputs, and returns them.
  std::span<const View> bind(const FunctionState& function, std::span<const ConstView> inputs,
                             Frame& frame);
};

// Throws if the function runs on the host, but an argument is in a GPU's memory.
void check_reach(const FunctionState& function, std::span<const ConstView> inputs,
                 std::span<const View> outputs);

// `inputs` are the caller's. On a GPU too, the call has ended when this returns.
void run_flow(const FunctionState& function, std::span<const ConstView> inputs,
              CallOutputs& outputs, ContextState& context, Profile* profile);

}  // namespace kiln::runtime
