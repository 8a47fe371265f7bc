// What kiln prefers, in cases where a search once found better. The random schedules show that any
// of these is right.
#include "kiln/kiln.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

std::string preferred(const std::string& text) {
  return schedule_of(Program::parse(text), {.target = "cpu:x86-64-v4"}).text();
}

TEST_CASE("a scan beside a heavier reduction gets enough rows to fill its lanes") {
  CHECK_THAT(preferred(R"(
    func @f(%a: f32[5000, 80], %c: f32[5000, 80, 4]) -> f32[5000, 4] {
      %t = scan (i < 5000; k < 80) carry (%p = f32(1)) { %p * %a[i, k] }
      %y = reduce maximum (i < 5000, j < 4; k < 80) from f32(0) { %t[i, k] * %c[i, k, j] }
      return %y
    })"),
             has("tile = [16]") && has("nest0.scalar = false"));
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

TEST_CASE("a small matrix is one register block") {
  CHECK_THAT(preferred(R"(
    func @f(%a: f32[B, 10, 20], %b: f32[B, 20, 14]) -> f32[B, 10, 14] {
      %y = reduce add (b < B, m < 10, n < 14; k < 20) from f32(0) { %a[b, m, k] * %b[b, k, n] }
      return %y
    })"),
             has("block_rows = 10") && has("block_k = 20"));
}

}  // namespace
}  // namespace kiln::test
