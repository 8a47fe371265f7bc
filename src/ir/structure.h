// Tells when two ops would compile to the same code.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/ir.h"

namespace kiln::ir {

using Structure = std::vector<std::int64_t>;

// Equal for two ops only if they do the same with their `captures`, in that order. Names and
// locations do not count. `op` is no constant tensor.
Structure structure_of(const Op& op);

}  // namespace kiln::ir
