// The negative log-likelihood loss: a gather inside a sum.
#include <kiln/kiln.h>

#include <cstdint>
#include <vector>

#include "example.h"

namespace {

constexpr std::int64_t kIgnored = -100;

kiln::Program nll_loss() {
  kiln::Builder b("nll_loss");
  const auto rows = b.dim("rows");
  const auto scores = b.input("scores", kiln::f32, {rows, b.dim("classes")});
  const auto targets = b.input("targets", kiln::i64, {rows});

  // Reading at an ignored target is out of range, which is harmless.
  const auto total = kiln::reduce(kiln::Combiner::add, {}, {rows}, [&](kiln::Index i) {
    return kiln::select(targets(i) == kIgnored, 0, -scores(i, targets(i)));
  });
  b.output(total / kiln::cast(rows, kiln::f32));
  return b.finish();
}

}  // namespace

int main() {
  const kiln::Module module = kiln::compile(nll_loss(), {.target = "cpu"});

  const std::int64_t rows = 1001;
  const std::int64_t classes = 300;
  const std::vector<float> scores = random_floats(rows * classes);
  std::vector<std::int64_t> targets(rows);
  for (std::int64_t i = 0; i < rows; ++i) targets[i] = i % 10 == 3 ? kIgnored : i * i % classes;

  float loss = 0;
  module.function("nll_loss")({kiln::view(scores, {rows, classes}), kiln::view(targets, {rows})},
                              {kiln::view(&loss, {})});

  double total = 0;
  for (std::int64_t i = 0; i < rows; ++i) {
    if (targets[i] != kIgnored) total -= scores[i * classes + targets[i]];
  }
  Checker checker;
  checker.expect(loss, total / rows, 1e-6);
  return checker.report();
}
