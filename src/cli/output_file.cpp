#include "cli/output_file.h"

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "kiln/error.h"

namespace kiln::cli {

void print_to_stdout(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0)
    return;
  throw Error(Error::Kind::resource,
              "cannot write to standard output: " + std::generic_category().message(errno));
}

void write_text(const std::filesystem::path& path, std::string_view text) {
  if (path == "-") return print_to_stdout(text);
  runtime::write_file(path, std::as_bytes(std::span(text)));
}

}  // namespace kiln::cli
