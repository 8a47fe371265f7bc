// Everything works within the stack that the manual asks for, however deep the program.
#include <fmt/core.h>
#include <kiln/check.h>
#include <kiln/kiln.h>
#include <pthread.h>

#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "support/catch.h"

namespace kiln::test::stack {
namespace {

// The message of the error that `work` throws, if any.
std::string on_small_stack(const std::function<void()>& work, std::size_t kibibytes = 128) {
  std::string problem;
  std::function<void()> guarded = [&] {
    try {
      work();
    } catch (const Error& error) {
      problem = error.what();
    }
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kibibytes << 10);
  pthread_attr_setguardsize(&attributes, 4 << 20);  // so that no frame can step over it
  pthread_t thread{};
  const auto start = [](void* task) -> void* {
    (*static_cast<std::function<void()>*>(task))();
    return nullptr;
  };
  REQUIRE(pthread_create(&thread, &attributes, start, &guarded) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  return problem;
}

// `pattern` for each step from 1, in which {0} is the step, {1} the one before and {2} those left.
std::string repeated(int count, std::string_view pattern) {
  std::string text;
  for (int step = 1; step <= count; ++step)
    text += fmt::format(fmt::runtime(pattern), step, step - 1, count - step);
  return text;
}

std::string elementwise(const std::string& body) {
  return "func @f(%x: f32[N]) -> f32[N] { %y = generic (i < N) {\n" + body + "\n}\nreturn %y }";
}

std::string nested_loops(int depth) {
  if (depth == 0) return "%r0 = abs(%a0)\n";
  return fmt::format("%r{0} = for (k{0} < 1) carry (%a{1} = %a{0}) {{\n{2}yield %r{1}\n}}\n", depth,
                     depth - 1, nested_loops(depth - 1));
}

std::vector<float> call_on_ones(const Module& module, int count) {
  const std::vector<float> x(count, 1);
  std::vector<float> y(count);
  module.function("f")({view(x, {count})}, {view(y, {count})});
  return y;
}

TEST_CASE("deeply nested text is parsed, printed, compiled, checked and run on a small stack") {
  const std::string text = GENERATE(
      elementwise(repeated(190, "abs(") + "%x[i]" + repeated(190, ")")),
      elementwise("%a50 = %x[i]\n" + nested_loops(50) + "yield %r50"),
      repeated(60, "module {{\n") + "func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {\n" +
          "return %x : tensor<?xf32> }" + repeated(60, "}}"));
  const std::string target = GENERATE("cpu", "interp", "sim:sm_90");
  std::vector<float> y;
  bool passed = false;
  const std::string failure = on_small_stack([&] {
    const Program program = Program::parse(Program::parse(text).text());
    y = call_on_ones(compile(program, {.target = target}), 3);
    passed = check_randomly(program, {.target = "interp"}).passed;
  });
  CHECK_THAT(failure, Catch::Matchers::Equals(""));
  CHECK(y == std::vector<float>(3, 1));
  CHECK(passed);
}

TEST_CASE("errors and callbacks reach the thread with the small stack") {
  CHECK_THAT(on_small_stack([] { Program::parse(elementwise(repeated(1000, "abs("))); }),
             has("nest more than 200 deep"));
  int elsewhere = 0;
  const std::string problem = on_small_stack([&] {
    const auto after_pass = [&, own = std::this_thread::get_id()](std::string_view pass, auto) {
      elsewhere += std::this_thread::get_id() != own;
      if (pass == "tile") throw Error(Error::Kind::argument, "enough");
    };
    compile(Program::parse(elementwise("%x[i]")), {.after_pass = after_pass});
  });
  CHECK(problem == "enough");
  CHECK(elsewhere == 0);
}

TEST_CASE("the builder takes long chains and deep subscripts on a small stack") {
  std::vector<float> y;
  const std::string failure = on_small_stack(
      [&] {
        Builder b("f");
        const Index n = b.dim("N");
        const Tensor x = b.input("x", f32, {n});
        Index size = n;
        for (int step = 0; step < 190; ++step) size = (size + 1) % n;
        b.output(generic({n}, [&](Index i) {
          Scalar sum = x(i) + x(size % n);
          for (int step = 0; step < 3000; ++step) sum = sum + 1;
          return sum;
        }));
        y = call_on_ones(compile(b.finish(), {.target = "interp"}), 3);
      },
      256);
  CHECK_THAT(failure, Catch::Matchers::Equals(""));
  CHECK(y == std::vector<float>(3, 3002));
}

TEST_CASE("a kernel that spills more than the stack holds runs on a small one") {
  // Every value is alive until the last is known.
  constexpr int kValues = 2500;
  const Module compiled = compile(Program::parse(elementwise(
      "%v0 = %x[i]\n" + repeated(kValues, "%v{0} = floor(%v{1} + f32(1.5))\n") + "%s0 = %v2500\n" +
      repeated(kValues, "%s{0} = %v{2} - %s{1}\n") + "yield %s2500")));
  const Module module = Module::from_bytes(compiled.to_bytes());
  std::vector<float> y;
  const std::string failure = on_small_stack([&] { y = call_on_ones(module, 1000); });
  CHECK_THAT(failure, Catch::Matchers::Equals(""));
  CHECK(y == std::vector<float>(1000, 1 + kValues / 2.0F));
}

}  // namespace
}  // namespace kiln::test::stack
