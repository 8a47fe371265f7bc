// The rules of `fill`, `pack` and `unpack`. `checked` also holds each to the interpreter.
#include <fmt/core.h>

#include "harness.h"
#include "ir/print.h"

using namespace kiln;
using namespace kiln::test;
using ir::Opcode;

namespace {

int count_packing(const ir::Function& function) {
  return count_ops(function, Opcode::pack) + count_ops(function, Opcode::unpack);
}

// What `simplify` makes of `%y`, which `ops` define.
std::string simplified_result(std::string_view type, std::string_view ops) {
  const std::string text = ir::print(checked("simplify", fmt::format(R"(
    func @f(%x: f32[M, N], %p: f32[M, N, 4], %s: f32) -> {} {{
      %zero = fill f32[] 0
      %two = fill f32[] 2
      {}
      return %y
    }})",
                                                                     type, ops)));
  const std::size_t start = text.find("%y = ");
  return start == std::string::npos ? text.substr(text.find("return"), 9)
                                    : text.substr(start + 5, text.find('\n', start) - start - 5);
}

}  // namespace

TEST_CASE("an unpack undoes a pack, whatever the padding") {
  const auto round_trip = [](const char* tiles, const char* axes, const char* rows) {
    return simplified_result(fmt::format("f32[{}, N]", rows), fmt::format(R"(
      %t = pack %x along [0, 1, 0] into f32[{}, N, 4] padding %s
      %y = unpack %t along {} into f32[{}, N])",
                                                                          tiles, axes, rows));
  };
  CHECK(round_trip("(M + 3) / 4", "[0, 1, 0]", "M") == "return %x");
  CHECK_THAT(round_trip("M / 4", "[0, 1, 0]", "M"), has("unpack"));            // rows are lost
  CHECK_THAT(round_trip("(M + 3) / 4", "[0, 1, 0]", "M + 1"), has("unpack"));  // padding shows
  CHECK_THAT(round_trip("(M + 3) / 4", "[0, 1, 1]", "M"), has("unpack"));
}

TEST_CASE("a tile size that may be zero keeps a pack and its unpack") {
  const auto remaining = [](const char* requirement, std::vector<Sizes> cases) {
    return count_packing(checked("simplify",
                                 fmt::format(R"(
      func @f(%x: f32[M], %tile: f32[T]) -> f32[M] {{
        {}
        %t = pack %x along [0, 0] into f32[(M + T - 1) / T, T]
        %y = unpack %t along [0, 0] into f32[M]
        return %y
      }})",
                                             requirement),
                                 std::move(cases)));
  };
  CHECK(remaining("require 1 <= T", {{{"M", 7}, {"T", 1}}, {{"M", 7}, {"T", 3}}}) == 0);
  CHECK(remaining("", {{{"M", 7}, {"T", 0}}}) == 2);
}

TEST_CASE("a pack undoes an unpack only if that dropped no padding") {
  const auto round_trip = [](const char* rows) {
    return simplified_result("f32[M, N, 4]", fmt::format(R"(
      %t = unpack %p along [0, 1, 0] into f32[{}, N]
      %y = pack %t along [0, 1, 0] into f32[M, N, 4] padding %two)",
                                                         rows));
  };
  CHECK(round_trip("4*M") == "return %p");
  CHECK_THAT(round_trip("max(4*M - 1, 0)"), has("pack %t") && has("padding %two"));
}

TEST_CASE("a pack of a fill is a fill, unless other padding shows") {
  const auto packed = [](const char* rows, const char* value, const char* padding) {
    return simplified_result("f32[(M + 3) / 4, 4]", fmt::format(R"(
      %t = fill f32[{}] {}
      %y = pack %t along [0, 0] into f32[(M + 3) / 4, 4] {})",
                                                                rows, value, padding));
  };
  CHECK(packed("M", "2", "padding %two") == "fill f32[(M + 3) / 4, 4] 2");
  CHECK(packed("M", "0", "") == "fill f32[(M + 3) / 4, 4] 0");
  CHECK(packed("4*((M + 3) / 4)", "3", "padding %s") == "fill f32[(M + 3) / 4, 4] 3");
  CHECK_THAT(packed("M", "-0", ""), has("pack %t"));
  CHECK_THAT(packed("M", "3", "padding %two"), has("pack %t"));
  CHECK_THAT(packed("M", "2", "padding %s"), has("pack %t"));
  CHECK_THAT(packed("M", "2", "padding %zero"), has("pack %t") && !has("padding"));
}

TEST_CASE("an unpack of a fill is a fill, unless it reaches past the tiles") {
  const auto unpacked = [](const char* tiles) {
    return simplified_result("f32[M]", fmt::format(R"(
      %t = fill f32[{}, 4] 2
      %y = unpack %t along [0, 0] into f32[M])",
                                                   tiles));
  };
  CHECK(unpacked("(M + 3) / 4") == "fill f32[M] 2");
  CHECK_THAT(unpacked("M / 4"), has("unpack"));
}

TEST_CASE("a read of a fill is its value, or zero out of range") {
  const auto read_at = [](const char* subscript) {
    return simplified_result("f32[M]", fmt::format(R"(
      %t = fill f32[M] 2
      %y = generic (i < M) {{ %t[{}] }})",
                                                   subscript));
  };
  CHECK(read_at("i") == "fill f32[M] 2");
  CHECK_THAT(read_at("i + 1"), has("select(") && has("f32(2), f32(0)"));
}

TEST_CASE("simplify merges equal fills and packs, and no others") {
  const ir::Function after = checked("simplify", R"(
    func @f(%x: f32[4, 4]) -> (i32[2], i32[2], f32[2], f32[4, 4, 2], f32[4, 4, 2], f32[4, 4, 2]) {
      %a = fill i32[2] 0
      %b = fill i32[2] 0
      %c = fill f32[2] 0
      %d = pack %x along [0, 1, 0] into f32[4, 4, 2]
      %e = pack %x along [0, 1, 0] into f32[4, 4, 2]
      %f = pack %x along [0, 1, 1] into f32[4, 4, 2]
      return %a, %b, %c, %d, %e, %f
    })");
  CHECK(count_ops(after, Opcode::fill) == 2);
  CHECK(count_ops(after, Opcode::pack) == 2);
}

TEST_CASE("a pack and an unpack fuse with what they read, and with their readers") {
  const ir::Function after = checked("inline", R"(
    func @f(%x: f32[M, N], %p: f32[N, 9, 4], %s: f32) -> f32[N, (M + 3) / 4, 4] {
      %u = unpack %p along [1, 0, 0] into f32[M, N]
      %sum = generic (i < M, j < N) { %x[i, j] + %u[i, j] }
      %t = pack %sum along [1, 0, 0] into f32[N, (M + 3) / 4, 4] padding %s
      %y = generic (j < N, o < (M + 3) / 4, i < 4) { %t[j, o, i + 1] * 3 }
      return %y
    })");
  CHECK(after.body.ops.size() == 1);
}

TEST_CASE("a padded pack of a weight is left whole, for bind to compute") {
  constexpr const char* kText = R"(
    func @f(%x: f32[3, 4], %w: f32[9]) -> f32[3, 4] {
      %one = fill f32[] 1
      %t = pack %w along [0, 0] into f32[3, 4] padding %one
      %y = generic (o < 3, i < 4) { %x[o, i] / %t[o, i] }
      return %y
    })";
  passes::Options options = options_for();
  CHECK(checked("inline", kText, {}, options).body.ops.size() == 1);
  options.weights = {"w"};
  CHECK(count_ops(checked("inline", kText, {}, options), Opcode::pack) == 1);
}

TEST_CASE("fuse makes a generic of what is left, and a pack takes in its view") {
  const std::string text = R"(
    func @f(%x: f32[M, N], %s: f32) -> (f32[M], f32[(N + 2) / 4, 4], f32[4*M]) {
      %a = fill f32[M] 2
      %row = generic (j < max(N - 1, 0)) { %x[1, j] }
      %b = pack %row along [0, 0] into f32[(N + 2) / 4, 4] padding %s
      %c = unpack %x along [0, 0] into f32[4*M]
      return %a, %b, %c
    })";
  const ir::Function after = checked("fuse", text);
  CHECK(count_ops(after, Opcode::generic) == 3);
  CHECK(count_packing(after) + count_ops(after, Opcode::fill) == 0);
  check_machine_code(text, {{{"M", 3}, {"N", 10}}, {{"M", 2}, {"N", 0}}});
}

TEST_CASE("raise-attention sees through an unpack of the scores") {
  const ir::Function after = lowered(parse_one(R"(
    func @f(%q: f32[9, 8], %k: f32[32, 8], %v: f32[32, 8]) -> f32[9, 8] {
      %t = reduce add (i < 9, o < 8, l < 4; d < 8) from f32(0) { %q[i, d] * %k[4*o + l, d] }
      %s = unpack %t along [0, 1, 1] into f32[9, 32]
      %max = reduce maximum (i < 9; j < 32) from f32(-inf) { %s[i, j] }
      %sum = reduce add (i < 9; j < 32) from f32(0) { exp(%s[i, j] - %max[i]) }
      %y = reduce add (i < 9, n < 8; j < 32) from f32(0) { exp(%s[i, j] - %max[i]) / %sum[i] * %v[j, n] }
      return %y
    })"),
                                     "raise-attention");
  CHECK(count_ops(after, Opcode::attention) == 1);
}

TEST_CASE("a fill in a group is a generic, as every member has a body") {
  const ir::Function after = checked("check-indices", R"(
    func @f() -> f32[3] {
      %y = group { fill f32[3] 2 }
      return %y
    })");
  CHECK_THAT(ir::print(after), has("generic (i < 3) { f32(2) }"));
}
