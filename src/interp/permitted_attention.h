// The values that an element of an attention may have, however its softmax is arranged.
#pragma once

#include <span>

#include "interp/permitted.h"

namespace kiln::interp {

Permitted permitted_attention(const ir::Op& op, std::span<const Permitted> scores,
                              std::span<const Permitted> values, const Permitted& if_empty);

}  // namespace kiln::interp
