// Warpgroups, bulk copies and persistent tiles. The simulator has two cores, so those loop.
#include <fmt/format.h>

#include "driver/emit.h"
#include "gpu/harness.h"
#include "interp/oracle.h"

namespace kiln::test {
namespace {

const std::string kFed = "fed by a producer";

// `a` and `b` are a shape and subscripts.
std::string product_of(const std::string& a, const std::string& b,
                       const std::string& sizes = "m < M, n < N; k < K") {
  const auto part = [](const std::string& text, int k) {
    return k == 0 ? text.substr(0, text.find(':')) : text.substr(text.find(':') + 1);
  };
  return fmt::format(R"(
    func @f(%a: bf16[{}], %b: bf16[{}], %bias: f32[2, M, N], %k: i8[K]) -> f16[2, M, N] {{
      %p = reduce fma (h < 2, {}) from f32(0) {{ fcast<f32>(%a[{}]) * fcast<f32>(%b[{}]) }}
      %y = generic (h < 2, m < M, n < N) {{ fcast<f16>(maximum(%p[h, m, n] + %bias[h, m, n], -20)) }}
      return %y
    }})",
                     part(a, 0), part(b, 0), sizes, part(a, 1), part(b, 1));
}

TEST_CASE("a producer feeds products however their operands lie, with zeros past their ends") {
  const auto [a, b] =
      GENERATE(table<std::string, std::string>({{"2, M, K:h, m, k", "K, N:k, n"},
                                                {"2, K, M:h, k, m", "2, N, K:h, n, k"},
                                                {"M, 2, K:m, h, k", "K, 2, N:k, h, n"}}));
  CAPTURE(a, b);
  const Simulated product(product_of(a, b), "sm_90a");
  CHECK_THAT(product.run({{"M", 136}, {"N", 8}, {"K", 72}}).descriptions, has(kFed));
  product.run({{"M", 24}, {"N", 264}, {"K", 8}});
  product.run({{"M", 24}, {"N", 8}, {"K", 0}});
  CHECK_THAT(product.run({{"M", 19}, {"N", 9}, {"K", 67}}).descriptions,
             has("warpgroups") && !has(kFed));
}

TEST_CASE("every schedule of warpgroups is right") {
  const auto choices = GENERATE(
      as<std::vector<std::string>>(), std::vector<std::string>{"stages = 2", "split_k = 0"},
      std::vector<std::string>{"stages = 3", "block_k = 128", "persistent = false"},
      std::vector<std::string>{"block_rows = 128", "block_columns = 128", "split_k = 2"},
      std::vector<std::string>{"producer = false", "stages = 3", "split_k = 0"});
  CAPTURE(choices);
  const Simulated product(R"(
    func @f(%a: f16[72, 328], %b: f16[328, 72]) -> f32[72, 72] {
      %y = reduce fma (m < 72, n < 72; k < 328) from f32(0) { fcast<f32>(%a[m, k]) * fcast<f32>(%b[k, n]) }
      return %y
    })",
                          "sm_90a", {}, choices);
  CHECK((count_of(product.run().descriptions, kFed) == 1) == (choices[0] != "producer = false"));
}

TEST_CASE("the threads fill what is not a plain box") {
  const auto [a, b] = GENERATE(table<std::string, std::string>(
      {{"2, M, K:h, M - 1 - m, k", "K, N:k, n"}, {"2, M, K:h, m, k", "K, N:k - 1, n"}}));
  CHECK_THAT(
      Simulated(product_of(a, b), "sm_90a").run({{"M", 72}, {"N", 16}, {"K", 136}}).descriptions,
      has("warpgroups") && !has(kFed));
}

std::string attention_of(int head, const std::string& score) {
  return fmt::format(R"(
    func @f(%q: f16[M, 3, {0}], %k: f16[K, 3, {0}], %v: f16[K, 3, {0}]) -> f32[M, 3, {0}] {{
      %y = attention (i < M, h < 3, n < {0}; j < K) from f32(0) {{
        %dot = lanes (d < {0}) add from f32(0) {{ fcast<f32>(%q[i, h, d]) * fcast<f32>(%k[j, h, d]) }}
        yield {1}, fcast<f32>(%v[j, h, n])
      }}
      return %y
    }})",
                     head, score);
}

TEST_CASE("a producer feeds attention, and skips the blocks that its mask does") {
  const auto [head, score] = GENERATE(table<int, std::string>(
      {{16, "%dot * 0.125"}, {8, "select(sle(j, index(i + 100)), %dot * 0.125, f32(-inf))"}}));
  const auto choices =
      GENERATE(std::vector<std::string>{},
               std::vector<std::string>{"persistent = true", "stages = 1", "block_k = 64"});
  CAPTURE(head, choices);
  const Simulated attention(attention_of(head, score), "sm_90a", {}, choices);
  CHECK_THAT(attention.run({{"M", 17}, {"K", 270}}).descriptions, has(kFed));
  attention.run({{"M", 17}, {"K", 0}});
}

TEST_CASE("such kernels print and parse, and the interpreter runs them") {
  const auto [text, sizes] = GENERATE(table<std::string, std::map<std::string, std::int64_t>>(
      {{product_of("2, M, K:h, m, k", "K, N:k, n"), {{"M", 24}, {"N", 8}, {"K", 8}}},
       {attention_of(8, "%dot * 0.125"), {{"M", 17}, {"K", 9}}}}));
  const std::string code =
      driver::emit(Program::parse(text), {.target = "sim:sm_90a"}, driver::Artifact::kiln_ir);
  CHECK_THAT(code, has("producer<") && has("bulk_copy<") && has("start_mma") && has("among %"));
  const ir::Function lowered = parse_one(code);
  check_round_trip(lowered);
  const std::vector<interp::Array> arguments = random_arguments(parse_one(text), sizes);
  CHECK(interp::Oracle(parse_one(text), arguments, false)
            .judge(interp::interpret(lowered, arguments))
            .wrong == 0);
}

}  // namespace
}  // namespace kiln::test
