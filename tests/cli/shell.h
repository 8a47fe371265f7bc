// Runs the real `kiln` command in a directory of its own.
#pragma once

#include <fmt/core.h>
#include <sys/wait.h>

#include <cstdlib>
#include <set>
#include <string>
#include <vector>

#include "support/catch.h"
#include "support/temporary_directory.h"

namespace kiln::test {

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

class Shell : public TemporaryDirectory {
 public:
  Outcome run(const std::string& command) const {
    const TemporaryDirectory streams;
    const std::string script =
        fmt::format("cd '{0}' && PATH='{1}':$PATH && ({2}) </dev/null >'{3}/out' 2>'{3}/err'",
                    path().string(), KILN_COMMAND_DIRECTORY, command, streams.path().string());
    // NOLINTNEXTLINE(bugprone-command-processor): these tests use the command as a shell user does
    const int status = std::system(script.c_str());
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, streams.read("out"), streams.read("err")};
  }

  // What a command that must succeed prints.
  std::string output_of(const std::string& command) const {
    const Outcome outcome = run(command);
    CAPTURE(command, outcome.err);
    CHECK(outcome.status == 0);
    return outcome.out;
  }

  // The message of a command that must fail with `status`.
  std::string error_of(const std::string& command, int status = 1) const {
    const Outcome outcome = run(command);
    CAPTURE(command, outcome.err);
    CHECK(outcome.status == status);
    return outcome.err;
  }

  std::set<std::string> files() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(path()))
      names.insert(entry.path().filename());
    return names;
  }
};

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string npy_with_header(const std::string& header, const std::string& data,
                                   char version = 1) {
  const std::string length = bytes_of<std::size_t>({header.size()});
  return std::string("\x93NUMPY") + version + '\0' + length.substr(0, version == 1 ? 2 : 4) +
         header + data;
}

// A file as NumPy writes it.
inline std::string npy(const std::string& descr, const std::string& shape,
                       const std::string& data) {
  return npy_with_header(
      fmt::format(
          "{:117}\n",
          fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': {}, }}", descr, shape)),
      data);
}

}  // namespace kiln::test
