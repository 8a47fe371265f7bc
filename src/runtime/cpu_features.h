// The extensions of an instruction set that kernels may use, by LLVM's names, and whether this
// machine has them. Hypervisors hide many others, so a module never asks for those.
#pragma once

#include <string_view>
#include <vector>

namespace kiln::runtime {

inline constexpr std::string_view kX86Architecture = "x86-64";
inline constexpr std::string_view kArmArchitecture = "aarch64";
#ifdef __x86_64__
inline constexpr std::string_view kHostArchitecture = kX86Architecture;
#else
inline constexpr std::string_view kHostArchitecture = kArmArchitecture;
#endif

std::vector<std::string_view> usable_features(std::string_view architecture);

// False for a name that is not among the host architecture's usable features.
bool host_has_feature(std::string_view name);

// Linux gives them only to a process that asks, as they make every signal's frame larger.
bool ask_for_tile_registers();

}  // namespace kiln::runtime
