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

TEST_CASE("a program that is saved as text keeps its sizes") {
  const std::string text = to_text(generate(GENERATE(1, 2, 3, 15)));
  CHECK(to_text(from_text(text)) == text);
}

}  // namespace
}  // namespace kiln::fuzz
