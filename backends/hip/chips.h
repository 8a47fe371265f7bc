// The compiler half of the HIP back end.
#pragma once

#include <span>

#include "gpu/chip.h"

namespace kiln::hip {

std::span<const gpu::Chip> chips();

}  // namespace kiln::hip
