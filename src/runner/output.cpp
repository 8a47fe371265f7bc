#include "runner/output.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <new>
#include <optional>
#include <system_error>

#include "kiln/error.h"

namespace kiln::runner {
namespace {

namespace fs = std::filesystem;

struct Destination {
  explicit Destination(const std::string& name)
      : path(name == "-" ? "/dev/stdout" : name), replaced(runtime::replaced_file(path)) {}

  fs::path path;
  std::optional<fs::path> replaced;
};

// Pipes and devices have no contents to lose.
bool is_one_file(const fs::path& a, const fs::path& b) {
  std::error_code missing;
  return fs::is_regular_file(a, missing) && fs::equivalent(a, b, missing);
}

}  // namespace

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

void check_outputs(const std::vector<std::string>& inputs,
                   const std::vector<std::string>& outputs) {
  std::vector<Destination> earlier;
  for (const std::string& output : outputs) {
    const Destination destination(output);
    for (const std::string& input : inputs) {
      if (!is_one_file(destination.path, input)) continue;
      throw Error(Error::Kind::argument,
                  fmt::format("the output '{}' would overwrite the input '{}'", output, input));
    }
    for (const Destination& other : earlier) {
      if (!destination.replaced && !other.replaced) continue;  // one follows the other
      if (destination.replaced != other.replaced && !is_one_file(destination.path, other.path))
        continue;
      throw Error(Error::Kind::argument,
                  fmt::format("two outputs name the same file: '{}' and '{}'",
                              outputs[&other - earlier.data()], output));
    }
    earlier.push_back(destination);
  }
}

runtime::OutputFile& Outputs::add(const fs::path& path) {
  if (!files_.empty()) files_.back().close();
  return path == "-" ? files_.emplace_back(STDOUT_FILENO, "-") : files_.emplace_back(path);
}

void Outputs::commit() {
  for (runtime::OutputFile& file : files_) file.close();
  for (runtime::OutputFile& file : files_) file.commit();
}

void write_text(const fs::path& path, std::string_view text) {
  Outputs outputs;
  outputs.add(path).write(text);
  outputs.commit();
}

}  // namespace kiln::runner
