// Runs the kiln text of version 0.1. A function with no inputs checks itself, and returns true.
#include <kiln/kiln.h>

#include <cstdint>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "expect.h"

namespace {

// The upgrade step in CHANGELOG.md, for the indices in graph.kiln that are out of range on purpose.
std::string with_fills(std::string text) {
  for (const auto& [access, addition] :
       {std::pair("100 * %x[%ids[i]", "; else 0"), std::pair("at [%ids[k]]", " else skip"),
        std::pair("at { yield %ids[k] }", " else skip")}) {
    if (const std::size_t at = text.find(access); at != std::string::npos)
      text.insert(at + std::strlen(access), addition);
  }
  return text;
}

// Without that step the file still opens, and a call says which index needs it.
void check_stray_indices(const std::string& target) {
  const kiln::Module module = kiln::compile(kiln::Program::load("graph.kiln"), {.target = target});
  for (const auto& [name, index] :
       {std::pair("subscripts", "the index is -1"), std::pair("scatters", "the index is 7")}) {
    std::string message;
    try {
      bool holds = false;
      module.function(name)({}, {kiln::view(&holds, {})});
    } catch (const kiln::Error& error) {
      message = error.what();
    }
    EXPECT(message.find(index) != std::string::npos);
  }
}

kiln::Module run_checks(const char* file, const std::string& target, int count) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  const kiln::Module module =
      kiln::compile(kiln::Program::parse(with_fills(text.str()), file), {.target = target});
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
    check_stray_indices(target);
    run_checks("scalars.kiln", target, 7);
    call_with_signature(run_checks("graph.kiln", target, 9).function("with a \"signature\"\x21"));
  }
  run_checks("kernels.kiln", "interp", 4);
}
