// A fused op that no library has: soft-cap the logits, add a bias, and take a softmax.
#include <kiln/kiln.h>

#include <cmath>
#include <vector>

#include "example.h"

int main() {
  const int rows = 5;
  const int columns = 1000;
  const std::vector<float> logits = random_floats(rows * columns);
  const std::vector<float> biases = random_floats(columns);

  // The op, from its definition to its result. It is one kernel, for any rows and columns.
  kiln::Builder b("capped_softmax");
  const auto x = b.input("x", kiln::f32, {b.dim("rows"), b.dim("columns")});
  const auto bias = b.input("bias", kiln::f32, {x.size(1)});
  const auto capped = kiln::generic(
      x.shape(), [&](kiln::Index i, kiln::Index j) { return 3 * tanh(x(i, j) / 3) + bias(j); });
  b.output(kiln::softmax(capped, 1));
  const auto op = kiln::compile(b.finish()).function("capped_softmax");
  std::vector<float> y(rows * columns);
  op({kiln::view(logits, {rows, columns}), kiln::view(biases, {columns})},
     {kiln::view(y, {rows, columns})});

  Checker checker;
  for (int i = 0; i < rows; ++i) {
    const auto weight = [&](int j) {
      return std::exp(3 * std::tanh(logits[i * columns + j] / 3.0) + biases[j]);
    };
    double total = 0;
    for (int j = 0; j < columns; ++j) total += weight(j);
    for (int j = 0; j < columns; ++j) checker.expect(y[i * columns + j], weight(j) / total, 1e-7);
  }
  return checker.report();
}
