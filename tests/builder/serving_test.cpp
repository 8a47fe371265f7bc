// kiln/serving.h, against plain loops.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness.h"

namespace kiln::test {
namespace {

using ops::BlockFormat;

// Packs one group as its format's description says, from integers and small whole scales.
class Packer {
 public:
  Packer(BlockFormat format, int seed) : bytes(block_size(format)->bytes) {
    const auto any = [&](int count) { return (seed = (seed * 1103 + 12345) % 65521) % count; };
    const int length = static_cast<int>(block_size(format)->weights);
    const bool has_minima = format == BlockFormat::q4_k || format == BlockFormat::q5_k;
    put(format == BlockFormat::q6_k ? 209 : 1, 0, 0x38);  // 0.5 in f16
    if (has_minima) put(3, 0, 0x34);                      // 0.25
    int scale = 1;
    int minimum = 0;
    for (int k = 0; k < length; ++k) {
      if (has_minima && k % 32 == 0) put_scales(k / 32, scale = any(64), minimum = any(64));
      if (format == BlockFormat::q6_k && k % 16 == 0)
        put(192 + k / 16, 0, (scale = any(256) - 128) & 255);
      weights.push_back(0.5 * scale * put_integer(format, k, any(256)) - 0.25 * minimum);
    }
  }

  std::vector<int> bytes;
  std::vector<double> weights;

 private:
  void put(int byte, int shift, int bits) { bytes.at(byte) |= bits << shift; }

  void put_scales(int block, int scale, int minimum) {
    for (const auto& [side, value] : {std::pair(0, scale), std::pair(1, minimum)}) {
      if (block < 4) put(4 + 4 * side + block, 0, value);
      if (block >= 4) put(8 + block, 4 * side, value & 15), put(4 * side + block, 6, value >> 4);
    }
  }

  int put_integer(BlockFormat format, int k, int any) {
    const int low = any & 15;
    switch (format) {
      case BlockFormat::q8_0: put(2 + k, 0, any); return any < 128 ? any : any - 256;
      case BlockFormat::q4_0: put(2 + k % 16, k < 16 ? 0 : 4, low); return low - 8;
      case BlockFormat::q5_0:
        put(6 + k % 16, k < 16 ? 0 : 4, low), put(2 + k / 8, k % 8, any >> 4 & 1);
        return (any & 31) - 16;
      case BlockFormat::q4_k: put(16 + k / 64 * 32 + k % 32, k % 64 < 32 ? 0 : 4, low); return low;
      case BlockFormat::q5_k:
        put(48 + k / 64 * 32 + k % 32, k % 64 < 32 ? 0 : 4, low),
            put(16 + k % 32, k / 32, any >> 4 & 1);
        return any & 31;
      default:
        put(k / 128 * 64 + k % 64, k % 128 < 64 ? 0 : 4, low);
        put(128 + k / 128 * 32 + k % 32, k % 128 / 32 * 2, any >> 4 & 3);
        return (any & 63) - 32;
    }
  }
};

TEST_CASE("each GGUF format decodes to its weights, and multiplies by them") {
  const BlockFormat format = GENERATE(BlockFormat::q4_0, BlockFormat::q5_0, BlockFormat::q8_0,
                                      BlockFormat::q4_k, BlockFormat::q5_k, BlockFormat::q6_k);
  CAPTURE(format);
  constexpr int kRows = 19, kColumns = 512, kTokens = 5;
  const auto [length, size] = *block_size(format);
  Data bytes{{2, kRows, kColumns / length * size}};
  Data weights{{2, kRows, kColumns}};
  while (std::ssize(weights.values) < weights.shape.count()) {
    const Packer group(format, static_cast<int>(weights.values.size()));
    for (const int byte : group.bytes) bytes.values.push_back(static_cast<std::int8_t>(byte));
    weights.values.insert(weights.values.end(), group.weights.begin(), group.weights.end());
  }
  // Every block of these has a 127, so that rounding them changes nothing.
  const Data x = tabulate(kTokens, kColumns,
                          [](int t, int k) { return k % 16 == t ? 127 : (k * 7 + t) % 9 - 4; });
  const Data experts = list({1, 0, 1, 1, 0});
  const Data products = tabulate(kTokens, kRows, [&](int t, int n) {
    double sum = 0;
    for (int k = 0; k < kColumns; ++k)
      sum += x(t, k) * weights.values[(static_cast<int>(experts(t)) * kRows + n) * kColumns + k];
    return sum;
  });

  Builder b("blocks");
  const Index tokens = b.dim("tokens");
  const ops::BlockMatrix matrix =
      decode_blocks(b.input("w", i8, {2, kRows, bytes.shape[2]}), format);
  const Tensor input = b.input("x", f32, {tokens, kColumns});
  const Runner runner =
      finish(b, {dequantize(matrix), block_linear(input, matrix, b.input("e", i32, {tokens}))});
  runner.check({bytes, x, experts}, {weights, products}, 1e-4);
  runner.check_fails({bytes, x, list({1, 0, 2, 1, 0})}, "out of range");
}

TEST_CASE("quantize_blocks keeps zeros, tiny numbers and a NaN") {
  Builder b("rounding");
  const Tensor rounded = dequantize(ops::quantize_blocks(b.input("x", f32, {3, 2}), 2));
  finish(b, {select(rounded == rounded, rounded, -1)})
      .check({{{3, 2}, {0, 0, 1e-42, 0, NAN, 1}}}, {{{3, 2}, {0, 0, 0, 0, -1, -1}}}, 1e-30);
}

TEST_CASE("paged attention follows each sequence's pages and length") {
  const bool is_bytes = GENERATE(false, true);
  const int window = GENERATE(0, 5);
  constexpr int kPages = 20, kSize = 4, kDepth = 8;
  Builder b("paged");
  const Index tokens = b.dim("tokens");
  const Index count = b.dim("sequences");
  const Tensor q = b.input("q", f32, {tokens, 2, kDepth});
  const Tensor table = b.input("pages", i32, {count, 12});
  // Two steps, from a cache that holds nothing but NaN.
  const Tensor earlier = b.input("earlier", i32, {count});
  const ops::Sequences first{earlier, earlier, table};
  const Tensor counts = b.input("counts", i32, {count});
  const ops::Sequences second{counts, earlier + counts, table};
  ops::Pages cache{is_bytes ? fill({kPages, 1, kSize, kDepth}, 0, i8)
                            : fill({kPages, 1, kSize, kDepth}, NAN, f16)};
  if (is_bytes) cache.scales = fill({kPages, 1, kSize}, NAN, f32);
  cache = append(cache, first, b.input("old", f32, {b.dim("old_tokens"), 1, kDepth}));
  cache = append(cache, second, b.input("new", f32, {tokens, 1, kDepth}));
  const Runner runner = finish(b, {paged_attention(q, cache, cache, second, {.window = window}),
                                   positions_in(second, tokens)});

  const Data before = list({6, 3, 1});
  const Data added = list({1, 38, 3});
  const Data pages = tabulate(3, 12, [](int s, int k) {
    return s == 1 ? (k < 11 ? 19 - k : 99) : k < 2 ? 2 * k + s / 2 : -7;
  });
  const Data queries = sample({42, 2, kDepth}, 1), old = sample({10, 1, kDepth}, 2),
             fresh = sample({42, 1, kDepth}, 3);
  Data expected{queries.shape};
  Data positions{{42}};
  for (int s = 0, token = 0, seen = 0; s < 3; ++s) {
    std::vector<const double*> keys;
    while (std::ssize(keys) < before(s)) keys.push_back(&old.values[kDepth * seen++]);
    for (; std::ssize(keys) < before(s) + added(s); ++token) {
      positions.values.push_back(static_cast<double>(keys.size()));
      keys.push_back(&fresh.values[kDepth * token]);
      for (int k = 0; k < 2 * kDepth; ++k) {
        double sum = 0, total = 0;
        for (const double* key : std::span(keys).last(
                 window ? std::min<std::size_t>(window, keys.size()) : keys.size())) {
          const double dot = std::inner_product(
              key, key + kDepth, &queries.values[(2 * token + k / kDepth) * kDepth], 0.0);
          total += std::exp(dot / std::sqrt(kDepth));
          sum += std::exp(dot / std::sqrt(kDepth)) * key[k % kDepth];
        }
        expected.values.push_back(sum / total);
      }
    }
  }
  runner.check({queries, pages, before, added, old, fresh}, {expected, positions},
               is_bytes ? 0.1 : 1e-5);
  runner.check_fails({queries, pages, before, list({1, 37, 3}), old, fresh},
                     "must add up to the tokens");
  runner.check_fails({queries, pages, before, list({3, 36, 3}), old, fresh},
                     "a page that the cache lacks");
}

TEST_CASE("sampling follows the temperature, top-k and top-p") {
  Builder b("sampling");
  const Tensor logits = log(b.input("shares", f32, {1, 5}));
  const Tensor uniform = b.input("uniform", f32, {4});
  const Runner runner =
      finish(b, {ops::sample(broadcast_to(logits, {4, 5}), b.index_input("k"), uniform,
                             {b.input("temperature", f32, {}), b.input("top_p", f32, {})})});
  const auto check = [&](int k, double temperature, double top_p,
                         const std::vector<double>& tokens) {
    runner.check({{{1, 5}, {0.1, 0.4, 0, 0.3, 0.2}},
                  list({0, 0.45, 0.75, 0.999999}),
                  single(k),
                  single(temperature),
                  single(top_p)},
                 {list(tokens)});
  };
  check(9, 1, 1, {1, 3, 4, 0});
  check(9, 0.5, 1, {1, 1, 3, 0});
  check(2, 1, 1, {1, 1, 3, 3});
  check(9, 1, 0.8, {1, 3, 3, 4});
  check(9, 1, 0, {1, 1, 1, 1});
  check(9, 0, 1, {1, 1, 1, 1});
}

}  // namespace
}  // namespace kiln::test
