// A residual add, RMSNorm and quantization to fp8: three results, for any number of tokens.
#include <kiln/kiln.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "example.h"

namespace {

constexpr std::int64_t kWidth = 4096;

kiln::Program rmsnorm_fp8() {
  using kiln::bf16, kiln::f32;
  kiln::Builder b("rmsnorm_fp8");
  const auto tokens = b.dim("tokens");
  const auto residual = b.input("residual", bf16, {tokens, kWidth});
  const auto update = b.input("update", f32, {tokens, kWidth});
  const auto scale = b.scalar_input("scale", f32);
  const auto weight = b.input("weight", bf16, {kWidth});
  const auto step = b.scalar_input("step", f32);

  const auto x = kiln::cast(residual, f32) + update * scale;
  const auto y = kiln::rms_norm(x, kiln::cast(weight, f32), 1e-5);
  b.output(x);
  b.output(y);
  b.output(kiln::cast(kiln::clamp(y / step, -240, 240), kiln::f8E4M3FNUZ));
  return b.finish();
}

std::vector<std::uint16_t> random_bf16(std::size_t count) {
  std::vector<std::uint16_t> bits;
  for (const float value : random_floats(count))
    bits.push_back(std::bit_cast<std::uint32_t>(value) >> 16);
  return bits;
}

double from_bf16(std::uint16_t bits) { return decode(bits, 8, 7, 127); }
double from_fp8(std::uint8_t bits) { return decode(bits, 4, 3, 8); }

}  // namespace

int main() {
  const kiln::Module module = kiln::compile(rmsnorm_fp8(), {.target = "cpu"});
  Checker checker;

  // One compilation serves every length.
  for (const std::int64_t tokens : {1, 7}) {
    const std::size_t count = tokens * kWidth;
    const auto residual = random_bf16(count);
    const auto update = random_floats(count);
    const auto weight = random_bf16(kWidth);
    const float scale = 0.5F;
    const float step = 0.01F;
    std::vector<float> xs(count);
    std::vector<float> ys(count);
    std::vector<std::uint8_t> qs(count);

    const kiln::Extents shape{tokens, kWidth};
    module.function("rmsnorm_fp8")(
        {kiln::view(residual, kiln::bf16, shape), kiln::view(update, shape), kiln::view(&scale, {}),
         kiln::view(weight, kiln::bf16, {kWidth}), kiln::view(&step, {})},
        {kiln::view(xs, shape), kiln::view(ys, shape), kiln::view(qs, kiln::f8E4M3FNUZ, shape)});

    const auto x = [&](std::size_t k) { return from_bf16(residual[k]) + update[k] * scale; };
    for (std::size_t row = 0; row < count; row += kWidth) {
      double squares = 0;
      for (std::size_t k = row; k < row + kWidth; ++k) squares += x(k) * x(k);
      for (std::size_t k = row; k < row + kWidth; ++k) {
        const double y = x(k) / std::sqrt(squares / kWidth + 1e-5) * from_bf16(weight[k - row]);
        const double q = std::clamp(y / step, -240.0, 240.0);
        checker.expect(xs[k], x(k), 1e-6);
        checker.expect(ys[k], y, 1e-4);
        checker.expect(from_fp8(qs[k]), q, std::abs(q) / 16 + 1e-3);  // three bits of mantissa
      }
    }
  }
  return checker.report();
}
