// Uses kiln in `main`, and again from the destructor of a static object that is older.
#include <kiln/kiln.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

constexpr const char* kText = R"(
  func.func @f(%x: tensor<3xf32>) -> tensor<3xf32> {
    %y = linalg.add ins(%x, %x : tensor<3xf32>, tensor<3xf32>) outs(%x : tensor<3xf32>) -> tensor<3xf32>
    return %y : tensor<3xf32>
  })";

void expect(bool holds, const std::string& what) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", what.c_str());
  std::_Exit(1);
}

kiln::Module compile_for(const std::string& target) {
  return kiln::compile(kiln::Program::parse(kText), {.target = target});
}

void call(const kiln::Module& module) {
  const std::vector<float> x = {1, 2, 3};
  std::vector<float> y(3);
  module.function("f")({kiln::view(x, {3})}, {kiln::view(y, {3})});
  expect(y == std::vector<float>{2, 4, 6}, "a call on " + module.target());
}

struct Late {
  ~Late() {
    for (const kiln::Module& module : modules) call(kiln::Module::from_bytes(module.to_bytes()));
    call(compile_for("interp"));
    for (const char* target : {"cpu", "sim:sm_90", "sim:gfx942"}) {
      std::string refusal;
      try {
        compile_for(target);
      } catch (const kiln::Error& error) {
        refusal = error.what();
      }
      expect(refusal.find("the process is exiting") != std::string::npos,
             target + (": " + refusal));
    }
  }

  std::vector<kiln::Module> modules;
} late;

}  // namespace

int main() {
  call(compile_for("interp"));
  for (const char* target : {"cpu", "sim:sm_90", "sim:gfx942"})
    call(late.modules.emplace_back(compile_for(target)));
}
