// LLaMA's attention scores for a sequence of any length, data-tiled by hand: both operands are
// packed, the product runs over tiles, and the result is unpacked, scaled and masked.
#include <kiln/kiln.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "example.h"

namespace {

constexpr std::int64_t kHeads = 4;
constexpr std::int64_t kDepth = 128;
constexpr std::int64_t kTile = 16;

kiln::Program llama_scores() {
  kiln::Builder b("llama_scores");
  const kiln::Index length = b.dim("length");
  const auto queries = b.input("queries", kiln::f32, {kHeads, length, kDepth});
  const auto keys = b.input("keys", kiln::f32, {kHeads, length, kDepth});
  const auto mask = b.input("mask", kiln::f32, {length, length});

  // Each becomes [head, tile, depth, position in the tile].
  const kiln::Tiling positions{.axes = {1}, .tiles = {kTile}};
  const auto tiles = kiln::einsum(
      "hIdi, hJdj -> hIJij", {kiln::pack(queries, positions, 0), kiln::pack(keys, positions, 0)});
  const auto scores =
      kiln::unpack(tiles, {.axes = {1, 2}, .tiles = {kTile, kTile}}, {kHeads, length, length});
  b.output(scores / std::sqrt(kDepth) + mask);
  return b.finish();
}

void check_length(const kiln::CompiledFunction& function, std::int64_t length, Checker& checker) {
  const std::vector<float> queries = random_floats(kHeads * length * kDepth);
  const std::vector<float> keys = random_floats(queries.size());
  const std::vector<float> mask = random_floats(length * length);
  std::vector<float> scores(kHeads * length * length);
  function({kiln::view(queries, {kHeads, length, kDepth}),
            kiln::view(keys, {kHeads, length, kDepth}), kiln::view(mask, {length, length})},
           {kiln::view(scores, {kHeads, length, length})});

  for (std::int64_t row = 0; row < kHeads * length; ++row) {
    for (std::int64_t j = 0; j < length; ++j) {
      const float* key = &keys[(row / length * length + j) * kDepth];
      double sum = 0;
      for (std::int64_t d = 0; d < kDepth; ++d) sum += double{queries[row * kDepth + d]} * key[d];
      const double expected = sum / std::sqrt(kDepth) + mask[row % length * length + j];
      checker.expect(scores[row * length + j], expected, 2e-5);
    }
  }
}

}  // namespace

int main() {
  const kiln::Module module = kiln::compile(llama_scores(), {.target = "cpu"});
  Checker checker;
  for (const std::int64_t length : {1, 16, 33, 200})
    check_length(module.function("llama_scores"), length, checker);
  return checker.report();
}
