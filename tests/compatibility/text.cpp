// Frozen once released: see CMakeLists.txt.
//
// Runs the kiln text of version 0.1. A function with no inputs checks itself, and returns true.
#include <kiln/kiln.h>

#include <cstdint>
#include <string>
#include <vector>

#include "expect.h"

namespace {

kiln::Module run_checks(const char* file, const std::string& target, int count) {
  const kiln::Module module = kiln::compile(kiln::Program::load(file), {.target = target});
  for (const std::string& name : module.function_names()) {
    const kiln::CompiledFunction function = module.function(name);
    if (!function.signature().inputs.empty()) continue;
    bool holds = false;
    function({}, {kiln::view(&holds, {})});
    expect(holds ? 1 : 0, (name + " to be true on " += target).c_str(), file, 1);
    --count;
  }
  EXPECT(count == 0);
  return module;
}

void call_with_signature(const kiln::CompiledFunction& function) {
  std::vector<std::int32_t> list = {1, 2, 3, 4};
  const std::vector<std::int32_t> pairs(8, 10);
  std::vector<std::int32_t> head(4);
  const auto succeeds = [&](std::int64_t count, bool ok) {
    const kiln::View both = kiln::view(list, {4});
    try {
      function({both, kiln::view(pairs, {8}), kiln::view(&count, {}), kiln::view(&ok, {})},
               {both, kiln::view(head, {count})});
      return true;
    } catch (const kiln::Error&) {
      return false;
    }
  };
  EXPECT(succeeds(2, true));
  EXPECT(list == std::vector{10, 2, 3, 4} && head == std::vector{1, 2, 0, 0});
  EXPECT(!succeeds(2, false) && !succeeds(3, true));
}

}  // namespace

int main() {
  for (const char* target : {"interp", "cpu"}) {
    run_checks("scalars.kiln", target, 7);
    call_with_signature(run_checks("graph.kiln", target, 9).function("with a \"signature\"\x21"));
  }
  run_checks("kernels.kiln", "interp", 4);
}
