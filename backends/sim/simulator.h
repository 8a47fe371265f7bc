// A GPU that runs on the host, and checks what it runs. Its code is the bitcode of the module that
// the NVPTX or AMDGPU back end would get. `runtime::open_device("sim:<chip>")` gives the device.
#pragma once

#include <utility>

namespace kiln::sim {

// Of a kernel that the simulator's `find_kernel` gave: its words, and then its tensor maps.
std::pair<int, int> count_parameters(const void* kernel);

}  // namespace kiln::sim
