#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace kiln::cuda {

// The machine code that the program `ptxas` makes of `ptx`. A bare name is looked for on the PATH.
std::string assemble(const std::filesystem::path& ptxas, std::string_view ptx,
                     std::string_view chip);

}  // namespace kiln::cuda
