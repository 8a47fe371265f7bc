#pragma once

#include "gpu/vendor.h"

namespace kiln::cuda {

// wgmma, TMA and mbarriers.
const gpu::Warpgroups& hopper();

}  // namespace kiln::cuda
