// kiln_fuzz FIRST COUNT        tries the programs with these seeds, and saves each that fails
// kiln_fuzz shrink SEED        prints a smaller program that fails as that seed's does
// kiln_fuzz print SEED         prints that seed's program
// kiln_fuzz replay FILE SEED   tries a saved program in every setting
//
// Any of them may start with `--target GPU_TARGET`. If that needs a GPU and there is none, the exit
// status is 77, which CTest takes for a skipped test.
#include <fmt/core.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "fuzz/trial.h"

namespace {

using namespace kiln::fuzz;

bool passes(const Case& program, const Setting& setting, std::uint64_t seed) {
  try {
    run_trial(program, setting, seed);
    return true;
  } catch (const std::exception& error) {
    fmt::print(stderr, "seed {} ({}): {}\n", seed, setting.name, error.what());
    return false;
  }
}

int try_seeds(std::uint64_t first, std::uint64_t count, const std::vector<Setting>& choices) {
  int failures = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    // Saved beforehand, so that a crash leaves it behind too.
    const Case program = generate(seed);
    const std::string file = fmt::format("failure-{}.kiln", seed);
    std::ofstream(file) << to_text(program);
    if (passes(program, setting_for(seed, choices), seed)) {
      std::filesystem::remove(file);
    } else {
      ++failures;
    }
  }
  fmt::print("{} of {} programs from seed {} failed\n", failures, count, first);
  return failures;
}

int replay(const std::string& file, std::uint64_t seed, const std::vector<Setting>& choices) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  int failures = 0;
  for (const Setting& setting : choices)
    failures += passes(from_text(text.str()), setting, seed) ? 0 : 1;
  return failures;
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> words(argv + 1, argv + argc);
  const bool has_target = words.size() > 1 && words[0] == "--target";
  const std::vector<Setting> choices = has_target ? gpu_settings(words[1]) : settings();
  if (has_target) words.erase(words.begin(), words.begin() + 2);
  if (words.size() < 2) throw std::invalid_argument("docs/testing.md says how to use this");
  const std::uint64_t last = std::stoull(words.back());
  if (words[0] == "replay") return replay(words[1], last, choices) > 0 ? 1 : 0;
  if (words[0] != "print" && words[0] != "shrink")
    return try_seeds(std::stoull(words[0]), last, choices) > 0 ? 1 : 0;

  Case program = generate(last);
  const Setting& setting = setting_for(last, choices);
  if (words[0] == "shrink" && !passes(program, setting, last)) {
    program = shrink(program, setting, last);
    passes(program, setting, last);
  }
  fmt::print("{}", to_text(program));
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "kiln_fuzz: {}\n", error.what());
  const auto* own = dynamic_cast<const kiln::Error*>(&error);
  return own && own->kind() == kiln::Error::Kind::resource ? 77 : 2;
}
