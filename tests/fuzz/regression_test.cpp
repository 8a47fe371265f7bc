// Programs that once went wrong, or that no generator would write. Each runs in every setting.
#include "fuzz/trial.h"
#include "support/catch.h"

namespace kiln::fuzz {
namespace {

struct Regression {
  const char* name;
  const char* text;  // as `kiln_fuzz shrink` prints it
};

constexpr Regression kRegressions[] = {
    {"a size that only some orders of its symbols simplify", R"(
// M 10 N 11
func @f(%unused: i8[N], %x: i32[M, N]) -> i32[] {
  %y = reduce smin (; i < (N + 2) / 16, j < M, k < 16) from i32(0) { %x[1 % max(1, M), i + k] }
  return %y
})"},
    {"ops that only the compiler is meant to write", R"(
// M 5 N 37
func @f(%x: f32[M, N], %e: i8[N]) -> f32[M, N] {
  %y = group {
    %m = reduce maximum (i < M; j < N) partial axes [0] from f32(-inf) { %x[i, j] }
    %q = generic (i < M, j < N) axes [0] { scale(div_recip(%x[i, j], %m[i]), sitofp<f32>(%e[j])) }
    yield %q
  }
  return %y
})"},
    {"an fma reduction on a target without the instruction", R"(
// exact_sums 1 N 37
func @f(%x: i8[N]) -> f32[] {
  %y = reduce fma (; i < N) from f32(1) { sitofp<f32>(%x[i]) * f32(3) }
  return %y
})"},
    {"gathers of close elements: rising, falling, and running off both ends", R"(
// N 83
func @f(%x: f32[5, N], %k: i8[N], %h: f16[N]) -> (f32[5, 200], f32[5, N], i8[200], f16[200]) {
  %wider = generic (i < 5, j < 200) { %x[i, fptosi<i64>(sitofp<f32>(j) * f32(0.5)) - 3] }
  %mirror = generic (i < 5, j < N) { %x[i, N - 1 - fptosi<i64>(sitofp<f32>(j))] }
  %bytes = generic (j < 200) { %k[fptosi<i64>(abs(sitofp<f32>(j - 50)) * f32(1.9))] }
  %halves = generic (j < 200) { %h[fptosi<i64>(sitofp<f32>(j) * f32(0.415))] }
  return %wider, %mirror, %bytes, %halves
})"},
    {"a few columns of different lengths", R"(
// exact_sums 1 N 27
func @f(%x: i64[N, 11]) -> i64[10] {
  %y = reduce add (i < 10; j < min(N, i - 1)) from i64(5) { %x[j, i + 1] }
  return %y
})"},
    {"short rows of several widths and types", R"(
// exact_sums 1 N 83
func @f(%x: f64[N, 3], %k: i8[10, N], %h: bf16[N, 40]) -> (f64[3, N], i8[N, 10], bf16[N, 40]) {
  %planes = generic (j < 3, i < N) { %x[i, j] }
  %pixels = generic (i < N, j < 10) { %k[j, i] }
  %peaks = scan (i < N; j < 40) carry (%top = bf16(-inf)) { maximum(%top, %h[i, j]) }
  return %planes, %pixels, %peaks
})"},
    {"an f16 whose sign comes from an f64", R"(
func @f(%x: f16[]) -> f16[] {
  %y = generic () { asin(%x[]) }
  return %y
})"},
    {"products that overflow to NaN only if they are rounded", R"(
// exact_sums 0
func @f(%x: i8[5]) -> f8E4M3FNUZ[] {
  %y = reduce add (; i < 2) from f8E4M3FNUZ(1) {
    sitofp<f8E4M3FNUZ>(i64(64) - i * 128) * f8E4M3FNUZ(8)
  }
  return %y
})"},
    {"a guarded load whose upper lanes are known to be off", R"(
// exact_sums 1
func @f(%x: i32[16, 7]) -> (i32[16], i64[16]) {
  %least, %at = reduce slt (i < 16; j < 7) from i32(0) {
    %row = sext<i64>(%x[i, 0]) - 2 + i * 1000
    %divisor = %x[%row, j]
    srem(%x[i, j] * %divisor, %divisor)
  }
  return %least, %at
})"},
    {"narrowing stores whose edge is one lane", R"(
func @f(%x: i32[3, 17], %wide: i64[9], %few: i32[65]) -> (i8[3, 17], i32[9], i16[65]) {
  %y = generic (i < 3, j < 17) { itrunc<i8>(%x[i, j] * %x[i, 0]) }
  %z = generic (i < 9) { itrunc<i32>(lshr(%wide[i], 7)) }
  %w = generic (i < 65) { itrunc<i16>(lshr(%few[i], 7)) }
  return %y, %z, %w
})"},
    {"a sum of negative zeros over an odd number of bf16", R"(
// exact_sums 1
func @f(%a: i8[20, 35], %b: i8[35, 20]) -> f32[20, 20] {
  %y = reduce add (i < 20, j < 20; k < 35) from f32(-0) {
    fcast<f32>(uitofp<bf16>(%a[i, k]) * bf16(0)) * fcast<f32>(-uitofp<bf16>(%b[k, j]))
  }
  return %y
})"},
};

TEST_CASE("programs that once went wrong") {
  for (const Regression& regression : kRegressions) {
    for (const Setting& setting : settings()) {
      INFO(regression.name << " (" << setting.name << ")");
      CHECK_NOTHROW(run_trial(from_text(regression.text), setting, 1));
    }
  }
}

}  // namespace
}  // namespace kiln::fuzz
