// Flash attention on a GPU.
#include <fmt/core.h>

#include <bit>
#include <numbers>

#include "gpu/harness.h"

namespace kiln::test {
namespace {

// Two query heads share each head of keys. `score` is over %dot, the query i and the key j.
std::string grouped_heads(const std::string& type, const std::string& depth,
                          const std::string& columns, const std::string& score) {
  return fmt::format(R"(
    func @f(%q: {0}[2, M, {1}], %k: {0}[1, K, {1}], %v: {0}[1, K, {2}]) -> f32[2, M, {2}] {{
      %y = attention (h < 2, i < M, n < {2}; j < K) from f32(0) {{
        %dot = lanes (d < {1}) add from f32(0) {{
          fcast<f32>(%q[h, i, d]) * fcast<f32>(%k[h / 2, j, d])
        }}
        yield {3}, fcast<f32>(%v[h / 2, j, n])
      }}
      return %y
    }})",
                     type, depth, columns, score);
}

const std::string kCausal = "select(sle(j, i), %dot * 0.03125, f32(-inf))";

TEST_CASE("attention is right for few queries and for many") {
  const auto [chip, type] = GENERATE(table<std::string, std::string>({{"sm_90", "f16"},
                                                                      {"sm_80", "f32"},
                                                                      {"gfx942", "bf16"},
                                                                      {"gfx1100", "f16"},
                                                                      {"gfx950", "f16"},
                                                                      {"gfx1201", "bf16"},
                                                                      {"sm_75", "f16"},
                                                                      {"sm_90a", "bf16"}}));
  CAPTURE(chip, type);
  const Simulated attention(grouped_heads(type, "24", "8", "%dot * 0.03125"), chip);
  const Launched prefill = attention.run({{"M", 35}, {"K", 70}});
  CHECK(prefill.kernels == 1);
  CHECK_THAT(prefill.descriptions, has(type == "f32"      ? "multiply-adds"
                                       : chip == "sm_90a" ? "warpgroups"
                                                          : "matrix instructions"));
  const Launched decode = attention.run({{"M", 1}, {"K", 300}});
  CHECK_THAT(decode.descriptions, has("16 queries") && has("; in parts\nreduce maximum"));
  CHECK(decode.kernels == 2);
  attention.run({{"M", 2}, {"K", 0}});
  attention.run({{"M", 9}, {"K", 0}});
}

TEST_CASE("attention takes any depth and any number of columns") {
  const Simulated attention(grouped_heads("f16", "D", "N", "%dot * 0.015625"),
                            GENERATE(from_range(kBothVendors)));
  attention.run({{"M", 9}, {"K", 20}, {"D", 72}, {"N", 72}});
  attention.run({{"M", 3}, {"K", 35}, {"D", 67}, {"N", 3}});
  attention.run({{"M", 1}, {"K", 5}, {"D", 0}, {"N", 8}});
  CHECK(attention.run({{"M", 1}, {"K", 300}, {"D", 8}, {"N", 0}}).kernels == 0);
}

TEST_CASE("attention does not read the keys that its mask rules out") {
  const Simulated causal(grouped_heads("bf16", "16", "16", kCausal), "sm_90");
  for (const int queries : {2, 20}) {
    const auto bytes = [&](int keys) {
      return causal.run({{"M", queries}, {"K", keys}}).traffic.requested_bytes;
    };
    CHECK(bytes(128) == bytes(64));
  }
}

TEST_CASE("a constant scale waits until the highest score has been subtracted") {
  const std::string text =
      grouped_heads("f16", "16", "16", "select(sle(j, i), %dot * 0.1, f32(-inf))");
  const double folded = static_cast<float>(0.1F * std::numbers::log2e);
  CHECK_THAT(
      llvm_of(text, "sm_80"),
      has("ex2.approx.ftz") && has(fmt::format("{:X}", std::bit_cast<std::uint64_t>(folded))));
  Simulated(text, "sm_80").run({{"M", 20}, {"K", 70}});
  // Here the mask sees the scaled product.
  Simulated(
      grouped_heads("f16", "16", "16", "select(olt(%dot * 0.125, 2), %dot * 0.125, f32(-inf))"),
      "sm_80")
      .run({{"M", 20}, {"K", 70}});
}

TEST_CASE("a part of the keys that is wholly masked leaves the others as they are") {
  const Simulated window(
      grouped_heads("f32", "4", "4", "select(sge(j, index(260*i + 130)), %dot * 0.125, f32(-inf))"),
      "gfx942");
  window.run({{"M", 2}, {"K", 300}});
}

TEST_CASE("attention needs neither a dot product nor columns") {
  const Simulated pooling(R"(
    func @f(%s: f64[M, K], %v: f64[M, K]) -> f64[M] {
      %y = attention (i < M; j < K) from f64(7) { %s[i, j], %v[i, j] }
      return %y
    })",
                          "sm_90");
  for (const int keys : {0, 37}) pooling.run({{"M", 3}, {"K", keys}});
}

TEST_CASE("attention may replace what its scores read") {
  const Simulated in_place(R"(
    func @f(%s: f32[23], %v: f32[40]) -> (f32[23] alias %s) {
      %y = attention (i < 23; j < 40) from f32(0) { %s[i], %v[j] }
      return %y
    })",
                           "gfx942");
  CHECK(in_place.run().kernels == 1);
}

}  // namespace
}  // namespace kiln::test
