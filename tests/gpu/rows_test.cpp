// Elementwise kernels, reductions and updates on a GPU.
#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "gpu/harness.h"

namespace kiln::test {
namespace {

std::string softmax_over(const std::string& rows, const std::string& length) {
  return fmt::format(R"(
    func @f(%x: f32[{0}, {1}]) -> f32[{0}, {1}] {{
      %max = reduce maximum (i < {0}; j < {1}) from f32(-inf) {{ %x[i, j] }}
      %sum = reduce add (i < {0}; j < {1}) from f32(0) {{ exp(%x[i, j] - %max[i]) }}
      %y = generic (i < {0}, j < {1}) {{ exp(%x[i, j] - %max[i]) / %sum[i] }}
      return %y
    }})",
                     rows, length);
}

bool uses_whole_sectors(const Launched& launched) {
  return launched.traffic.requested_bytes == launched.traffic.transaction_bytes;
}

TEST_CASE("an elementwise kernel takes wide runs in the calls whose sizes allow them") {
  const Simulated add(R"(
    func @f(%x: bf16[M, N], %bias: bf16[N]) -> bf16[M, N] {
      %y = generic (i < M, j < N) { %x[i, j] * %bias[j] }
      return %y
    })",
                      GENERATE(from_range(kBothVendors)));
  const Launched even = add.run({{"M", 37}, {"N", 80}});
  CHECK(even.descriptions == "generic; runs of 8\n");
  CHECK(uses_whole_sectors(even));
  CHECK(add.run({{"M", 37}, {"N", 81}}).descriptions == "generic; runs of 1\n");
  CHECK(add.run({{"M", 0}, {"N", 8}}).kernels == 0);
}

TEST_CASE("runs stay right where an operand is shifted, reversed, repeated or padded") {
  const std::string subscript = GENERATE("j + 1", "j + 4", "j - 3", "63 - j", "j / 2", "%at[j]");
  CAPTURE(subscript);
  const Simulated read(fmt::format(R"(
    func @f(%x: f32[M, 64], %at: i64[64]) -> f32[M, 64] {{
      %y = generic (i < M, j < 64) {{ %x[i, {}] }}
      return %y
    }})",
                                   subscript),
                       "sm_90");
  CHECK_THAT(read.run({{"M", 5}}).descriptions, has("runs of 4"));
}

TEST_CASE("an idle thread reads nothing of a tensor whose size is an argument") {
  const Simulated first_row(R"(
    func @f(%rows: i8, %x: f32[M, N]) -> f32[N] {
      size M = %rows[0]
      %y = generic (j < N) { %x[0, j] }
      return %y
    })",
                            "gfx942");
  first_row.run({{"M", 2}, {"N", 7}});
}

TEST_CASE("a transpose moves whole sectors, and has no bank conflicts") {
  const std::string type = GENERATE("f32", "f16");
  const Simulated transpose(fmt::format(R"(
    func @f(%x: {0}[B, M, N]) -> {0}[B, N, M] {{
      %y = generic (b < B, j < N, i < M) {{ -%x[b, i, j] }}
      return %y
    }})",
                                        type),
                            GENERATE(from_range(kBothVendors)));
  const Launched even = transpose.run({{"B", 2}, {"M", 64}, {"N", 128}});
  CHECK_THAT(even.descriptions, has("transposed through shared memory"));
  CHECK(uses_whole_sectors(even));
  if (type == "f32") CHECK(even.traffic.bank_conflicts == 0);
  transpose.run({{"B", 2}, {"M", 72}, {"N", 8}});
  transpose.run({{"B", 1}, {"M", 33}, {"N", 67}});
}

TEST_CASE("a row of static length is read once, and its exponentials are kept") {
  const std::string chip = GENERATE(from_range(kBothVendors));
  const int length = GENERATE(8, 104, 2048);
  CAPTURE(chip, length);
  const std::string text = softmax_over("M", std::to_string(length));
  const Launched launched = Simulated(text, chip).run({{"M", 5}});
  CHECK(launched.kernels == 1);
  CHECK(launched.traffic.requested_bytes == 2 * 5 * length * 4);
  CHECK(uses_whole_sectors(launched));
  const std::string code = llvm_of(text, chip);
  CHECK(count_of(code, "call float @llvm.exp2") == 4 * count_of(code, "store <4 x float>"));
}

TEST_CASE("a row of dynamic length gets a subgroup if it is short, and a workgroup if not") {
  const Simulated softmax(softmax_over("M", "N"), "sm_90");
  CHECK_THAT(softmax.run({{"M", 9}, {"N", 1024}}).descriptions, has("32 threads to a row"));
  CHECK_THAT(softmax.run({{"M", 2}, {"N", 1028}}).descriptions, has("256 threads to a row"));
  for (const int length : {0, 1, 33, 1025}) softmax.run({{"M", 3}, {"N", length}});
}

TEST_CASE("a few long rows are split across workgroups") {
  const Launched launched =
      Simulated(softmax_over(GENERATE("2", "M"), "33000"), "gfx942").run({{"M", 2}});
  CHECK(launched.kernels == 3);
  CHECK(launched.traffic.uncached_bytes < 1.6 * 2 * (2 * 33000 * 4));
}

TEST_CASE("a part of a softmax's row may be wholly masked") {
  std::vector<float> row(33000, -std::numeric_limits<float>::infinity());
  row[20000] = row[32999] = -200;
  Simulated(softmax_over("1", "33000"), "sm_90").run_on({make_array(f32, {1, 33000}, row)});
}

TEST_CASE("long rows of odd length are read in aligned runs") {
  const std::string text = softmax_over("M", GENERATE("N", "1301"));
  const Simulated softmax(text, GENERATE(from_range(kBothVendors)));
  const Launched launched = softmax.run({{"M", 5}, {"N", 1301}});
  CHECK_THAT(launched.descriptions, has("runs of 4"));
  CHECK(launched.traffic.transaction_bytes < 1.1 * launched.traffic.requested_bytes);
  const Simulated shortest(softmax_over("M", "3"), "sm_90", {}, {"align_rows = true"});
  CHECK_THAT(shortest.run({{"M", 9}}).descriptions, has("runs of 4"));
}

TEST_CASE("fp8 converts in hardware, with the promised bits") {
  const auto [chip, type] = GENERATE(table<std::string, std::string>({{"sm_89", "f8E4M3FN"},
                                                                      {"sm_90", "f8E5M2"},
                                                                      {"gfx942", "f8E4M3FNUZ"},
                                                                      {"gfx950", "f8E5M2"}}));
  const std::string text = fmt::format(R"(
    func @f(%x: f32[N]) -> ({0}[N], f32[256]) {{
      %y = generic (i < N) {{ fcast<{0}>(%x[i]) }}
      %z = generic (i < 256) {{ fcast<f32>(bitcast<{0}>(itrunc<i8>(i))) }}
      return %y, %z
    }})",
                                       type);
  CHECK_THAT(llvm_of(text, chip), has("x2.to.f16x2") || has("amdgcn.cvt.f32"));
  std::vector<float> edges;
  for (const float x : {0.0F, 1e-9F, 0x1p-10F, 0.3F, 448.0F, 464.0F, 464.1F, 61439.0F, 61440.0F,
                        1e30F, INFINITY, NAN})
    edges.insert(edges.end(), {x, -x});
  Simulated(text, chip).run_on({make_array(f32, {std::ssize(edges)}, edges)});
}

TEST_CASE("every type and kind of combiner crosses threads") {
  const auto [combiner, type, initial] =
      GENERATE(table<std::string, std::string, std::string>({{"add", "f64", "3"},
                                                             {"xor", "i8", "5"},
                                                             {"smax", "i64", "-9"},
                                                             {"umin", "i16", "6"},
                                                             {"and", "i1", "true"},
                                                             {"minnum", "f16", "nan"},
                                                             {"mul", "i32", "3"}}));
  CAPTURE(combiner);
  const Simulated reduce(fmt::format(R"(
    func @f(%x: {1}[300, N]) -> {1}[300] {{
      %y = reduce {0} (i < 300; j < N) from {1}({2}) {{ %x[i, j] }}
      return %y
    }})",
                                     combiner, type, initial),
                         type == "f64" ? "gfx942" : "sm_80");
  for (const int length : {0, 3, 48}) reduce.run({{"N", length}});
}

TEST_CASE("an arg-max keeps the first of equal elements, whichever thread has it") {
  const Simulated argmax(R"(
    func @f(%x: i32[M, N]) -> (i32[M], i64[M]) {
      %best, %at = reduce sgt (i < M; j < N) from i32(6) { %x[i, j] }
      return %best, %at
    })",
                         GENERATE(from_range(kBothVendors)));
  for (const int length : {0, 2, 77, 4000}) argmax.run({{"M", 3}, {"N", length}});
}

TEST_CASE("a sum down columns reads whole rows") {
  const Simulated centre(R"(
    func @f(%x: f32[96, N]) -> f32[96, N] {
      %sum = reduce add (j < N; i < 96) from f32(1) { %x[i, j] }
      %y = generic (i < 96, j < N) { %x[i, j] - %sum[j] }
      return %y
    })",
                         GENERATE(from_range(kBothVendors)));
  const Launched launched = centre.run({{"N", 72}});
  CHECK_THAT(launched.descriptions, has("threads to each run of 4"));
  CHECK(uses_whole_sectors(launched));
  CHECK(launched.traffic.requested_bytes == 2 * 96 * 72 * 4);
  centre.run({{"N", 7}});
}

TEST_CASE("stages that read other threads' results wait for them") {
  const Simulated groups(R"(
    func @f(%x: f32[M, 256]) -> (f32[M, 256], f32[M]) {
      %top = reduce maximum (i < M, g < 8; j < 32) from f32(0) { abs(%x[i, 32*g + j]) }
      %y = generic (i < M, j < 256) { %x[i, j] * %top[i, 7 - j / 32] }
      %s = reduce add (i < M; j < 256) from f32(0) { %y[i, 255 - j] * %x[i, j] }
      return %y, %s
    })",
                         GENERATE(from_range(kBothVendors)));
  CHECK(groups.run({{"M", 11}}).kernels == 1);
}

TEST_CASE("ordered loops stay with one thread, and say so") {
  const std::string text = R"(
    func @f(%x: f32[M, N]) -> (f32[M], f32[M, N]) {
      %sum = reduce add (i < M; j < N) from f32(0) { %x[i, j] * 0.1 }
      %running = scan (i < M; j < N) carry (%a = f32(1)) { %a * 0.5 + %x[i, j] }
      return %sum, %running
    })";
  const Simulated strict(text, GENERATE(from_range(kBothVendors)), {.strict_fp = true});
  for (const int length : {8, 13})
    CHECK_THAT(strict.run({{"M", 70}, {"N", length}}).descriptions, has("(serial)"));
}

TEST_CASE("a team shares a running total along a row") {
  const auto [type, step] = GENERATE(
      table<std::string, std::string>({{"f32", "%a + %x[i, j] * 0.1 / 3"},
                                       {"i64", "select(eq(j, 0), %x[i, j], %a + %x[i, j])"},
                                       {"f64", "select(eq(j, 0), %a, maxnum(%a, %x[i, j - 1]))"}}));
  CAPTURE(step);
  const std::string text = fmt::format(R"(
    func @f(%x: {0}[M, N]) -> {0}[M, N] {{
      %y = scan (i < M; j < N) carry (%a = {0}(3)) {{ {1} }}
      return %y
    }})",
                                       type, step);
  const Simulated scan(text, type == "i64" ? "gfx942" : "sm_90");
  for (const int length : {1, 200, 1029, 4400}) {
    const Launched launched = scan.run({{"M", 2}, {"N", length}});
    CHECK_THAT(launched.descriptions, has("threads to a row") && !has("serial"));
  }
  if (type != "f32") return;
  const Simulated strict(text, "sm_90", {.strict_fp = true});
  CHECK_THAT(strict.run({{"M", 2}, {"N", 200}}).descriptions, has("serial"));
}

TEST_CASE("many sums down columns fit in shared memory") {
  std::string body;
  std::string total = "f64(0)";
  for (int k = 0; k < 20; ++k) {
    body += fmt::format("%s{0} = reduce add (j < N; i < 32) from f64(0) {{ %x[i, j] + {0} }}\n", k);
    total += fmt::format(" + %s{}[j]", k);
  }
  const Simulated sums(fmt::format(R"(
    func @f(%x: f64[32, N]) -> f64[N] {{
      {}
      %y = generic (j < N) {{ {} }}
      return %y
    }})",
                                   body, total),
                       "gfx942");
  CHECK(sums.run({{"N", 6}}).kernels == 1);
}

TEST_CASE("a result may replace the operand that its row was computed from") {
  const Simulated update(R"(
    func @f(%x: f32[M, 512], %top: f32[M]) -> (f32[M, 512] alias %x, f32[M] alias %top) {
      %sum = reduce add (i < M; j < 512) from f32(0) { %x[i, 511 - j] }
      %max = reduce maximum (i < M; j < 512) from %top[i] { %x[i, j] }
      %y = generic (i < M, j < 512) { %x[i, j] - %sum[i] * %max[i] }
      return %y, %max
    })",
                         GENERATE(from_range(kBothVendors)));
  update.run({{"M", 5}});
}

TEST_CASE("a scatter keeps the order of points that share a place") {
  const std::string place = GENERATE("%at[k], j", "%at[k], 0", "0, j / 2");
  CAPTURE(place);
  const Simulated scatter(fmt::format(R"(
    func @f(%t: i32[6, 16], %at: i64[K], %u: i32[K, 16]) -> i32[6, 16] {{
      %y = scatter %t (k < K, j < 16) at [{}] else skip carry (%old) {{ %old * 3 + %u[k, j] }}
      return %y
    }})",
                                      place),
                          "sm_90");
  scatter.run({{"K", 21}});
}

TEST_CASE("the exponential and bf16 rounding keep their special values on a GPU") {
  const Simulated math(R"(
    func @f(%x: f32[N]) -> (f32[N], bf16[N]) {
      %e = generic (i < N) { exp(%x[i]) }
      %b = generic (i < N) { fcast<bf16>(%x[i] - %x[i] * 0) }
      return %e, %b
    })",
                       GENERATE(from_range(kBothVendors)));
  const std::vector<float> values = {0,        -0.0F,     1e-40F, 88.72F,     88.73F,
                                     127.9F,   128,       3e38F,  -87.4F,     -103,
                                     INFINITY, -INFINITY, NAN,    1.00390625F};
  math.run_on({make_array(f32, {std::ssize(values)}, values)});
}

}  // namespace
}  // namespace kiln::test
