// The passes of the graph level. `checked` tests each one's meaning; the cases here test its form.
#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "harness.h"
#include "ir/print.h"

namespace kiln::test {
namespace {

using ir::Opcode;

passes::Options strict() {
  passes::Options options = options_for();
  options.strict_fp = true;
  return options;
}

int count_partial(const ir::Function& function) {
  return static_cast<int>(
      std::ranges::count(find_ops(function, Opcode::reduce), true, &ir::Op::is_partial));
}

TEST_CASE("unify-sizes turns equalities into shapes, and keeps the other requirements") {
  const auto after = checked(
      "unify-sizes", R"(
    func @f(%x: f32[N], %y: f32[K], %z: f32[L], %w: f32[M]) -> f32[K] {
      require K == N
      require L == 2 * K
      require N <= M
      %r = generic (i < K) { %x[i] + %y[i] + %z[2 * i + 1] + %w[i] }
      return %r
    })",
      {{{"N", 0}, {"K", 0}, {"L", 0}, {"M", 1}}, {{"N", 33}, {"K", 33}, {"L", 66}, {"M", 33}}});
  CHECK_THAT(ir::print(after), has("%x: f32[N], %y: f32[N], %z: f32[2*N], %w: f32[M]"));
  CHECK(after.requirements.size() == 1);
  CHECK_THROWS_AS(interp::interpret(
                      after, {{make_array<int>(f32, {1}, {1}), make_array<int>(f32, {2}, {1, 2}),
                               make_array<int>(f32, {2}, {1, 2}), make_array<int>(f32, {1}, {1})}}),
                  Error);
}

TEST_CASE("unify-sizes reports equalities that contradict each other") {
  CHECK_THROWS_WITH(lowered(parse_one(R"(
    func @f(%x: f32[N]) -> f32[N] {
      require N == 4
      require N == 5 "five are needed"
      return %x
    })")),
                    has("five are needed"));
}

TEST_CASE("a negative size is an error even if the tensor is never stored") {
  const auto before = parse_one(R"(
    func @f(%x: f32[N]) -> f32[N] {
      %tail = generic (i < N - 4) { %x[i + 4] }
      %y = generic (i < N) { %tail[i] }
      return %y
    })");
  const auto after = lowered(before);
  CHECK(temporaries(after).empty());
  CHECK_NOTHROW(interp::interpret(after, random_arguments(before, {{"N", 4}})));
  CHECK_THROWS_WITH(interp::interpret(after, random_arguments(before, {{"N", 1}})),
                    has("test.kiln:3") && has("negative size") && has("-3"));
}

TEST_CASE("set-accumulators sums small floats in f32, or as written if strict") {
  constexpr std::string_view kText = R"(
    func @f(%x: bf16[M, N]) -> bf16[M] {
      %s = reduce add (i < M; j < N) from bf16(3) { %x[i, j] }
      return %s
    })";
  const std::vector<interp::Array> ones{make_array(bf16, {1, 1021}, std::vector(1021, 1))};

  const auto wide = checked("set-accumulators", kText);
  CHECK(find_ops(wide, Opcode::reduce).at(0)->result()->element() == f32);
  CHECK(values_of<int>(interp::interpret(wide, ones)[0]) == std::vector{1024});

  const auto in_order = checked("set-accumulators", kText, {{{"M", 2}, {"N", 33}}}, strict());
  CHECK(count_ops(in_order, Opcode::reduce) == 0);
  // 256 + 1 rounds back to 256.
  CHECK(values_of<int>(interp::interpret(in_order, ones)[0]) == std::vector{256});
}

TEST_CASE("set-accumulators leaves reductions that no order changes, even if strict") {
  const auto after = checked("set-accumulators", R"(
    func @f(%x: f32[N], %k: i8[N]) -> (f32[], i8[]) {
      %top = reduce maximum (; j < N) from f32(-inf) { %x[j] }
      %sum = reduce add (; j < N) from i8(0) { %k[j] }
      return %top, %sum
    })",
                             {}, strict());
  CHECK(count_ops(after, Opcode::reduce) == 2);
}

TEST_CASE("simplify merges equal tensor ops, and then their users") {
  const auto after = checked("simplify", R"(
    func @f(%x: f32[M, N]) -> f32[M] {
      %a = generic (i < M, j < N) { %x[i, j] * f32(3) }
      %b = generic (p < M, q < N) { f32(3) * %x[p, q] }
      %c = reduce add (i < M; j < N) from f32(0) { %a[i, j] }
      %d = reduce add (i < M; j < N) from f32(0) { %b[i, j] }
      %y = generic (i < M) { %c[i] + %d[i] }
      return %y
    })");
  CHECK(count_ops(after, Opcode::generic) == 2);
  CHECK(count_ops(after, Opcode::reduce) == 1);
}

TEST_CASE("simplify keeps ops that differ in any one part") {
  const std::string other = GENERATE("reduce add (i < N; j < N) from f32(1) { %x[i, j] }",
                                     "reduce add (i < N; j < N) from f32(-0.0) { %x[i, j] }",
                                     "reduce add (i < N; j < N) from f32(0) { %x[j, i] }",
                                     "reduce add (i < N; j < i) from f32(0) { %x[i, j] }",
                                     "reduce maximum (i < N; j < N) from f32(0) { %x[i, j] }");
  const auto after = checked("simplify", fmt::format(R"(
    func @f(%x: f32[N, N]) -> (f32[N], f32[N]) {{
      %a = reduce add (i < N; j < N) from f32(0) {{ %x[i, j] }}
      %b = {}
      return %a, %b
    }})",
                                                     other));
  CHECK(count_ops(after, Opcode::reduce) == 2);
}

TEST_CASE("simplify reads constants, but not outside them") {
  const auto after = checked("simplify", R"(
    func @f(%x: i32[N]) -> i32[1, N] {
      %c = dense i32[2, 2] [5, 6, 7, 8]
      %y = generic (i < 1, j < N) { %x[j] * %c[i + 1, i] + %c[0, 2] }
      return %y
    })");
  CHECK_THAT(ir::print(after), has("7") && !has("%c[1, 0]"));
}

TEST_CASE("inline computes cheap producers in their readers, and reads zero outside them") {
  const auto after = checked("inline", R"(
    func @f(%x: f32[M, N], %ids: i64[N]) -> f32[N] {
      %shifted = generic (i < M, j < N) { %x[i, j] + f32(9) }
      %turned = generic (j < N, i < M) { %shifted[i, j] }
      %s = reduce add (j < N; i < M) from f32(0) { %turned[j - 1, i] + %turned[%ids[j], i + 1] }
      return %s
    })");
  CHECK(count_ops(after, Opcode::generic) == 0);
}

TEST_CASE("inline makes a table of positions part of the subscript, however often it is read") {
  const auto after = checked("inline", R"(
    func @f(%x: f32[M, 3]) -> f32[M, 3] {
      %next = generic (j < 3) { srem(j + 1, 3) }
      %y = generic (i < M, j < 3) { %x[i, %next[j]] }
      return %y
    })");
  CHECK(count_ops(after, Opcode::generic) == 1);
  CHECK(count_ops(after, Opcode::read) == 1);
}

TEST_CASE("inline keeps an expensive producer under a broadcast, and says why") {
  passes::Options options = options_for();
  std::string reasons;
  options.remark = [&](const passes::Remark& remark) { reasons += remark.reason; };
  const auto after = checked("inline", R"(
    func @f(%x: f32[M, N], %w: f32[N]) -> f32[M, N] {
      %e = generic (j < N) { exp(%w[j]) }
      %y = generic (i < M, j < N) { %x[i, j] * %e[j] }
      return %y
    })",
                             {}, options);
  CHECK(count_ops(after, Opcode::generic) == 2);
  CHECK_THAT(reasons, has("many times"));
}

TEST_CASE("inline counts what a whole chain repeats, and stores a link of it") {
  const auto after = checked("inline", R"(
    func @f(%x: f32[M, N]) -> f32[M, N] {
      %a = generic (i < M, j < N) { exp(%x[i, j]) }
      %s = reduce add (i < M; j < N) from f32(0) { %a[i, j] }
      %b = generic (i < M, j < N) { %a[i, j] / %s[i] }
      %t = reduce add (j < N; i < M) from f32(0) { %b[i, j] }
      %c = generic (i < M, j < N) { %b[i, j] / %t[j] }
      %u = reduce add (i < M; j < N) from f32(0) { %c[i, j] }
      %y = generic (i < M, j < N) { %c[i, j] / %u[i] }
      return %y
    })");
  CHECK(count_ops(after, Opcode::generic) == 2);
  CHECK(count_ops(after, Opcode::exp) == 3);
}

TEST_CASE("inline stores a residual sum once, and what a product reads through a view") {
  const auto after = checked("inline", R"(
    func @f(%x: f32[M, 16], %w: f32[16, 16]) -> (f32[M, 16], f32[M, 16]) {
      %n = generic (i < M, j < 16) { %x[i, j] * %x[i, j] - %w[0, j] * 3 }
      %view = generic (j < 16, i < M) { %n[i, j] }
      %p = reduce add (i < M, j < 16; k < 16) from f32(0) { %view[k, i] * %w[k, j] }
      %sum = generic (i < M, j < 16) { %p[i, j] + %n[i, j] }
      %y = generic (i < M, j < 16) { %sum[i, j] * 2 }
      %z = generic (i < M, j < 16) { %sum[i, j] * 3 }
      return %y, %z
    })");
  CHECK_THAT(ir::print(after), has("%n = generic") && has("%sum = generic") && !has("%view"));
}

TEST_CASE("inline gives an attention its mask's formula, and leaves a bias with its product") {
  const auto after = checked("inline", R"(
    func @f(%x: f32[N, 16], %w: f32[16, 16], %pad: i32[N]) -> f32[2, N, 8] {
      %p = reduce add (i < N, j < 16; k < 16) from f32(0) { %x[i, k] * %w[k, j] }
      %biased = generic (i < N, j < 16) { %p[i, j] + %w[0, j] }
      %v = generic (h < 2, i < N, d < 8) { %biased[i, 8 * h + d] }
      %mask = generic (i < N, j < N) { and(sle(j, i), eq(%pad[i], %pad[j])) }
      %masks = generic (h < 2, i < N, j < N) { %mask[i, j] }
      %y = attention (h < 2, i < N, d < 8; j < N) from f32(0) {
        yield select(%masks[h, i, j], %x[i, h], f32(-inf)), %v[h, j, d]
      }
      return %y
    })",
                             {{{"N", 1}}, {{"N", 33}}});
  CHECK_THAT(ir::print(after), has("%biased = generic") && !has("%v = ") && !has("%mask"));
}

TEST_CASE("inline does not blow up a chain of diamonds") {
  constexpr int kLevels = 30;
  std::string text = "func @f(%t0: i32[N]) -> i32[N] {\n";
  for (int k = 0; k < kLevels; ++k)
    text += fmt::format("%t{0} = generic (i < N) {{ %t{1}[i / 2] + %t{1}[2 * i] }}\n", k + 1, k);
  const auto after = checked("inline", text + fmt::format("return %t{} }}", kLevels));
  CHECK(count_ops(after, Opcode::read) < 20 * kLevels);
}

TEST_CASE("inline sees the subscript that wrapping arithmetic gives") {
  const auto before = parse_one(R"(
    func @f(%x: i64[N], %h: i64[]) -> (i64[], i64[]) {
      %halves = generic (i < N) { %x[i / 2] }
      %y = generic () {
        %twice = %h * 2
        %halves[%twice]
      }
      %z = generic () {
        %sixfold = %h * 6
        %x[(%sixfold / 3) % 4 + %sixfold / 6]
      }
      return %y, %z
    })");
  // Twice this is 2, and six times it is 6.
  constexpr std::int64_t kHash = std::numeric_limits<std::int64_t>::min() + 1;
  const auto results = interp::interpret(
      lowered(before, "inline"),
      {{make_array<int>(i64, {4}, {10, 11, 12, 13}), make_array<std::int64_t>(i64, {}, {kHash})}});
  CHECK(values_of<int>(results[0]) == std::vector{11});
  CHECK(values_of<int>(results[1]) == std::vector{13});
}

TEST_CASE("inline does not run a producer's loop for an element that is out of range") {
  const auto after = lowered(parse_one(R"(
    func @f(%x: i64[N], %ids: i64[2]) -> i64[2] {
      %prefix = generic (i < N) {
        %sum = for (k < i) carry (%s = i64(0)) { %s + %x[k] }
        %sum
      }
      %y = generic (i < 2) { %prefix[%ids[i]; else 0] }
      return %y
    })"),
                             "inline");
  const auto results =
      interp::interpret(after, {{make_array<int>(i64, {3}, {1, 2, 4}),
                                 make_array<std::int64_t>(i64, {2}, {2, std::int64_t{1} << 60})}});
  CHECK(values_of<int>(results[0]) == std::vector{3, 0});
}

TEST_CASE("relax-arithmetic fuses the products of a sum, and no others") {
  constexpr std::string_view kText = R"(
    func @f(%x: f32[N], %y: f32[N], %z: f32[N]) -> (f32[N], f32[]) {
      %a = generic (i < N) { %x[i] * %y[i] + %z[i] }
      %b = reduce add (; i < N) from f32(0) { %x[i] * %x[i] }
      return %a, %b
    })";
  const auto combiner = [&](const passes::Options& options) {
    const ir::Function after = checked("relax-arithmetic", kText, {}, options);
    CHECK(count_ops(after, Opcode::fma) == 0);
    return find_ops(after, Opcode::reduce).at(0)->combiners.at(0);
  };
  CHECK(combiner(options_for()) == Opcode::fma);
  CHECK(combiner(strict()) == Opcode::add);
  CHECK(combiner(passes::Options()) == Opcode::add);
}

TEST_CASE("relax-arithmetic multiplies by a reciprocal only in a softmax") {
  const auto reciprocals = [](std::string_view body, const passes::Options& options) {
    // Each sum is a power of two, so that both forms give the same bits.
    const std::string text = fmt::format(R"(
      func @f(%x: f32[M, 4]) -> f32[M, 4] {{
        %e = generic (i < M, j < 4) {{ exp(%x[i, j] * 0) }}
        %sum = reduce add (i < M; j < 4) from f32(0) {{ %e[i, j] }}
        %count = reduce add (i < M; j < 4) from f32(0) {{ f32(1) }}
        %down = reduce add (j < 4; i < 1) from f32(0) {{ %e[i, j] }}
        %y = generic (i < M, j < 4) {{ {} }}
        return %y
      }})",
                                         body);
    return count_ops(checked("relax-arithmetic", text, {}, options), Opcode::div_recip);
  };
  CHECK(reciprocals("%e[i, j] / %sum[i]", options_for()) == 1);
  CHECK(reciprocals("exp(%x[i, j] * 0) / %sum[i]", options_for()) == 1);
  CHECK(reciprocals("%e[i, j] / %sum[i]", strict()) == 0);
  CHECK(reciprocals("%x[i, j] / %sum[i]", options_for()) == 0);
  CHECK(reciprocals("%e[i, j] / %count[i]", options_for()) == 0);
  CHECK(reciprocals("%e[i, j] / %down[j]", options_for()) == 0);
}

TEST_CASE("split-reduction keeps indices right, and counts the initial value once") {
  const std::string reduction =
      GENERATE("%s = reduce add (; j < N) from i64(100) { %x[j] * j }",
               "%s = reduce add (; j < N - 5) from i64(100) { %x[j + 7] + 1 }",
               "%s = reduce smin (; j < N) from i64(3) { %x[j] + j }",
               "%s = reduce xor (; j < N) from i64(21) { %x[j] * j }",
               "%best, %s = reduce sgt (; j < N) from i64(-1) { %x[j] + smin(j, 20000) / 1000 }",
               "%best, %s = reduce slt (; j < N) from i64(0) { %x[j] }");
  const auto after =
      checked("split-reduction",
              fmt::format("func @f(%x: i64[N]) -> i64[] {{\n {}\n return %s }}", reduction),
              {{{"N", 0}}, {{"N", 1}}, {{"N", 31}}, {{"N", 32}}, {{"N", 33}}, {{"N", 30011}}});
  CHECK(count_partial(after) == 1);
}

TEST_CASE("split-reduction splits columns, and several loops as one") {
  const std::string reduction =
      GENERATE("reduce add (j < N; i < M) from f32(1) { %x[i, j] }",
               "reduce add (k < N; i < M, j < N) from f32(1) { %x[i, j] }");
  const auto after = checked(
      "split-reduction",
      fmt::format("func @f(%x: f32[M, N]) -> f32[N] {{\n %s = {}\n return %s }}", reduction),
      {{{"M", 0}, {"N", 3}},
       {{"M", 3}, {"N", 0}},
       {{"M", 33}, {"N", 31}},
       {{"M", 4099}, {"N", 3}}});
  CHECK(count_partial(after) == 1);
}

TEST_CASE("split-reduction leaves what is short, ordered or parallel enough") {
  const auto after = lowered(parse_one(R"(
    func @f(%x: f32[512, 65536]) -> (f32[512], f32[], f32[]) {
      %rows = reduce add (i < 512; j < 65536) from f32(0) { %x[i, j] }
      %short = reduce add (; j < 100) from f32(0) { %x[0, j] }
      %ordered = fold (; j < 65536) carry (%a = f32(0)) { %a * f32(0.5) + %x[0, j] }
      return %rows, %short, %ordered
    })"),
                             "split-reduction");
  CHECK(count_partial(after) == 0);
}

TEST_CASE("fuse groups the ops that share rows") {
  const auto after = checked("fuse", R"(
    func @f(%x: f32[M, N]) -> (f32[M, N], f32[M]) {
      %top = reduce maximum (i < M; j < N) from f32(-inf) { %x[i, j] }
      %sibling = reduce add (i < M; j < N) from f32(0) { %x[i, j] }
      %y = generic (i < M, j < N) { %x[i, j] - %top[i] }
      return %y, %sibling
    })");
  REQUIRE(count_ops(after, Opcode::group) == 1);
  CHECK(find_ops(after, Opcode::group)[0]->results.size() == 2);
}

TEST_CASE("fuse keeps apart an op that reads other rows") {
  const std::string subscript = GENERATE("i + 1", "j", "%ids[i]");
  const auto after = checked("fuse", fmt::format(R"(
    func @f(%x: f32[M, N], %ids: i64[M]) -> f32[M, N] {{
      %sum = reduce add (i < M; j < N) from f32(0) {{ %x[i, j] }}
      %y = generic (i < M, j < N) {{ %x[i, j] - %sum[{}] }}
      return %y
    }})",
                                                 subscript));
  CHECK(count_ops(after, Opcode::group) == 2);
}

TEST_CASE("fuse leaves a large transposition its own tiles") {
  CHECK(count_ops(checked("fuse", R"(
    func @f(%x: f32[600, 300], %parts: f32[4, 300]) -> f32[300, 600] {
      %sum = reduce add (i < 300; p < 4) from f32(0) { %parts[p, i] }
      %y = generic (i < 300, j < 600) { %x[j, i] * %sum[i] }
      return %y
    })",
                          {{}}),
                  Opcode::group) == 2);
}

TEST_CASE("fuse makes no cycle") {
  const auto after = checked("fuse", R"(
    func @f(%x: f32[M, N]) -> f32[M, N] {
      %rows = reduce add (i < M; j < N) from f32(0) { %x[i, j] }
      %columns = reduce add (j < N; i < M) from f32(0) { %x[i, j] * %rows[i] }
      %y = generic (i < M, j < N) { %rows[i] + %columns[j] }
      return %y
    })");
  CHECK(count_ops(after, Opcode::group) >= 2);
}

TEST_CASE("fuse gives each result memory of its own, and keeps assertions") {
  const auto after = checked("fuse", R"(
    func @f(%x: i32[N]) -> (i32[N], i32[N], i32[N]) {
      %ok = reduce and (; i < N) from i1(true) { sge(%x[i], 0) }
      assert %ok "no element may be negative"
      %y = generic (i < N) { %x[i] + 1 }
      return %x, %y, %y
    })");
  CHECK(count_ops(after, Opcode::generic) == 3);
  CHECK_THROWS_WITH(interp::interpret(after, {{make_array<int>(i32, {2}, {1, -1})}}),
                    has("no element may be negative"));
}

TEST_CASE("keep-rows computes an expensive value once, if both uses are the same value") {
  const auto after = [](std::string_view first, std::string_view second) {
    return checked("keep-rows", fmt::format(R"(
      func @f(%x: f32[M, N]) -> f32[M, N] {{
        %sum = reduce add (i < M; j < N) from f32(0) {{ {} }}
        %y = generic (i < M, j < N) {{ {} / %sum[i] }}
        return %y
      }})",
                                            first, second));
  };
  const auto kept = after("exp(%x[i, j])", "exp(%x[i, j])");
  CHECK(count_ops(kept, Opcode::exp) == 1);
  CHECK(find_ops(kept, Opcode::group).at(0)->results.size() == 1);

  CHECK(count_ops(after("exp(%x[i, j])", "exp(%x[i, N - 1 - j])"), Opcode::exp) == 2);
  CHECK(count_ops(after("abs(%x[i, j])", "abs(%x[i, j])"), Opcode::abs) == 2);
}

}  // namespace
}  // namespace kiln::test
