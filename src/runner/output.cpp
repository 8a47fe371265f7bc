#include "runner/output.h"

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <new>
#include <system_error>

#include "kiln/error.h"
#include "runtime/files.h"

namespace kiln::runner {

int run_main(int (*command)(int argc, char** argv), int argc, char** argv) {
  // A write that fails must be reported, and must not leave a temporary file behind.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return command(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("error: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  }
  return kFailure;
}

void print_to_stdout(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0)
    return;
  throw Error(Error::Kind::resource,
              "cannot write to standard output: " + std::generic_category().message(errno));
}

void write_text(const std::filesystem::path& path, std::string_view text) {
  if (path == "-") return print_to_stdout(text);
  runtime::OutputFile file(path);
  file.write(text);
  file.commit();
}

}  // namespace kiln::runner
