// A reproducer as files.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "kiln/check.h"

namespace kiln::cli {

// Writes source.kiln, before.kiln and in0.npy ... into `directory`, and returns the commands that
// replay them.
std::string write_reproducer(const Reproducer& reproducer, const CheckOptions& options,
                             const std::filesystem::path& directory,
                             const std::vector<std::string>& checked_files);

}  // namespace kiln::cli
