// One program on the CPU, on every GPU here and on every simulated one, beside the interpreter.
#include <kiln/kiln.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

#include "example.h"

namespace {

constexpr int kRows = 5;
constexpr int kColumns = 1000;

kiln::Program scaled_softmax() {
  kiln::Builder b("scaled_softmax");
  const auto x = b.input("x", kiln::f32, {b.dim("rows"), b.dim("columns")});
  b.output(kiln::softmax(x * 3, 1));
  return b.finish();
}

// A call takes the host's memory on any target.
std::vector<float> run(const kiln::Module& module, const std::vector<float>& x) {
  std::vector<float> y(x.size());
  module.function("scaled_softmax")({kiln::view(x, {kRows, kColumns})},
                                    {kiln::view(y, {kRows, kColumns})});
  return y;
}

// On a GPU it is quicker to leave the tensors there, and to queue calls without waiting for each.
std::vector<float> run_on_device(const kiln::Module& module, const std::vector<float>& x) {
  const kiln::DeviceTensor input(module, kiln::view(x, {kRows, kColumns}));
  const kiln::DeviceTensor output(module, kiln::f32, {kRows, kColumns});
  kiln::Context context;
  context.use_stream(nullptr);
  module.function("scaled_softmax")({input.view()}, {output.view()}, context);
  context.synchronize();

  std::vector<float> y(x.size());
  output.copy_to(kiln::view(y, {kRows, kColumns}));
  return y;
}

}  // namespace

int main() {
  const kiln::Program program = scaled_softmax();
  const std::vector<float> x = random_floats(std::size_t{kRows} * kColumns);
  const std::vector<float> expected = run(kiln::compile(program, {.target = "interp"}), x);

  std::vector<std::string> targets = {"cpu",        "sim:sm_80",  "sim:sm_90",
                                      "sim:gfx90a", "sim:gfx942", "sim:gfx1100"};
  for (const kiln::DeviceInfo& device : kiln::devices()) {
    if (device.index == 0) targets.push_back(device.target);
  }

  Checker checker;
  for (const std::string& target : targets) {
    const kiln::Module module = kiln::compile(program, {.target = target});
    const std::vector<float> y = target == "cpu" ? run(module, x) : run_on_device(module, x);
    float worst = 0;
    for (std::size_t i = 0; i < y.size(); ++i) {
      checker.expect(y[i], expected[i], 1e-5 * expected[i]);
      worst = std::max(worst, std::abs(y[i] / expected[i] - 1));
    }
    std::printf("%-12s differs from the interpreter by at most %.1e\n", target.c_str(), worst);
  }
  return checker.report();
}
