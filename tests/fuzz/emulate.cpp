// kiln_emulate TARGET COUNT RUNNER
//
// Saves random programs as modules for a processor that this machine need not have, and has the
// shell command RUNNER, an emulated kiln-run, run them. The results must have the bits that the
// interpreter gives for the last pass's IR, all NaNs being equal.
#include <fmt/core.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "fuzz/generator.h"
#include "interp/oracle.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "kiln/compile.h"
#include "runner/npy.h"
#include "support/temporary_directory.h"

namespace kiln::fuzz {
namespace {

void save(const interp::Array& values, const std::filesystem::path& path) {
  const OwnedTensor array(values.type, values.shape);
  std::ranges::copy(values.data, array.data());
  runtime::OutputFile file(path);
  runner::write_npy(file, array);
  file.commit();
}

void compare(const interp::Array& expected, const std::filesystem::path& path) {
  const std::string name = path.stem();
  const OwnedTensor actual = runner::read_npy(path, expected.type, name);
  if (actual.shape() != Extents(expected.shape))
    throw std::logic_error(name + " has another shape");
  const int size = size_of(expected.type);
  for (std::int64_t index = 0; index < actual.shape().count(); ++index) {
    ir::Scalar wanted{expected.type};
    ir::Scalar found{expected.type};
    std::memcpy(&wanted.bits, expected.data.data() + index * size, size);
    std::memcpy(&found.bits, actual.data() + index * size, size);
    if (interp::is_same(wanted, found)) continue;
    throw std::logic_error(
        fmt::format("element {} of {} is {:#x}, not {:#x}", index, name, found.bits, wanted.bits));
  }
}

void emulate(std::uint64_t seed, const std::string& target, const std::string& runner) {
  const Case program = generate_plain(seed);
  const std::vector<interp::Array> inputs = make_arguments(program, seed);
  const test::TemporaryDirectory directory;
  const auto file = [&](const char* kind, std::size_t position) {
    return directory.path() / fmt::format("{}{}.npy", kind, position);
  };

  std::string lowered;
  compile_to_file(Program::parse(ir::print(program.function)), directory.path() / "module.kmod",
                  {.target = target,
                   .strict_fp = seed % 3 == 0,
                   .after_pass = [&](std::string_view, std::string_view text) { lowered = text; }});
  std::optional<std::vector<interp::Array>> expected;  // none if an assertion fails
  try {
    expected = interp::interpret(ir::parse(lowered, "lowered.kiln").at(0), inputs);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::assertion) throw;
  }

  std::string command =
      fmt::format("{0} '{1}/module.kmod' >'{1}/printed' 2>&1", runner, directory.path().string());
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    save(inputs[input], file("input", input));
    command += fmt::format(" --input '{}'", file("input", input).string());
  }
  for (std::size_t result = 0; expected && result < expected->size(); ++result)
    command += fmt::format(" --output '{}'", file("result", result).string());
  // NOLINTNEXTLINE(bugprone-command-processor): the runner is the user's own shell command
  const int status = std::system(command.c_str());

  if (!WIFEXITED(status) || WEXITSTATUS(status) != (expected ? 0 : 1))
    throw std::logic_error("the runner ended otherwise: " + directory.read("printed"));
  for (std::size_t result = 0; expected && result < expected->size(); ++result)
    compare((*expected)[result], file("result", result));
}

}  // namespace
}  // namespace kiln::fuzz

int main(int argc, char** argv) {
  if (argc != 4) {
    fmt::print(stderr, "usage: kiln_emulate TARGET COUNT RUNNER\n");
    return 2;
  }
  const std::uint64_t count = std::strtoull(argv[2], nullptr, 10);
  int failures = 0;
  for (std::uint64_t seed = 0; seed < count; ++seed) {
    try {
      kiln::fuzz::emulate(seed, argv[1], argv[3]);
    } catch (const std::exception& error) {
      fmt::print(stderr, "seed {}: {}\n", seed, error.what());
      ++failures;
    }
  }
  fmt::print("{} of {} programs failed on {}\n", failures, count, argv[1]);
  return failures > 0 || count == 0 ? 1 : 0;
}
