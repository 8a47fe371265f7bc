// Threefry-2x32 with 20 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"
// (2011). It needs only 32-bit sums, shifts and xors, which every target has for whole vectors.
#include <array>
#include <numbers>

#include "ops/common.h"

namespace kiln::ops {
namespace {

using Words = std::array<Scalar, 2>;

Words words_of(const Scalar& number) { return {cast(number, i32), cast(number >> 32, i32)}; }

// The `count` highest bits of a word.
Scalar high_bits(const Scalar& word, int count) {
  return (word >> (32 - count)) & ((std::int64_t{1} << count) - 1);
}

Words threefry(const Scalar& seed, const Index& counter) {
  constexpr int kRotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  constexpr int kParity = 0x1BD11BDA;
  const auto [low, high] = words_of(cast(seed, i64));
  const Scalar keys[] = {low, high, low ^ high ^ kParity};
  auto [a, b] = words_of(counter);
  for (int group = 0;; ++group) {
    a += keys[group % 3];
    b += keys[(group + 1) % 3] + group;
    if (group == 5) return {a, b};
    for (const int rotation : kRotations[group % 2]) {
      a += b;
      b = (b << rotation | high_bits(b, rotation)) ^ a;
    }
  }
}

Tensor draw(const Shape& shape, const Scalar& seed, const std::function<Scalar(Words)>& convert) {
  return generic(shape,
                 [&](Indices loops) { return convert(threefry(seed, ravel(loops, shape))); });
}

// A multiple of 2^-bits in [0, 1).
Scalar fraction_of(const Scalar& word, int bits, DType type) {
  return cast(high_bits(word, bits), type) * (1.0 / (std::int64_t{1} << bits));
}

int precision_of(DType type) {
  if (!is_float(type) || size_of(type) == 1) fail("the type must be f16, bf16, f32 or f64");
  return type == f16 ? 11 : type == bf16 ? 8 : type == f32 ? 24 : 31;
}

}  // namespace

Tensor random_bits(const Shape& shape, const Scalar& seed, Caller at) {
  const Call call("random_bits", at);
  return draw(shape, seed, [](const Words& words) {
    return cast_unsigned(words[0], i64) | cast(words[1], i64) << 32;
  });
}

// It draws only as many bits as the type holds, so that nothing rounds up to 1.
Tensor random_uniform(const Shape& shape, const Scalar& seed, DType type, Caller at) {
  const Call call("random_uniform", at);
  const int bits = precision_of(type);
  return draw(shape, seed, [&](const Words& words) {
    const Scalar first = fraction_of(words[0], bits, wide_type(type));
    return type == f64 ? first + fraction_of(words[1], 53 - bits, f64) * 0x1p-31
                       : cast(first, type);
  });
}

// The method of Box and Muller.
Tensor random_normal(const Shape& shape, const Scalar& seed, DType type, Caller at) {
  const Call call("random_normal", at);
  const DType wide = wide_type(type);
  const int bits = std::max(precision_of(type), precision_of(wide));
  return draw(shape, seed, [&](const Words& words) {
    const Scalar radius = sqrt(-2 * log(1 - fraction_of(words[0], bits, wide)));
    return cast(radius * cos(2 * std::numbers::pi * fraction_of(words[1], bits, wide)), type);
  });
}

}  // namespace kiln::ops
