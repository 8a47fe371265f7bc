// The log-probabilities of each sequence's next token: a gather, a softmax and a logarithm.
#include <kiln/kiln.h>

#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include "example.h"

namespace {

constexpr std::int64_t kBatch = 4;
constexpr std::int64_t kVocabulary = 5003;

kiln::Program gather_softmax() {
  kiln::Builder b("gather_softmax");
  const auto logits = b.input("logits", kiln::f16, {kBatch, b.dim("positions"), kVocabulary});
  const auto lengths = b.input("lengths", kiln::i64, {kBatch});

  const auto last = kiln::generic({kBatch, kVocabulary}, [&](kiln::Index i, kiln::Index token) {
    return logits(i, lengths(i) - 1, token);
  });
  b.output(kiln::log(kiln::softmax(last)));
  return b.finish();
}

double from_f16(std::uint16_t bits) { return decode(bits, 5, 10, 15); }

}  // namespace

int main() {
  const kiln::Module module = kiln::compile(gather_softmax(), {.target = "cpu"});

  const std::int64_t positions = 6;
  const std::vector<std::int64_t> lengths{6, 1, 4, 2};
  std::vector<std::uint16_t> logits(kBatch * positions * kVocabulary);
  std::mt19937 engine;
  for (std::uint16_t& bits : logits) bits = 0x3800 + engine() % 0x800;  // from 0.5 to 2

  std::vector<std::uint16_t> result(kBatch * kVocabulary);
  module.function("gather_softmax")(
      {kiln::view(logits, kiln::f16, {kBatch, positions, kVocabulary}),
       kiln::view(lengths, {kBatch})},
      {kiln::view(result, kiln::f16, {kBatch, kVocabulary})});

  Checker checker;
  for (std::int64_t i = 0; i < kBatch; ++i) {
    const std::uint16_t* row = &logits[(i * positions + lengths[i] - 1) * kVocabulary];
    double total = 0;
    for (std::int64_t k = 0; k < kVocabulary; ++k) total += std::exp(from_f16(row[k]));
    for (std::int64_t k = 0; k < kVocabulary; ++k) {
      const double expected = from_f16(row[k]) - std::log(total);
      checker.expect(from_f16(result[i * kVocabulary + k]), expected, 5e-3);
    }
  }
  return checker.report();
}
