// What lies beyond each limit is refused, and long programs within them compile.
#include "ir/limits.h"

#include <fmt/core.h>
#include <pthread.h>

#include <functional>

#include "driver/pipeline.h"
#include "frontend/mlir/import.h"
#include "frontend/mlir/limits.h"
#include "ir/builder.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "kiln/kiln.h"
#include "support/catch.h"

namespace kiln {
namespace {

using test::has;

// `pattern` for each step from 1, in which {0} is the step and {1} the one before.
std::string steps(int count, std::string_view pattern) {
  std::string text;
  for (int step = 1; step <= count; ++step)
    text += fmt::format(fmt::runtime(pattern), step, step - 1);
  return text;
}

std::string chain(int count, std::string_view pattern) {
  return fmt::format("func @f(%t0: f32[M, N]) -> f32[M, N] {{\n{}return %t{}\n}}",
                     steps(count, pattern), count);
}

std::string with_body(const std::string& body) {
  return "func @f(%x: f32[N]) -> f32[N] {\n%y = generic (i < N) {\n" + body + "\n}\nreturn %y\n}";
}

TEST_CASE("a program beyond a limit is refused") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"func @f(%x: f32[1" + steps(ir::kMaxRank, ", 1") + "]) -> f32 { return %x }", "at most 8"},
      {"func @f(%x: f32[4000000000, 4000000000]) -> f32 { return %x }", "too large"},
      {with_body(steps(ir::kMaxExprDepth, "abs(") + "%x[i]"), "nest more than 200 deep"},
      {with_body(steps(ir::kMaxRegionDepth, "%r{0} = for (k{0} < 2) carry (%a{0} = %x[i]) {{\n")),
       "more than 64 deep"},
      {with_body("%x[i" + steps(ir::kMaxExprDepth + 1, " % N") + "]"), "nest 200 deep"},
      {with_body("%x[i" + steps(ir::kMaxDegree, " * i") + "]"), "expression is too large"},
      {"func @f() -> i8 { %y = reduce add (; k < 1" + steps(ir::kMaxLoops, ", k{0} < 1") +
           ") from i8(0) { i8(1) }\nreturn %y }",
       "at most 32"},
      {steps(mlir::kMaxNesting + 1, "module {{\n"), "nested too deeply"},
      {"func.func @f(%x: tensor<281474976710657xi8>) { return }", "the limit is 2^48"},
      {"func.func @f(%x: tensor<4000000000x4000000000xi8>) { return }", "the limit is 2^59"},
      {"func.func private @f0() { return }\n" +
           steps(mlir::kMaxCallDepth,
                 "func.func private @f{0}() {{ call @f{1}() : () -> ()\nreturn }}\n") +
           "func.func @main() { call @f128() : () -> ()\nreturn }",
       "nested too deeply"},
  }));
  CHECK_THROWS_WITH(Program::parse(text), has(message));
}

TEST_CASE("a function with too many ops is refused") {
  ir::Builder builder("f");
  const auto fill = [&] {
    for (std::size_t op = 0; op <= ir::kMaxOps; ++op) builder.alloc(i8, {});
  };
  CHECK_THROWS_WITH(fill(), has("at most 500000 ops"));
}

TEST_CASE("a kernel with too many ops is refused") {
  const std::string text =
      with_body("%v0 = %x[i]\n" + steps(1400, "%v{0} = pow(%v{1}, %v0)\n") + "yield %v1400");
  CHECK_THROWS_WITH(compile(Program::parse(text), {.target = "cpu"}), has("at most 200000"));
  // By the pass that crosses the limit, and not after all the others.
  CHECK_THROWS_WITH(driver::run_passes(driver::pipeline(), ir::parse(text, "long.kiln")[0], {}),
                    has("at most 200000"));
}

TEST_CASE("a temporary that cannot fit in memory is an error") {
  const Module module = compile(Program::parse(R"(
    func @f(%n: i64, %at: i64) -> i64 {
      size N = %n[0]
      %all = fold (i < N; j < 2) carry (%a = i) { %a * %a }
      %one = generic () { %all[%at] }
      return %one
    })"));
  const std::int64_t size = std::int64_t{1} << 45;
  std::int64_t result = 0;
  CHECK_THROWS_WITH(module.function("f")({view(&size, {}), view(&size, {})}, {view(&result, {})}),
                    has("out of memory"));
}

// The values that all passes make, on a stack so small that recursing along the program would
// overflow it. Their number stands for both time and memory.
int values_made(const std::string& text) {
  int made = 0;
  std::string problem;
  std::function<void()> work = [&] {
    try {
      const ir::Function lowered =
          driver::run_passes(driver::pipeline(), ir::parse(text, "long.kiln")[0], {});
      if (!ir::print(lowered).empty()) made = lowered.arena->next_id;
    } catch (const Error& error) {
      problem = error.what();
    }
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 << 10);
  pthread_t thread{};
  const auto start = [](void* argument) -> void* {
    (*static_cast<std::function<void()>*>(argument))();
    return nullptr;
  };
  REQUIRE(pthread_create(&thread, &attributes, start, &work) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  CHECK(problem.empty());
  return made;
}

TEST_CASE("the passes' work grows linearly with the length of a chain") {
  const std::string step =
      GENERATE("%t{0} = generic (i < M, j < N) {{ %t{1}[i, j] + f32({0}) }}\n",
               "%t{0} = generic (i < M, j < N) {{ %t{1}[(3*i + j) / N, (3*j + i) % N] }}\n",
               "%a{0} = generic (i < M, j < N) {{ %t{1}[i, j] + f32({0}) }}\n"
               "%b{0} = generic (i < M, j < N) {{ abs(%t{1}[i, j]) }}\n"
               "%t{0} = generic (i < M, j < N) {{ %a{0}[i, j] * %b{0}[i, j] }}\n");
  CAPTURE(step);
  CHECK(values_made(chain(600, step)) < 5 * values_made(chain(150, step)));
}

TEST_CASE("the passes' work grows linearly with the length of a body") {
  const std::string step =
      GENERATE("%v{0} = %v{1} * %v{1} + i\n", "%v{0} = index(%v{1} / 3 + %v{1} % 5)\n");
  const auto body = [&](int count) {
    return with_body("%v0 = index(i + 1)\n" + steps(count, step) + fmt::format("%x[%v{}]", count));
  };
  CAPTURE(step);
  CHECK(values_made(body(4000)) < 5 * values_made(body(1000)));
}

TEST_CASE("the subscripts of a concatenation grow about linearly with its parts") {
  const auto terms = [](int parts) {
    const std::string text = fmt::format(
        "!t = tensor<?xf32>\nfunc.func @f(%a: !t{}) -> !t {{\n"
        "%r = tensor.concat dim(0) %a{} : (!t{}) -> !t\nreturn %r : !t\n}}",
        steps(parts - 1, ", %a{0}: !t"), steps(parts - 1, ", %a{0}"), steps(parts - 1, ", !t"));
    std::size_t count = 0;
    const ir::Function lowered =
        driver::run_passes(driver::pipeline(), mlir::import(text, "long.mlir")[0], {});
    ir::walk(lowered.body, [&](const ir::Op& op) {
      for (const ir::Expr& index : op.indices) count += index.terms().size();
    });
    return count;
  };
  CHECK(terms(160) < 7 * terms(40));
}

TEST_CASE("a kernel that is too long to optimize still runs") {
  constexpr int kSteps = 6000;
  const Module module = compile(Program::parse(with_body(
      "%v0 = %x[i]\n" + steps(kSteps, "%v{0} = floor(%v{1} + f32(1.5))\n") + "yield %v6000")));
  const std::vector<float> input(19, 2);
  std::vector<float> output(19);
  module.function("f")({view(input, {19})}, {view(output, {19})});
  CHECK(output == std::vector<float>(19, 2 + kSteps));
}

}  // namespace
}  // namespace kiln
