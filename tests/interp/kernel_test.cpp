#include <cmath>

#include "support/programs.h"

using namespace kiln;
using namespace kiln::test;

namespace {

using Floats = std::vector<float>;

// Runs ops that read %x = 1, 2 ... 6 and write the four elements of %y.
Floats run(const std::string& ops) {
  const ir::Function function =
      parse_one("func @f(%x: f32[N]) -> f32[4] {\n%y = alloc f32[4]\n" + ops + "\nreturn %y }");
  const std::vector arguments{make_array<float>(f32, {6}, {1, 2, 3, 4, 5, 6})};
  return values_of<float>(interp::interpret(function, arguments)[0]);
}

Floats run_task(const std::string& ops) { return run("kernel (t < 1) {\n" + ops + "\n}"); }

}  // namespace

TEST_CASE("every task runs") {
  CHECK(run("kernel (t < 4) { %v = load %x[t + 2]\n store %y[t] = %v * 2 }") ==
        Floats{6, 8, 10, 12});
}

TEST_CASE("a kernel may take several of the tasks that it is offered") {
  const auto taking = [](const std::string& count) {
    return run("kernel (t < 4) offered %n { %m = " + count +
               "\n for (i < %m) { store %y[t + i] = sitofp<f32>(%m) }\n yield %m }");
  };
  CHECK(taking("index(%n)") == Floats{1, 2, 2, 1});
  CHECK(taking("index(min(%n, 1))") == Floats{1, 1, 1, 1});
  CHECK_THROWS_WITH(taking("index(%n - 1)"), has("takes 0 tasks, but is offered 1"));
}

TEST_CASE("vector ops work lane by lane") {
  const auto [ops, expected] = GENERATE(table<std::string, Floats>({
      {"%v = load<4> %x[5] stride -1", {6, 5, 4, 3}},
      {"%v = load<4> %x[4] if slt(iota<i32, 4>(), 2)", {5, 6, 0, 0}},
      {"%v = load<4> %x[100] if i1(0)", {0, 0, 0, 0}},
      {"%at = iota<i64, 4>() * 2\n %v = gather %x[%at] if slt(%at, N)", {1, 3, 5, 0}},
      {"%a = load<4> %x[0]\n %v = shuffle<7, 0, 4, 1>(%a, -%a)", {-4, 1, -1, 2}},
      {"%a = load<4> %x[0]\n %v = %a * shuffle<2>(%a, %a)", {3, 6, 9, 12}},
      {"%a = load<4> %x[0]\n %v = select(any(ogt(%a, 3)), %a, 0)", {1, 2, 3, 4}},
      {"%a = load<4> %x[0]\n %v = select(any(ogt(%a, 4)), %a, 0)", {0, 0, 0, 0}},
      {"%a = load<4> %x[0]\n %v = for (i < 3) carry (%s = %a) { %s + %a }", {4, 8, 12, 16}},
      {"prefetch %x[1000]\n %v = broadcast<4>(f32(7))", {7, 7, 7, 7}},
  }));
  CAPTURE(ops);
  CHECK(run_task(ops + "\nstore %y[0] = %v") == expected);
}

TEST_CASE("a store honours its stride and its guard") {
  CHECK(run_task(R"(
    store %y[0] = broadcast<4>(f32(0))
    %v = load<4> %x[0]
    store %y[1] stride 2 = %v if olt(%v, 3))") == Floats{0, 1, 0, 2});
}

TEST_CASE("transpose copies a block") {
  CHECK(run_task("transpose (2, 2) %y[0] stride 2 = %x[1] stride 3") == Floats{2, 5, 3, 6});
}

TEST_CASE("lanes reduces each yield, and gives positions as values of its index") {
  CHECK(run_task(R"(
    %least, %at, %sum, %kept, %nowhere =
        lanes (2 <= i < N) olt from f32(9), add from f32(100), ogt from f32(9) {
      %e = load %x[i]
      yield %e, %e, %e
    }
    store %y[0] = %least
    store %y[1] = sitofp<f32>(%at)
    store %y[2] = %sum
    store %y[3] = sitofp<f32>(%nowhere))") == Floats{3, 2, 118, -1});
}

TEST_CASE("an access outside a buffer is an internal error") {
  const std::string ops =
      GENERATE("load %x[6]", "load %x[-1]", "load<4> %x[3]", "gather %x[iota<i64, 4>() * 2]",
               "store %y[4] = f32(0)", "transpose (2, 3) %y[0] stride 3 = %x[0] stride 2");
  try {
    run_task(ops + "\nprefetch %x[0]");
    FAIL("no error from " << ops);
  } catch (const Error& error) {
    CHECK(error.kind() == Error::Kind::internal);
    CHECK_THAT(error.what(), has("reaches element"));
  }
}

TEST_CASE("buffers in one slot share memory, but only at one level") {
  const auto run_with = [](const std::string& slot) {
    return run("%a = alloc f32[1] slot 0\n %b = alloc f32[N] slot " + slot + R"(
      kernel (t < 1) {
        %scratch = alloc f32[1] slot 0
        store %a[0] = f32(1)
        store %b[0] = f32(2)
        store %scratch[0] = f32(3)
        %v = load %a[0]
        store %y[0] = %v
      })")[0];
  };
  CHECK(run_with("1") == 1);
  CHECK(run_with("0") == 2);
}

TEST_CASE("memory that a task has not written is poisoned") {
  const Floats y = run(R"(
    kernel (t < 3) {
      %scratch = alloc f32[1]
      %stale = load %scratch[0]
      store %y[t] = %stale
      store %scratch[0] = f32(1)
    })");
  for (const float element : y) CHECK(std::isnan(element));
}
