// Where a command's results and errors go.
#pragma once

#include <deque>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/files.h"

namespace kiln::runner {

inline constexpr int kFailure = 1;
inline constexpr int kBadUsage = 2;

// Returns the exit status of `command`, and reports what it throws.
int run_main(int (*command)(int argc, char** argv), int argc, char** argv);

void print_to_stdout(std::string_view text);

// The rest take "-" for stdout.

// Throws if writing `outputs` would destroy one of `inputs`, or another of `outputs`.
void check_outputs(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs);

// Files that replace their old selves only once all are written.
class Outputs {
 public:
  runtime::OutputFile& add(const std::filesystem::path& path);  // and ends the one before
  void commit();

 private:
  std::deque<runtime::OutputFile> files_;
};

void write_text(const std::filesystem::path& path, std::string_view text);

}  // namespace kiln::runner
