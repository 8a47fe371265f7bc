// What kiln prefers, in cases where a search once found better. The random schedules show that any
// of these is right.
#include "kiln/kiln.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

constexpr const char* kAvx2Target = "cpu:x86-64-v3";

std::string preferred(const std::string& text, const char* target = "cpu:x86-64-v4") {
  return schedule_of(Program::parse(text), {.target = target}).text();
}

TEST_CASE("a scan beside a heavier reduction gets enough rows to fill its lanes") {
  CHECK_THAT(preferred(R"(
    func @f(%a: f32[5000, 80], %c: f32[5000, 80, 4]) -> f32[5000, 4] {
      %t = scan (i < 5000; k < 80) carry (%p = f32(1)) { %p * %a[i, k] }
      %y = reduce maximum (i < 5000, j < 4; k < 80) from f32(0) { %t[i, k] * %c[i, k, j] }
      return %y
    })"),
             has("tile = [16]") && has("vector = [0, "));
}

TEST_CASE("a record too large for the registers is summed a part at a time") {
  CHECK_THAT(preferred(R"(
    func @f(%a: f32[9000, 12, 3], %b: f32[9000, 12]) -> f32[9000, 3] {
      %y = reduce add (i < 9000, j < 3; k < 12) from f32(0) { %a[i, k, j] * %b[i, k] }
      return %y
    })"),
             has("unroll = [1, 3, 3]"));
}

TEST_CASE("a sum down columns takes fewer rows at once if it has more to do for each") {
  const auto summing = [](const std::string& term) {
    return preferred(
        "func @f(%a: f32[64, 65536], %b: f32[64, 65536]) -> f32[65536] {\n"
        "%y = reduce add (j < 65536; i < 64) from f32(0) { " +
        term + " }\nreturn %y }");
  };
  CHECK_THAT(summing("%a[i, j]"), has("reduction_block = 4"));
  CHECK_THAT(summing("%a[i, j] * %b[i, j]"), has("reduction_block = 2"));
  CHECK_THAT(summing("erf(%a[i, j]) * exp(%b[i, j])"), has("reduction_block = 1"));
}

TEST_CASE("a padded window is unrolled, and rows share its masks or its loads") {
  const auto filter = [](const std::string& rows) {
    return preferred(R"(
      func @f(%x: f32[40, 60, 60], %w: f32[40, 3, 3]) -> f32[40, 60, 60] {
        %y = reduce add (c < 40, i < 60, j < 60; )" +
                     rows + R"(, s < 3) from f32(0) { %x[c, i + r, j + s - 1] * %w[c, r, s] }
        return %y
      })");
  };
  CHECK_THAT(filter("r < 1"), has(", 3]") && has("rows_inside = true"));
  CHECK_THAT(filter("r < 3"), has("unroll = [1, 8, 1, 3, 3]") && has("tile = [1, 60, 60]"));
  CHECK_THAT(filter("r < 5"), has(", 1, 1, 3]"));
}

TEST_CASE("a nest with very many short loops is priced from its innermost") {
  std::string loops = "k0 < 2";
  std::string sum = "k0";
  for (int k = 1; k < 30; ++k) {
    loops += ", k" + std::to_string(k) + " < 2";
    sum += " + k" + std::to_string(k);
  }
  CHECK_THAT(preferred("func @f(%x: f32[N]) -> f32[64] {\n%y = reduce maximum (i < 64; " + loops +
                       ") from f32(0) { %x[i + " + sum + "] }\nreturn %y }"),
             has("unroll = [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,"));
}

TEST_CASE("a product takes the shorter step, and tiny dynamic ones finish in registers") {
  CHECK_THAT(preferred(R"(
    func @f(%x: f32[512], %w: f32[512, 512, 4]) -> f32[512] {
      %y = reduce add (n < 512; k < 512) from f32(0) { %x[k] * %w[k, n, 1] }
      return %y
    })"),
             has("vector_along_k = false"));
  CHECK_THAT(preferred(R"(
    func @f(%a: f32[B, M, K], %b: f32[B, K, N]) -> f32[B, M, N] {
      %y = reduce add (i < B, m < M, n < N; k < K) from f32(0) { %a[i, m, k] * %b[i, k, n] }
      return %y
    })"),
             has("streamed.epilogue_in_registers = true"));
}

TEST_CASE("few rows stream past a long sum, but not past a short one") {
  const auto product = [](const std::string& k) {
    return preferred("func @f(%a: f32[9, " + k + "], %b: f32[640, " + k + "]) -> f32[9, 640] {\n" +
                     "%y = reduce add (m < 9, n < 640; k < " + k +
                     ") from f32(0) { %a[m, k] * %b[n, k] }\nreturn %y }");
  };
  CHECK_THAT(product("2000"), has("vector_along_k = true"));
  CHECK_THAT(product("48"), has("pack_b = true"));
}

TEST_CASE("a small matrix is one register block") {
  CHECK_THAT(preferred(R"(
    func @f(%a: f32[B, 10, 20], %b: f32[B, 20, 14]) -> f32[B, 10, 14] {
      %y = reduce add (b < B, m < 10, n < 14; k < 20) from f32(0) { %a[b, m, k] * %b[b, k, n] }
      return %y
    })"),
             has("block_rows = 10") && has("block_k = 20"));
}

TEST_CASE("one vector of short records stays in registers while a table passes") {
  const auto nearest = [](const std::string& n) {
    return preferred("func @f(%p: f32[" + n + ", 16], %c: f32[64, 16]) -> f32[" + n + "] {\n" +
                         "%d = reduce add (i < " + n +
                         ", j < 64; k < 16) from f32(0) { abs(%p[i, k] - %c[j, k]) }\n" +
                         "%y = reduce minimum (i < " + n +
                         "; j < 64) from f32(inf) { %d[i, j] }\nreturn %y }",
                     kAvx2Target);
  };
  CHECK_THAT(nearest("20000"), has("vector = [0, 0]") && has("tile = [8]"));
  CHECK_THAT(nearest("20001"), has("vector = [0, 0]") && !has("tile = [8]"));
}

TEST_CASE("rows are transposed half a register at a time, where its halves shuffle slowly") {
  const std::string scan = R"(
    func @f(%x: f32[4000, 200]) -> f32[4000, 200] {
      %y = scan (i < 4000; k < 200) carry (%s = f32(0)) { %s + %x[i, k] }
      return %y
    })";
  CHECK_THAT(preferred(scan, kAvx2Target), has("unroll = [1, 4]"));
  CHECK_THAT(preferred(scan), !has("unroll = [1, 4]"));
}

TEST_CASE("transposed tiles follow the results if another operand does") {
  const auto adding = [](const std::string& term) {
    return preferred(
        "func @f(%a: f32[1100, 1100], %b: f32[1100, 1100]) -> f32[1100, 1100] {\n"
        "%y = generic (i < 1100, j < 1100) { %b[j, i] + " +
        term + " }\nreturn %y }");
  };
  CHECK_THAT(adding("1"), has("fastest = 0"));
  CHECK_THAT(adding("%a[i, j]"), has("fastest = 1"));
}

TEST_CASE("few rows run inside the vector loop, as each vector passes over them all") {
  CHECK_THAT(preferred(R"(
    func @f(%x: f16[500, 64, 128], %w: f16[500, 128]) -> f16[500, 64, 128] {
      %y = generic (i < 500, j < 64, k < 128) {
        fcast<f16>(fcast<f32>(%x[i, j, k]) * exp(fcast<f32>(%w[i, k])))
      }
      return %y
    })",
                       kAvx2Target),
             has("rows_inside = true") && has("tile = [1, 8, 128]"));
}

TEST_CASE("a nest with its lanes across short rows gets several trips") {
  CHECK_THAT(preferred(R"(
    func @f(%x: f32[90000, 7], %m: f32[7, 7]) -> f32[90000] {
      %t = reduce add (i < 90000, j < 7; k < 7) from f32(0) { %x[i, k] * %m[k, j] }
      %y = reduce add (i < 90000; j < 7) from f32(0) { %t[i, j] * %x[i, j] }
      return %y
    })",
                       kAvx2Target),
             has("tile = [64]") && has("vector = [0, 0]"));
}

TEST_CASE("a tiny sum ends in registers, even if its panel is not whole") {
  CHECK_THAT(preferred(R"(
    func @f(%a: f32[B, 14, 10], %b: f32[B, 10, 14]) -> f32[B, 14, 14] {
      %y = reduce add (b < B, m < 14, n < 14; k < 10) from f32(0) { %a[b, m, k] * %b[b, k, n] }
      return %y
    })",
                       kAvx2Target),
             has("epilogue_in_registers = true"));
}

TEST_CASE("rows are jammed if they share work or wait for their sums, and not otherwise") {
  const auto summing = [](const std::string& term) {
    return preferred(
        "func @f(%x: f32[800, 96]) -> f32[800] {\n"
        "%y = reduce add (i < 800; j < 96) from f32(0) { " +
            term + " }\nreturn %y }",
        kAvx2Target);
  };
  CHECK_THAT(summing("%x[i, j]"), has("unroll = [4, 1]"));
  CHECK_THAT(summing("erf(%x[i, j])"), has("unroll = [1, 1]"));
  CHECK_THAT(preferred(R"(
    func @f(%p: f32[900, 3]) -> f32[900, 900] {
      %y = reduce add (i < 900, j < 900; k < 3) from f32(0) { abs(%p[i, k] - %p[j, k]) }
      return %y
    })",
                       kAvx2Target),
             has("unroll = [4, 1, 3]") || has("rows_inside = true"));
}

TEST_CASE("copies of a large slab are written together") {
  CHECK_THAT(preferred(R"(
    func @f(%x: f32[6, 90000]) -> f32[18, 90000] {
      %y = generic (i < 18, j < 90000) { %x[i / 3, j] }
      return %y
    })",
                       kAvx2Target),
             has("unroll = [3, 1]"));
}

TEST_CASE("passes over short records take turns quickly") {
  CHECK_THAT(preferred(R"(
    func @f(%x: f32[300000, 6]) -> f32[300000, 6] {
      %s = reduce add (i < 300000; j < 6) from f32(0) { %x[i, j] }
      %y = generic (i < 300000, j < 6) { %x[i, j] / %s[i] }
      return %y
    })",
                       kAvx2Target),
             has("tile = [32]"));
}

TEST_CASE("a transposed tile has two vectors on each side, unless its results stream") {
  const auto transposing = [](const std::string& n, const char* target) {
    return preferred("func @f(%x: f32[" + n + ", " + n + "]) -> f32[" + n + ", " + n + "] {\n" +
                         "%y = generic (i < " + n + ", j < " + n + ") { %x[j, i] }\nreturn %y }",
                     target);
  };
  CHECK_THAT(transposing("900", kAvx2Target), has("tile = [16, 16]") && has("rows_inside = true"));
  CHECK_THAT(transposing("9000", kAvx2Target), has("tile = [16, 32]"));
  CHECK_THAT(transposing("900", "cpu:x86-64-v4"), has("tile = [32, 32]"));
}

TEST_CASE("columns are summed in blocks if their rows collide, but not in the cache under a mask") {
  const auto summing = [](const std::string& rows, const std::string& n) {
    return preferred("func @f(%x: f32[" + rows + ", " + n + "]) -> f32[" + n + "] {\n" +
                         "%y = reduce add (j < " + n + "; i < " + rows +
                         ") from f32(0) { %x[i, j] }\nreturn %y }",
                     kAvx2Target);
  };
  CHECK_THAT(summing("20", "65536"), has("reduction_block = 4"));
  CHECK_THAT(summing("21", "65536"), has("reduction_block = 7"));
  CHECK_THAT(summing("20", "65000"), has("reduction_block = 0"));
  CHECK_THAT(summing("60", "104"), has("reduction_block = 4"));
  CHECK_THAT(summing("60", "101"), has("reduction_block = 0"));
}

TEST_CASE("a sliding window takes blocks of keys that suit its width") {
  const auto attending = [](const std::string& width) {
    return preferred(R"(
      func @f(%q: f32[8192, 64], %k: f32[8192, 64], %v: f32[8192, 64]) -> f32[8192, 64] {
        %y = attention (i < 8192, c < 64; j < 8192) from f32(0) {
          %dot = lanes (d < 64) add from f32(0) { %q[i, d] * %k[j, d] }
          %is_seen = and(sle(j, i), sgt(j + )" +
                         width + R"(, i))
          yield select(%is_seen, %dot, f32(-inf)), %v[j, c]
        }
        return %y
      })",
                     kAvx2Target);
  };
  CHECK_THAT(attending("100"), has("block_k = 16"));
  CHECK_THAT(attending("1000"), has("block_k = 48"));
  CHECK_THAT(attending("5000"), has("block_k = 96"));
}

TEST_CASE("a batch that lies across the rows does not keep the operands from swapping") {
  CHECK_THAT(preferred(R"(
    func @f(%x: f32[5, 150, 96], %w: f32[150, 150]) -> f32[5, 150, 96] {
      %t = reduce add (b < 5, c < 96, n < 150; k < 150) from f32(0) { %x[b, k, c] * %w[n, k] }
      %y = generic (b < 5, n < 150, c < 96) { %t[b, c, n] + %x[b, n, c] }
      return %y
    })",
                       kAvx2Target),
             has("transpose_results = false") && has("pack_a = false"));
}

}  // namespace
}  // namespace kiln::test
