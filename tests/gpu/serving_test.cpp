// The parts of a language model's step run in parallel kernels, with nothing for the host to
// decide.
#include <fmt/core.h>

#include "driver/emit.h"
#include "gpu/harness.h"

namespace kiln::test {
namespace {

TEST_CASE("a sort of bounded length needs no loop, and keeps only what is asked for") {
  const auto [length, first] = GENERATE(table<int, int>({{1, 1}, {37, 37}, {64, 3}, {3001, 50}}));
  CAPTURE(length, first);
  const Simulated top(fmt::format(R"(
    func @f(%x: f32[M, {0}]) -> i64[M, {1}] {{
      %y = sort %x first {1} by (%a, %b) {{ ogt(%a, %b) }}
      return %y
    }})",
                                  length, first),
                      GENERATE(from_range(kBothVendors)));
  const Launched launched = top.run({{"M", 2}});
  CHECK_THAT(launched.descriptions, !has("serial"));
  CHECK(launched.kernels <= 9);
}

TEST_CASE("rows that pick the same expert share matrix instructions") {
  const Simulated experts(R"(
    func @f(%x: f16[T, 64], %w: f16[3, 64, 64], %e: i8[T]) -> f32[T, 64] {
      %y = reduce fma (t < T, n < 64; k < 64) from f32(0) {
        %own = zext<i64>(urem(%e[t], 3))
        yield fcast<f32>(%x[t, k]) * fcast<f32>(%w[%own, n, k])
      }
      return %y
    })",
                          "sm_90");
  for (const int tokens : {1, 20, 100})
    CHECK_THAT(experts.run({{"T", tokens}}).descriptions,
               has("matrix instructions") && !has("serial"));
}

TEST_CASE("the sizes of grouped rows stay short enough to print and parse") {
  const Program experts = Program::parse(R"(
    func @f(%x: f32[T, K], %w: f32[3, N, K], %e: i64[T]) -> f32[T, N] {
      %y = reduce add (t < T, n < N; k < K) from f32(0) { %x[t, k] * %w[%e[t], n, k; else 0] }
      return %y
    })");
  const std::string code =
      driver::emit(experts, {.target = "sim:sm_90"}, driver::Artifact::kiln_ir);
  CHECK(code.size() < 200'000);
  check_round_trip(parse_one(code));
}

TEST_CASE("a product of 4-bit blocks takes dot products of bytes") {
  const std::string text = R"(
    func @f(%x: i8[T, 8, 32], %w: i8[70, 8, 16], %s: f16[70, 8]) -> f32[T, 70] {
      %d = reduce add (t < T, n < 70, b < 8; l < 32) from i32(0) {
        %nibble = and(lshr(%w[n, b, l % 16], itrunc<i8>(index(4 * (l / 16)))), 15)
        yield sext<i32>(%x[t, b, l]) * (zext<i32>(%nibble) - 8)
      }
      %y = reduce add (t < T, n < 70; b < 8) from f32(0) { sitofp<f32>(%d[t, n, b]) * fcast<f32>(%s[n, b]) }
      return %y
    })";
  const std::string chip = GENERATE(from_range(kBothVendors));
  CHECK_THAT(llvm_of(text, chip), has("idp4a") || has("sdot4"));
  CHECK_THAT(Simulated(text, chip).run({{"T", 2}}).descriptions,
             has("32 threads to each run") && !has("serial"));
}

}  // namespace
}  // namespace kiln::test
