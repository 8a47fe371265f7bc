// NumPy's .npy files.
#pragma once

#include <filesystem>
#include <string_view>

#include "kiln/module.h"
#include "runtime/files.h"

namespace kiln::runner {

// Reads a file or a pipe that must hold elements of `type`, for the argument that `purpose` names.
OwnedTensor read_npy(const std::filesystem::path& path, DType type, std::string_view purpose);

void write_npy(runtime::OutputFile& file, const OwnedTensor& array);

}  // namespace kiln::runner
