// Schedules fit the bounds and divisors that a function requires, and calls still check those.
#include <fmt/format.h>

#include "check/stages.h"
#include "driver/emit.h"
#include "driver/pipeline.h"
#include "ir/print.h"
#include "kiln/kiln.h"
#include "support/programs.h"

namespace kiln::test {
namespace {

std::string product_requiring(std::string_view requirements) {
  return fmt::format(R"(
    func @f(%a: f32[M, K], %b: f32[K, N]) -> f32[M, N] {{
      {}
      %c = reduce add (m < M, n < N; k < K) from f32(0) {{ %a[m, k] * %b[k, n] }}
      return %c
    }})",
                     requirements);
}

ir::Function lowered_for(const std::string& text, const std::string& target) {
  const passes::Options options = driver::find_backend(target, false).options;
  return driver::run_passes(driver::pipeline(options.target), parse_one(text), options);
}

TEST_CASE("a declared bound picks the block, and leaves out the kernel that no call needs") {
  const auto kernels = [](std::string_view requirements) {
    return lowered_for(product_requiring(requirements), "cpu:x86-64-v4");
  };
  CHECK(count_ops(kernels(""), ir::Opcode::kernel) == 2);
  CHECK(count_ops(kernels("require M + 1 <= 5"), ir::Opcode::kernel) == 1);
  CHECK_THAT(ir::print(kernels("")), has("6x64 blocks"));
  CHECK_THAT(ir::print(kernels("require N <= 16")), has("8x16 blocks"));
}

TEST_CASE("a declared divisor leaves out masked edges and unaligned kernels") {
  const auto scale = [](std::string_view requirement) {
    return fmt::format(
        "func @f(%x: f32[N]) -> f32[N] {{ {}\n%y = generic (i < N) {{ %x[i] * 2 }}\nreturn %y }}",
        requirement);
  };
  CHECK(count_ops(lowered_for(scale(""), "cuda:sm_90"), ir::Opcode::kernel) == 2);
  CHECK(count_ops(lowered_for(scale("require N multiple_of 12"), "cuda:sm_90"),
                  ir::Opcode::kernel) == 1);

  const auto sums = [](std::string_view requirement) {
    const std::string text = fmt::format(R"(func @f(%x: f32[4096, N]) -> f32[4096] {{ {}
      %y = reduce add (i < 4096; j < N) from f32(0) {{ %x[i, j] }}
      return %y }})",
                                         requirement);
    return count_ops(lowered_for(text, "cpu:x86-64-v3"), ir::Opcode::iota);
  };
  CHECK(sums("require N multiple_of 8") < sums(""));
  CHECK(sums("require N multiple_of 4") == sums(""));
}

TEST_CASE("what was declared is still checked, in a call and in bind") {
  const std::string text = product_requiring("require N <= 16\nrequire K multiple_of 4");
  const ir::Function source = parse_one(text);
  const std::string target = GENERATE("cpu", "sim:sm_90");
  const CompiledFunction f = compile(Program::parse(text), {.target = target}).function("f");
  const auto call = [&](std::int64_t n, std::int64_t k) {
    return checking::call(f, random_arguments(source, {{"M", 21}, {"N", n}, {"K", k}}));
  };
  for (const int n : {0, 3, 16})
    CHECK(call(n, 12) ==
          interp::interpret(source, random_arguments(source, {{"M", 21}, {"N", n}, {"K", 12}})));
  CHECK_THROWS_WITH(call(17, 12), has("17 is more than 16"));
  CHECK_THROWS_WITH(call(16, 13), has("multiple"));

  const Module unbound = compile(Program::parse(text), {.target = target, .weights = {"b"}});
  const std::vector<float> weights(68);
  CHECK_THROWS_WITH(unbound.bind({Weight{"b", view(weights, {4, 17})}}), has("17 is more than 16"));
}

TEST_CASE("a bound that leaves a padding no inside is no error") {
  const std::string text = R"(
    func @f(%x: f32[N]) -> f32[N] {
      require N <= 1
      %y = generic (i < N) { %x[i] + %x[i - 1] }
      return %y
    })";
  const auto arguments = random_arguments(parse_one(text), {{"N", 1}});
  CHECK(checking::call(compile(Program::parse(text)).function("f"), arguments) == arguments);
}

TEST_CASE("a scheduled dump keeps what was declared") {
  const passes::Options options = driver::find_backend("cpu:x86-64-v3", false).options;
  const driver::Pass& tile = driver::find_pass("tile");
  const ir::Function scheduled = driver::run_passes(
      {driver::pipeline().data(), &tile}, parse_one(product_requiring("require M <= 4")), options);
  CHECK(count_ops(cpu::tile(parse_one(ir::print(scheduled)), options), ir::Opcode::kernel) == 1);
}

}  // namespace
}  // namespace kiln::test
