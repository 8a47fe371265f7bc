// What the whole pipeline promises about the programs that kiln is measured on.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iterator>

#include "driver/emit.h"
#include "harness.h"

namespace kiln::test {
namespace {

using ir::Opcode;

std::string source_of(std::string_view name) {
  std::ifstream file(fmt::format("{}/{}.mlir", KILN_WORKLOADS, name));
  return {std::istreambuf_iterator<char>(file), {}};
}

ir::Function imported(const std::string& text) {
  return driver::select_functions(Program::parse(text), {}).at(0);
}

TEST_CASE("normalizations are one kernel, with no temporary") {
  const std::string name = GENERATE("rmsnorm_fp8", "softmax", "layernorm");
  const int bytes = GENERATE(16, 32, 64);
  CAPTURE(name, bytes);
  const auto after = lowered(imported(source_of(name)), "plan-memory", options_for(bytes));
  CHECK(count_ops(after, Opcode::kernel) == 1);
  CHECK(temporaries(after).empty());
  CHECK(most_lanes(after) >= bytes / 4);
}

TEST_CASE("gather-softmax finds its maximum once, and stores no row between kernels") {
  constexpr std::int64_t kRow = 128256;
  const auto repetitive = parse_one(R"(
    func @f(%x: f16[4, T, 128256], %at: i64[4]) -> f32[4, 128256] {
      %row = generic (b < 4, v < 128256) { fcast<f32>(%x[b, %at[b], v]) }
      %top = reduce maximum (b < 4; v < 128256) from f32(-inf) { %row[b, v] }
      %sum = reduce add (b < 4; v < 128256) from f32(0) { exp(%row[b, v] - %top[b]) }
      %again = generic (b < 4, v < 128256) { fcast<f32>(%x[b, %at[b], v]) }
      %peak = reduce maximum (b < 4; v < 128256) from f32(-inf) { %again[b, v] }
      %y = generic (b < 4, v < 128256) { exp(%again[b, v] - %peak[b]) / %sum[b] }
      return %y
    })");
  for (const ir::Function& function : {imported(source_of("gather_softmax")), repetitive}) {
    const auto inlined = lowered(function, "inline");
    CHECK(std::ranges::count_if(find_ops(inlined, Opcode::reduce), [](const ir::Op* op) {
            return op->combiners[0] != Opcode::add;
          }) == 1);
    const auto after = lowered(function);
    std::int64_t stored = 0;
    for (const ir::Val buffer : temporaries(after))
      stored += ir::product(buffer->type.shape).as_constant().value();
    CHECK(stored < kRow / 100);
  }
}

TEST_CASE("the negative log-likelihood is split and vectorized, and reads the right rows") {
  const passes::Options options = options_for(GENERATE(16, 32, 64));
  std::string text = source_of("nll_loss");
  const auto split = lowered(imported(text), "split-reduction", options);
  CHECK(std::ranges::any_of(find_ops(split, Opcode::reduce), &ir::Op::is_partial));
  CHECK(count_ops(lowered(imported(text), "vectorize", options), Opcode::gather) > 0);

  // The same rows with 8 classes, which is few enough to interpret.
  for (auto at = text.find("x8192"); at != std::string::npos; at = text.find("x8192"))
    text.replace(at, 5, "x8");
  const auto before = imported(text);
  const auto after = lowered(before, "plan-memory", options);
  CHECK(count_ops(after, Opcode::kernel) == 2);
  auto arguments = random_arguments(before, {});
  auto targets = values_of<int>(arguments[1]);
  for (std::size_t row = 0; row < targets.size(); row += 7) targets[row] = -100;
  arguments[1] = make_array(i64, arguments[1].shape, targets);
  CHECK(interp::interpret(after, arguments) == interp::interpret(before, arguments));
}

TEST_CASE("a scaled row minus its maximum is exactly 0 at the maximum") {
  const std::string product = GENERATE("%scaled[i, j]", "%x[i, j] * %s", "%s * %x[i, j]");
  CAPTURE(product);
  const auto after = lowered(parse_one(fmt::format(R"(
    func @f(%x: f32[M, N], %s: f32[]) -> f32[M, N] {{
      %scaled = generic (i < M, j < N) {{ %x[i, j] * %s }}
      %top = reduce maximum (i < M; j < N) from f32(-inf) {{ %scaled[i, j] }}
      %y = generic (i < M, j < N) {{ {} - %top[i] }}
      return %y
    }})",
                                                   product)));
  // No product of these is exact, so a fused one would leave its rounding error.
  constexpr int kRows = 5;
  constexpr int kColumns = 37;
  std::vector<double> x(kRows * kColumns);
  for (std::size_t k = 0; k < x.size(); ++k) x[k] = std::sin(k);
  const auto y = values_of<float>(interp::interpret(
      after, {{make_array(f32, {kRows, kColumns}, x), make_array<double>(f32, {}, {0.3})}})[0]);
  for (auto row = y.begin(); row != y.end(); row += kColumns)
    CHECK(*std::max_element(row, row + kColumns) == 0);
}

}  // namespace
}  // namespace kiln::test
