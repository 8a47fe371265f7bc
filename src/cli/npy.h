// NumPy's .npy files.
#pragma once

#include <filesystem>
#include <string_view>

#include "cli/array.h"
#include "cli/output_file.h"

namespace kiln::cli {

// Reads a file or a pipe that must hold elements of `type`, for the argument that `purpose` names.
Array read_npy(const std::filesystem::path& path, DType type, std::string_view purpose);

void write_npy(OutputFile& file, const Array& array);

}  // namespace kiln::cli
