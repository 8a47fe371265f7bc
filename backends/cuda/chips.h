// The compiler half of the CUDA back end.
#pragma once

#include <span>

#include "gpu/chip.h"

namespace kiln::cuda {

std::span<const gpu::Chip> chips();

}  // namespace kiln::cuda
