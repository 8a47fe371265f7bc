// Where a command's results and errors go.
#pragma once

#include <filesystem>
#include <string_view>

namespace kiln::runner {

inline constexpr int kFailure = 1;
inline constexpr int kBadUsage = 2;

// Returns the exit status of `command`, and reports what it throws.
int run_main(int (*command)(int argc, char** argv), int argc, char** argv);

void print_to_stdout(std::string_view text);

// To a file, or to stdout if `path` is "-".
void write_text(const std::filesystem::path& path, std::string_view text);

}  // namespace kiln::runner
