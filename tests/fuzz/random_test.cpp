#include "fuzz/trial.h"
#include "support/catch.h"

namespace kiln::fuzz {
namespace {

TEST_CASE("random programs do what the interpreter does") {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    const Case program = generate(seed);
    INFO("seed " << seed << " (" << setting_for(seed).name << ")\n" << to_text(program));
    CHECK_NOTHROW(run_trial(program, setting_for(seed), seed));
  }
}

TEST_CASE("random programs do the same on a simulated GPU") {
  const auto [target, first] = GENERATE(
      table<std::string, int>({{"sim:sm_90", 100}, {"sim:gfx942", 200}, {"sim:sm_90a", 300}}));
  const std::vector<Setting> choices = gpu_settings(target);
  for (int seed = first; seed < first + 15; ++seed) {
    const Case program = generate(seed);
    INFO("seed " << seed << " (" << setting_for(seed, choices).name << ")\n" << to_text(program));
    CHECK_NOTHROW(run_trial(program, setting_for(seed, choices), seed));
  }
}

TEST_CASE("random branches, loops and sorts do what the interpreter does") {
  const std::vector<Setting> simulated = gpu_settings("sim:sm_90");
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    const Case program = generate_flow(seed);
    const Setting& setting = setting_for(seed, seed % 4 == 0 ? simulated : settings());
    INFO("seed " << seed << " (" << setting.name << ")\n" << to_text(program));
    CHECK_NOTHROW(run_trial(program, setting, seed));
  }
}

TEST_CASE("a program that is saved as text keeps its sizes") {
  const std::string text = to_text(generate(GENERATE(1, 2, 3, 15)));
  CHECK(to_text(from_text(text)) == text);
}

}  // namespace
}  // namespace kiln::fuzz
