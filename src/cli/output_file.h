// Where the commands' results go.
#pragma once

#include <filesystem>
#include <string_view>

#include "runtime/files.h"

namespace kiln::cli {

using runtime::OutputFile;

void print_to_stdout(std::string_view text);

// To a file, or to stdout if `path` is "-".
void write_text(const std::filesystem::path& path, std::string_view text);

}  // namespace kiln::cli
