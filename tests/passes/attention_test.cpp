// Attention: which kernels it gets, what they skip, and that they stay within its error bounds.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "driver/pipeline.h"
#include "interp/oracle.h"
#include "ir/print.h"
#include "kiln/kiln.h"
#include "passes/harness.h"

namespace kiln::test {
namespace {

using ir::Opcode;

// `score` is over %dot, the query i and the key j.
std::string one_head(std::string_view score, std::string_view more_parameters = "",
                     std::string_view type = "f32") {
  return fmt::format(R"(
    func @f(%q: {2}[M, D], %k: {2}[K, D], %v: {2}[K, N]{1}) -> f32[M, N] {{
      %y = attention (i < M, n < N; j < K) from f32(0) {{
        %dot = lanes (d < D) add from f32(0) {{ fcast<f32>(%q[i, d]) * fcast<f32>(%k[j, d]) }}
        yield {0}, fcast<f32>(%v[j, n])
      }}
      return %y
    }})",
                     score, more_parameters, type);
}

// `probability` is what weighs the values, and `total` what the softmax sums.
std::string spelled_out(std::string_view probability = "%p[i, j]",
                        std::string_view total = "%e[i, j]", std::string_view results = "%y",
                        std::string_view types = "f32[M, 3]") {
  return fmt::format(R"(
    func @f(%q: f32[M, 4], %k: f32[K, 4], %v: f32[K, 3], %mask: i1[M, K]) -> ({3}) {{
      %dots = reduce add (j < K, i < M; d < 4) from f32(0) {{ %q[i, d] * %k[j, d] }}
      %scores = generic (i < M, j < K) {{ select(%mask[i, j], %dots[j, i] * 0.25, f32(-inf)) }}
      %max = reduce maximum (i < M; j < K) from f32(-inf) {{ %scores[i, j] }}
      %e = generic (i < M, j < K) {{ exp(%scores[i, j] - %max[i]) }}
      %sum = reduce add (i < M; j < K) from f32(0) {{ {1} }}
      %p = generic (i < M, j < K) {{ %e[i, j] / %sum[i] }}
      %y = reduce add (i < M, n < 3; j < K) from %v[0, n] {{ %v[j, n] * {0} }}
      return {2}
    }})",
                     probability, total, results, types);
}

// Few rows and many, part of a panel, several blocks of keys, keys in parts, and nothing at all.
const std::vector<Sizes> kAttentionEdges = {
    {{"M", 0}, {"K", 3}, {"D", 2}, {"N", 2}},   {{"M", 3}, {"K", 0}, {"D", 2}, {"N", 2}},
    {{"M", 11}, {"K", 0}, {"D", 2}, {"N", 2}},  {{"M", 10}, {"K", 5}, {"D", 0}, {"N", 1}},
    {{"M", 1}, {"K", 531}, {"D", 3}, {"N", 2}}, {{"M", 7}, {"K", 67}, {"D", 9}, {"N", 11}},
    {{"M", 19}, {"K", 7}, {"D", 10}, {"N", 7}}, {{"M", 35}, {"K", 101}, {"D", 2}, {"N", 1}}};

void require_permitted(const ir::Function& source, const std::vector<interp::Array>& arguments,
                       const std::vector<interp::Array>& results) {
  const interp::Oracle oracle(source, arguments, false);
  const interp::Verdict verdict = oracle.judge(results);
  INFO((verdict.mismatch ? verdict.mismatch->message : ""));
  REQUIRE(verdict.wrong == 0);
  REQUIRE(oracle.inconclusive() == 0);
}

ir::Function check_attention(const std::string& text,
                             const std::vector<Sizes>& cases = kAttentionEdges,
                             const passes::Options& options = options_for()) {
  const ir::Function before = parse_one(text);
  check_round_trip(before);
  ir::Function after = lowered(before, "plan-memory", options);
  check_round_trip(after);
  for (const Sizes& sizes : cases) {
    INFO(fmt::format("{}\nsizes {}", text, sizes));
    const auto arguments = random_arguments(before, sizes);
    require_permitted(before, arguments, interp::interpret(after, arguments));
  }
  return after;
}

std::string kernels_of(const ir::Function& function) {
  std::string texts;
  for (const ir::Op* kernel : find_ops(function, Opcode::kernel)) texts += kernel->text + '\n';
  return texts;
}

// Which of 512 queries give NaN in compiled code, when only the value of `key` is NaN. A block that
// is skipped cannot spread it, and one that is only masked does.
std::vector<bool> spoiled_rows(const std::string& text, std::size_t key) {
  constexpr std::int64_t kSize = 512;
  const std::vector<float> ones(kSize, 1);
  std::vector<float> values = ones;
  std::vector<float> results = ones;
  values[key] = NAN;
  const ConstView column = view(ones, {kSize, 1});
  compile(Program::parse(text))
      .function("f")({column, column, view(values, {kSize, 1})}, {view(results, {kSize, 1})});
  std::vector<bool> spoiled;
  for (const float result : results) spoiled.push_back(std::isnan(result));
  return spoiled;
}

TEST_CASE("the interpreter's attention is a softmax-weighted mean") {
  const ir::Function function = parse_one(one_head("%dot + %mask[i, j]", ", %mask: f32[M, K]"));
  const float third = std::log(3.0F);
  const auto results = interp::interpret(
      function,
      std::vector{make_array<float>(f32, {3, 1}, {1, 1, 1}),
                  make_array<float>(f32, {2, 1}, {0, third}),
                  make_array<float>(f32, {2, 1}, {4, 8}),
                  make_array<float>(f32, {3, 2}, {0, 0, 0, -INFINITY, -INFINITY, -INFINITY})});
  CHECK(values_of<float>(results[0]) == std::vector<float>{7, 4, 0});
}

TEST_CASE("the oracle notices a dropped key") {
  const ir::Function all = parse_one(one_head("%dot * 0.1"));
  const ir::Function most = parse_one(one_head("select(ne(j, 20), %dot * 0.1, f32(-inf))"));
  const auto arguments = random_arguments(all, {{"M", 4}, {"K", 50}, {"D", 2}, {"N", 3}});
  CHECK(interp::Oracle(all, arguments, false).judge(interp::interpret(most, arguments)).wrong > 6);
}

TEST_CASE("the verifier knows the parts of an attention") {
  const auto with_body = [](std::string_view from, std::string_view body) {
    return parse_one(fmt::format(R"(
      func @f(%x: f32[K]) -> f32[] {{
        %y = attention (; j < K) from {} {{ {} }}
        return %y
      }})",
                                 from, body));
  };
  CHECK_NOTHROW(with_body("f32(0)", "%x[j], %x[j]"));
  CHECK_THROWS_WITH(with_body("f32(0)", "%x[j]"), has("its score and its value"));
  CHECK_THROWS_WITH(with_body("f16(0)", "%x[j], %x[j]"), has("f32 or f64"));
  CHECK_THROWS_WITH(
      with_body("f32(0)", "%top, %at = lanes (d < K) ogt from f32(0) { %x[d] } yield %top, %top"),
      has("cannot find a position"));
}

TEST_CASE("attention is right at every edge, and stores no score") {
  const ir::Function function = check_attention(one_head("%dot * 0.125"));
  CHECK_THAT(kernels_of(function), has("streams the keys") && has("panels of 16 queries"));
  CHECK(temporaries(function).size() == 3);  // what each part of the keys leaves
  check_attention(one_head("%dot * 0.125"), kAttentionEdges, options_for(64));
}

TEST_CASE("attention takes masks and any score") {
  const auto [score, parameters] = GENERATE(table<std::string, std::string>({
      {"select(%keep[i, j], %dot * 0.25, f32(-inf))", ", %keep: i1[M, K]"},
      {"tanh(%dot) * 3 + fcast<f32>(%bias[j, i])", ", %bias: f16[K, M]"},
      {"select(sle(j, index(i + K - M)), %dot * 0.25, f32(-inf))", ""},
      {"sitofp<f32>(index(j - i)) * 0.05", ""},
  }));
  check_attention(one_head(score, parameters));
}

TEST_CASE("attention in bf16 uses the dot-product instruction where there is one") {
  passes::Options options = options_for(64);
  options.target.has_dot_bf16 = true;
  const std::string text = R"(
    func @f(%q: bf16[M, 6], %k: bf16[K, 6], %v: bf16[K, N]) -> f32[M, N] {
      %y = attention (i < M, n < N; j < K) from f32(0) {
        %dot = lanes (d < 6) add from f32(0) { fcast<f32>(%q[i, d]) * fcast<f32>(%k[j, d]) }
        yield %dot * 0.125, fcast<f32>(%v[j, n])
      }
      return %y
    })";
  const ir::Function function = check_attention(
      text, {{{"M", 19}, {"K", 7}, {"N", 7}}, {{"M", 9}, {"K", 101}, {"N", 2}}}, options);
  CHECK(count_ops(function, Opcode::dot_bf16) > 0);
}

TEST_CASE("grouped heads share their keys, and views and casts fuse in") {
  const ir::Function function = check_attention(R"(
    func @f(%q: f16[1, 6, 4], %cache: f16[2, K, 2, 4]) -> f16[1, 24] {
      %k = generic (g < 2, j < K, d < 4) { fcast<f32>(%cache[0, j, g, d]) }
      %y = attention (h < 6, i < 1, n < 4; j < K) from f32(0) {
        %dot = lanes (d < 4) add from f32(0) { fcast<f32>(%q[i, h, d]) * %k[h / 3, j, d] }
        yield %dot * 0.125, fcast<f32>(%cache[1, j, h / 3, n])
      }
      %z = generic (i < 1, c < 24) { fcast<f16>(%y[c / 4, i, c % 4]) }
      return %z
    })",
                                                {{{"K", 5}}, {{"K", 600}}});
  CHECK_THAT(kernels_of(function), has("past 3 rows; in parts") && has("reduce maximum"));
}

TEST_CASE("blocks that a mask rules out are skipped") {
  const auto masked = [](std::string_view condition) {
    return one_head(fmt::format("select({}, %dot, f32(-inf))", condition));
  };
  const std::vector<bool> causal = spoiled_rows(masked("sge(i, j)"), 500);
  CHECK((causal[500] && !causal[0] && !causal[300]));
  const std::vector<bool> window = spoiled_rows(masked("ult(index(i - j), 20)"), 250);
  CHECK((window[250] && window[269] && !window[100] && !window[450]));
  const std::vector<bool> chunks = spoiled_rows(masked("eq(index(i / 128), index(j / 128))"), 0);
  CHECK((chunks[0] && chunks[127] && !chunks[128]));
  const std::vector<bool> added =
      spoiled_rows(one_head("%dot + select(slt(i, j), f32(-inf), f32(0))"), 500);
  CHECK((added[511] && !added[0]));
}

TEST_CASE("adding -inf to a bias that is NaN does not hide it") {
  const std::vector<bool> spoiled =
      spoiled_rows(one_head("%dot + %v[j, 0] + select(slt(i, j), f32(-inf), f32(0))"), 500);
  CHECK(spoiled[0]);
}

TEST_CASE("a softmax between two products is raised to attention") {
  const ir::Function before = parse_one(spelled_out());
  const ir::Function after = lowered(before, "raise-attention");
  check_round_trip(after);
  CHECK(count_ops(after, Opcode::attention) == 1);
  CHECK(count_ops(after, Opcode::reduce) == 0);
  // With two keys some rows are all masked, and give NaN.
  for (const int keys : {0, 2, 40}) {
    const auto arguments = random_arguments(before, {{"M", 20}, {"K", keys}});
    const interp::Oracle oracle(after, arguments, false);
    CHECK(oracle.judge(interp::interpret(before, arguments)).wrong == 0);
    CHECK(oracle.first_not_finite().has_value() == (keys == 2));
  }
  CHECK(check_randomly(Program::parse(spelled_out())).passed);
}

TEST_CASE("a softmax that gives zeros for a row of -inf is raised too") {
  const auto guarded = [](std::string_view lowest) {
    return parse_one(fmt::format(R"(
      func @f(%q: f32[5, 4], %k: f32[K, 4]) -> f32[5, 4] {{
        %dot = reduce add (i < 5, j < K; d < 4) from f32(0) {{ %q[i, d] * %k[j, d] }}
        %s = generic (i < 5, j < K) {{ select(slt(j, i), %dot[i, j], f32(-inf)) }}
        %max = reduce maximum (i < 5; j < K) from f32(-inf) {{ %s[i, j] }}
        %sum = reduce add (i < 5; j < K) from f32(0) {{ exp(%s[i, j] - %max[i]) }}
        %none = reduce and (i < 5; j < K) from i1(true) {{ oeq(fcast<f64>(%s[i, j]), f64({})) }}
        %y = reduce add (i < 5, n < 4; j < K) from f32(0) {{
          select(%none[i], f32(0), exp(%s[i, j] - %max[i]) / %sum[i]) * %k[j, n]
        }}
        return %y
      }})",
                                 lowest));
  };
  const ir::Function before = guarded("-inf");
  const ir::Function after = lowered(before, "raise-attention");
  CHECK(count_ops(after, Opcode::reduce) == 0);
  const auto arguments = random_arguments(before, {{"K", 7}});
  const interp::Oracle oracle(after, arguments, false);
  CHECK(oracle.judge(interp::interpret(before, arguments)).wrong == 0);
  CHECK_FALSE(oracle.first_not_finite());
  CHECK(count_ops(lowered(guarded("0"), "raise-attention"), Opcode::attention) == 0);
}

TEST_CASE("what only looks like attention is not raised") {
  const auto is_raised = [](const std::string& text,
                            const passes::Options& options = options_for()) {
    return count_ops(lowered(parse_one(text), "raise-attention", options), Opcode::attention) > 0;
  };
  CHECK_FALSE(is_raised(spelled_out("%p[i, K - 1 - j]")));
  CHECK_FALSE(is_raised(spelled_out("%p[i + 1, j]")));
  CHECK_FALSE(is_raised(spelled_out("fcast<f32>(fcast<bf16>(%p[i, j]))")));
  CHECK_FALSE(is_raised(spelled_out("%p[i, j]", "%e[0, j]")));
  CHECK_FALSE(is_raised(spelled_out("%p[i, j]", "%e[i, j]", "%y, %p", "f32[M, 3], f32[M, K]")));
  passes::Options strict = options_for();
  strict.strict_fp = true;
  CHECK_FALSE(is_raised(spelled_out(), strict));
}

}  // namespace
}  // namespace kiln::test
