// A GPU that runs on the host, and checks what it runs. Its code is the LLVM module that the NVPTX
// or AMDGPU back end would get. `runtime::open_simulator` gives the device.
#pragma once

#include <string>

namespace llvm {
class Module;
}

namespace kiln::sim {

// What the simulator loads: bitcode.
std::string make_image(const llvm::Module& module);

// Of a kernel that the simulator's `find_kernel` gave.
int count_parameters(const void* kernel);

}  // namespace kiln::sim
