// Runs the module that save_module.cpp wrote on the program's OpenMP threads, so that kiln starts
// none to compete with them.
#include <kiln/module.h>
#include <omp.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>
#include <vector>

#include "example.h"

int main(int argc, char** argv) {
  const kiln::Module module = kiln::Module::load(argc > 1 ? argv[1] : "softmax.kmod");

  int most_workers = 1;
  kiln::Context context(omp_get_max_threads(),
                        [&](int workers, const std::function<void(int)>& work) {
                          most_workers = std::max(most_workers, workers);
#pragma omp parallel for
                          for (int worker = 0; worker < workers; ++worker) work(worker);
                        });

  const int rows = 512;
  const int columns = 1024;
  const std::vector<float> x = random_floats(rows * columns);
  std::vector<float> y(rows * columns);
  module.function("softmax")({kiln::view(x, {rows, columns})}, {kiln::view(y, {rows, columns})},
                             context);
  std::printf("%s ran on %d of OpenMP's threads\n", module.target().c_str(), most_workers);

  Checker checker;
  for (int i = 0; i < rows; ++i) {
    double total = 0;
    for (int j = 0; j < columns; ++j) total += std::exp(x[i * columns + j]);
    for (int j = 0; j < columns; ++j)
      checker.expect(y[i * columns + j], std::exp(x[i * columns + j]) / total, 1e-7);
  }
  return checker.report();
}
