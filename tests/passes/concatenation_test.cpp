// Concatenations whose parts are written in place.
#include <fmt/format.h>

#include "ir/print.h"
#include "passes/harness.h"

namespace kiln::test {
namespace {

// Two products side by side, and whatever `rest` computes as %z.
std::string joined(std::string_view rest) {
  return fmt::format(R"(
    func @f(%x: f32[M, 8], %w: f32[8, 16], %v: f32[8, 24]) -> (f32[M, 40], f32[M]) {{
      %a = reduce add (m < M, n < 16; k < 8) from f32(0) {{ %x[m, k] * %w[k, n] }}
      %p = reduce add (m < M, n < 24; k < 8) from f32(0) {{ %x[m, k] * %v[k, n] }}
      %b = generic (m < M, n < 24) {{ maximum(%p[m, n], 0) }}
      %y = generic (m < M, n < 40) {{ select(slt(n, 16), %a[m, n], %b[m, n - 16]) }}
      {}
      return %y, %z
    }})",
                     rest);
}

const std::vector<Sizes> kRowCounts{{{"M", 0}}, {{"M", 1}}, {{"M", 15}}};

TEST_CASE("products write their parts of a concatenation, where others read them") {
  const ir::Function function = lowered_and_checked(
      joined("%z = reduce add (m < M; n < 24) from f32(0) { %b[M - 1 - m, n] }"), kRowCounts);
  CHECK(temporaries(function).empty());
}

TEST_CASE("a part that is read beyond its end keeps its own memory") {
  const ir::Function function = lowered_and_checked(
      joined("%z = reduce add (m < M; n < 24) from f32(0) { %b[m, n - 1] }"), kRowCounts);
  CHECK(!temporaries(function).empty());
}

TEST_CASE("a concatenation that grows is one buffer") {
  const std::string text = R"(
    func @f(%x: f32[M, 16], %w: f32[16, 16], %v: f32[32, 16]) -> f32[M, 48] {
      %a = reduce add (m < M, n < 16; k < 16) from f32(0) { %x[m, k] * %w[k, n] }
      %two = generic (m < M, n < 32) { select(slt(n, 16), %x[m, n], %a[m, n - 16]) }
      %b = reduce add (m < M, n < 16; k < 32) from f32(0) { %two[m, k] * %v[k, n] }
      %y = generic (m < M, n < 48) { select(sge(n, 32), %b[m, n - 32], %two[m, n]) }
      return %y
    })";
  CHECK(temporaries(lowered_and_checked(text, kRowCounts)).empty());
  const ir::Function tiled = lowered(parse_one(text), "tile");
  check_round_trip(tiled);
  CHECK_THAT(ir::print(tiled), has(" at [0, 0]"));
  check_machine_code(text, kRowCounts);
}

TEST_CASE("one of an op's two results is a part of a concatenation, and the other is not") {
  const std::string text = R"(
    func @f(%x: f32[5, 16, 3], %y: i64[5, 15]) -> (f32[5, 16], i64[5, 31]) {
      %least, %at = reduce olt (i < 5, j < 16; k < 3) from f32(inf) { %x[i, j, k] }
      %more = reduce add (i < 5, j < 15; k < 5) from i64(0) { %y[i, j] * %y[k, j] }
      %joined = generic (i < 5, j < 31) { select(slt(j, i64(16)), %at[i, j], %more[i, j - 16]) }
      return %least, %joined
    })";
  lowered_and_checked(text, {{}}, with_every_rewrite());
}

TEST_CASE("a selection that is no concatenation is still computed") {
  const std::string element = GENERATE(
      as<std::string>(), "select(slt(n, 15), %a[m, n], %b[m, n - 16])",
      "select(slt(n, 16), %a[m, n], %b[m, n - 15])", "select(slt(n, 16), %a[m, n], %a[m, n - 16])");
  lowered_and_checked(fmt::format(R"(
    func @f(%x: f32[M, 16]) -> f32[M, 32] {{
      %a = scan (m < M; n < 16) axis 1 carry (%s = f32(0)) {{ %s + %x[m, n] }}
      %b = scan (m < M; n < 16) axis 1 carry (%s = f32(1)) {{ %s - %x[m, n] }}
      %y = generic (m < M, n < 32) {{ {} }}
      return %y
    }})",
                                  element),
                      kRowCounts, with_every_rewrite());
}

}  // namespace
}  // namespace kiln::test
