// Tiling, and the passes of the kernel level.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "harness.h"

namespace kiln::test {
namespace {

using ir::Opcode;

// Bodies for a function of these parameters, one for each way to walk memory.
constexpr std::string_view kParameters = "%x: f32[M, N], %k: i8[M, N], %ids: i64[N]";

struct Example {
  std::string_view result;
  std::string_view body;

  std::string text() const {
    return fmt::format("func @f({}) -> {} {{\n{}\nreturn %y }}", kParameters, result, body);
  }
};

constexpr Example kExamples[] = {
    {"f32[M, N]", "%y = generic (i < M, j < N) { %x[i, j] + sitofp<f32>(i * 100 + j) }"},
    {"i8[M, N]", "%y = generic (i < M, j < N) { %k[i, j] * 3 }"},
    {"f32[N, M]", "%y = generic (j < N, i < M) { %x[i, j] }"},
    {"i8[N, M]", "%y = generic (j < N, i < M) { %k[i, j] }"},
    {"f32[M, N]", "%y = generic (i < M, j < N) { %x[i - 1, j + 2] + %x[i, N - 1 - j] }"},
    {"f32[M, N]", "%y = generic (i < M, j < N) { %x[i, %ids[j]] + %x[i, (j - 5) / 3] }"},
    {"f32[M]", "%y = reduce add (i < M; j < N) from f32(7) { %x[i, j] + 1 }"},
    {"f32[N]", "%y = reduce add (j < N; i < M) from sitofp<f32>(j) { %x[i, j] + 1 }"},
    {"f32[]", "%y = reduce minimum (; i < M, j < N) from f32(inf) { abs(%x[i, j]) }"},
    {"f32[M]", "%y = reduce add (i < M; j < i - 2) from f32(0) { %x[i, j] + 1 }"},
    {"i8[M]", "%y = reduce umin (i < M; j < N) from i8(100) { %k[i, j] + 1 }"},
    {"i64[M]", "%top, %y = reduce ogt (i < M; j < N) from f32(3) { %x[i, j] }"},
    {"i64[N]", "%low, %y = reduce slt (j < N; i < M) from i8(2) { %k[i, j] }"},
    {"i8[N]", "%y = fold (j < N; i < M) carry (%a = i8(1)) { %a * 3 + %k[i, j] }"},
    {"f32[M, N]", R"(%top = reduce maximum (i < M; j < N) from f32(-inf) { -abs(%x[i, j]) }
                     %y = generic (i < M, j < N) { %x[i, j] - %top[i] })"},
    {"f32[M, N]", R"(%y = generic (i < M, j < N) {
                       %v = %x[i, j]
                       %rare = ogt(%v, 3)
                       %w = if %rare else (%v) { %v * 5 }
                       %sum = for (t < 3) carry (%s = %w) { %s + %x[i, j + t] }
                       %sum
                     })"},
};

TEST_CASE("tile makes one kernel of a group, with nothing stored between its members") {
  for (const Example& example : kExamples) {
    const auto after = checked("lower", example.text());
    CAPTURE(example.body);
    CHECK(count_ops(after, Opcode::kernel) == 1);
    CHECK(count_ops(after, Opcode::lanes) >= 1);
    CHECK(temporaries(after).empty());
  }
}

TEST_CASE("tile covers tensors of several tiles") {
  for (const Example& example : kExamples)
    checked("lower", example.text(), {{{"M", 2}, {"N", 4100}}, {{"M", 259}, {"N", 67}}});
}

TEST_CASE("tile guards only the reads that may be out of range") {
  const auto guards = [](std::string_view subscript) {
    const auto after = checked("lower",
                               fmt::format(R"(
      func @f(%x: f32[N], %w: f32[M]) -> f32[N] {{
        require 2 * N <= M
        %y = generic (i < N) {{ %w[{}] }}
        return %y
      }})",
                                           subscript),
                               {{{"N", 0}, {"M", 0}}, {{"N", 33}, {"M", 66}}});
    return find_ops(after, Opcode::load).at(0)->operands.size() - 1;
  };
  CHECK(guards("2 * i + 1") == 0);
  CHECK(guards("2 * i + 2") == 1);
  CHECK(guards("i - 1") == 1);
}

TEST_CASE("tile moves a transposed operand in blocks") {
  CHECK(count_ops(lowered(parse_one(kExamples[2].text()), "lower"), Opcode::transpose) == 1);
  CHECK(count_ops(lowered(parse_one(kExamples[0].text()), "lower"), Opcode::transpose) == 0);
}

TEST_CASE("transposed tiles follow the source's rows if those are not whole cache lines") {
  const auto [pixels, order] = GENERATE(std::pair(192, "task % 3"), std::pair(193, "task % 7"));
  const std::string text = fmt::format(R"(
    func @f(%x: f32[96, {0}]) -> f32[{0}, 96] {{
      %y = generic (p < {0}, c < 96) {{ %x[c, p] }}
      return %y
    }})",
                                       pixels);
  CHECK_THAT(ir::print(checked("lower", text, {}, options_for(64))), has(order));
  // Each of the four rounds of a 16 x 16 block shuffles every row.
  CHECK(count_ops(checked("vectorize", text, {}, options_for(64)), Opcode::shuffle) == 4 * 16);
}

TEST_CASE("vectorize fills whole registers, and lanes past the edge change nothing") {
  const int bytes = GENERATE(16, 32, 64);
  for (const Example& example : kExamples) {
    CAPTURE(bytes, example.body);
    const auto after = checked("vectorize", example.text(), {}, options_for(bytes));
    CHECK(count_ops(after, Opcode::lanes) + count_ops(after, Opcode::transpose) == 0);
    CHECK(most_lanes(after) >= bytes / 4);
  }
}

TEST_CASE("vectorize keeps NaN, the sign of zero and the first of equals in extremes") {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr int kLength = 83;
  const auto before = parse_one(R"(
    func @f(%x: f32[M, N]) -> (f32[M], f32[M], f32[M], i64[M], f32[M], f32[M], f32[M]) {
      %a = reduce maximum (i < M; j < N) from f32(-inf) { %x[i, j] }
      %b = reduce minimum (i < M; j < N) from f32(inf) { %x[i, j] }
      %c, %at = reduce ogt (i < M; j < N) from f32(-inf) { %x[i, j] }
      %d = reduce add (i < M; j < N) from f32(-0.0) { %x[i, j] }
      %e = reduce maxnum (i < M; j < N) from f32(nan) { %x[i, j] + 0 }
      %f = reduce minnum (i < M; j < N) from f32(nan) { %x[i, j] + 0 }
      return %a, %b, %c, %at, %d, %e, %f
    })");
  // Each row is one value, with another in the main loop or in the edge.
  const std::vector<float> values{0.0F, -0.0F, 1, -1, kInfinity, -kInfinity, kNan, -kNan};
  std::vector<float> rows;
  for (const float most : values) {
    for (const float one : values) {
      for (const int position : {5, kLength - 1}) {
        for (int j = 0; j < kLength; ++j) rows.push_back(j == position ? one : most);
      }
    }
  }
  const std::vector arguments{make_array(f32, {std::ssize(rows) / kLength, kLength}, rows)};
  const auto after = lowered(before, "vectorize", options_for(GENERATE(16, 32, 64)));
  CHECK(interp::interpret(after, arguments) == interp::interpret(before, arguments));
}

TEST_CASE("vectorize leaves a value that no lane changes as a scalar") {
  const auto after = checked("vectorize", R"(
    func @f(%x: f32[N], %s: f32[]) -> f32[N] {
      %y = generic (i < N) { %x[i] * sqrt(abs(%s)) }
      return %y
    })");
  REQUIRE(count_ops(after, Opcode::sqrt) == 1);
  CHECK(find_ops(after, Opcode::sqrt)[0]->result()->type.lanes == 1);
}

TEST_CASE("plan-memory shares a slot only between buffers that are never alive together") {
  const auto slots = [](std::string_view last) {
    // Each op reads its producer backwards, so none is fused.
    const auto after = checked("plan-memory", fmt::format(R"(
      func @f(%x: i32[N]) -> i32[N] {{
        %a = generic (i < N) {{ %x[N - 1 - i] + 1 }}
        %b = generic (i < 2 * N) {{ %a[N - 1 - i / 2] * 3 }}
        %c = generic (i < 3 * N) {{ %b[2 * N - 1 - i] + 5 }}
        %y = generic (i < N) {{ {} }}
        return %y
      }})",
                                                          last));
    CHECK(after.body.yields[0]->def->slot == -1);
    REQUIRE(temporaries(after).size() == 3);
    std::set<int> used;
    for (const ir::Val buffer : temporaries(after)) used.insert(buffer->def->slot);
    return used;
  };
  CHECK(slots("%c[N - 1 - i]") == std::set{0, 1});
  CHECK(slots("%c[N - 1 - i] + %a[N - 1 - i]") == std::set{0, 1, 2});
}

TEST_CASE("plan-memory places the scratch buffers of a kernel") {
  const auto after = checked("plan-memory", R"(
    func @f(%x: f32[M, N]) -> f32[M, N] {
      %a = reduce add (i < M; j < N) from f32(0) { %x[i, j] }
      %b = reduce maximum (i < M; j < N) from f32(0) { %x[i, j] - %a[i] }
      %c = reduce minimum (i < M; j < N) from f32(0) { %x[i, j] - %b[i] }
      %y = generic (i < M, j < N) { %x[i, j] - %c[i] }
      return %y
    })");
  std::multiset<int> slots;
  for (const ir::Op* op : find_ops(after, Opcode::alloc)) slots.insert(op->slot);
  CHECK(slots == std::multiset{-1, 0, 0, 1});
}

}  // namespace
TEST_CASE("a point's loads all come before its stores, if those may bypass the caches") {
  const ir::Function after = checked("lower", R"(
    func @f(%a: f32[N], %b: f32[N]) -> (f32[N], f32[N]) {
      %x = generic (i < N) { %a[i] + 1 }
      %y = generic (i < N) { %x[i] * %b[i] }
      return %x, %y
    })");
  std::vector<ir::Opcode> accesses;
  ir::walk(after.body, [&](const ir::Op& op) {
    if (op.code == ir::Opcode::load || op.code == ir::Opcode::store) accesses.push_back(op.code);
  });
  using enum ir::Opcode;
  CHECK(accesses == std::vector{load, load, store, store});
}

TEST_CASE("the maximum and the minimum of one element share their registers") {
  const ir::Function after = checked("vectorize", R"(
    func @f(%x: f32[M, N]) -> (f32[M], f32[M]) {
      %high = reduce maximum (i < M; j < N) from f32(-inf) { %x[i, j] }
      %low = reduce minimum (i < M; j < N) from f32(inf) { %x[i, j] }
      return %high, %low
    })");
  std::size_t most = 0;
  for (const ir::Op* loop : find_ops(after, ir::Opcode::for_loop))
    most = std::max(most, loop->results.size());
  CHECK(most == 3);
}

}  // namespace kiln::test
