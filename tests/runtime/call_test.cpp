// The public API, on each target.
#include <array>
#include <atomic>
#include <cfenv>
#include <limits>
#include <thread>
#include <vector>

#include "driver/pipeline.h"
#include "ir/parse.h"
#include "kiln/compile.h"
#include "support/catch.h"

using namespace kiln;
using test::has;

namespace {

constexpr const char* kProgram = R"(
  func @add_row(%x: f32[M, N], %bias: f32[N]) -> f32[M, N] {
    %y = generic (m < M, n < N) { %x[m, n] + %bias[n] }
    return %y
  }
  func @twice(%x: i32[4]) -> (i32[4], i32[4]) {
    return %x, %x
  }
  func @head(%x: f32[N], %count: i64[]) -> f32[2*K] {
    size K = %count[0]
    require 2*K <= N "the slice must end inside 'x'"
    require K multiple_of 3 "the count is assumed"
    require 0 <= K + 9 "the count is bounded"
    %y = generic (k < 2*K) { %x[k] }
    return %y
  }
  func @guarded(%ok: i1[]) -> i1[] {
    assert %ok "the flag must be set"
    return %ok
  }
  func @square(%x: i8[N, M]) -> i8[N, N] {
    %y = fill i8[N, N] 1
    return %y
  })";

CompiledFunction compiled(const std::string& name, const std::string& target) {
  return compile(Program::parse(kProgram, "calls.kiln"), {.target = target, .entry = name})
      .function(name);
}

auto each_target() { return Catch::Generators::values<std::string>({"interp", "cpu"}); }

template <class Action>
Error error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  throw std::logic_error("nothing was thrown");
}

}  // namespace

TEST_CASE("a view deduces its type and its constness") {
  std::vector<float> floats(6);
  const std::array<std::uint16_t, 6> halves{};
  bool flags[2] = {};
  const std::size_t rows = 2;

  const View matrix = view(floats, {rows, 3});
  CHECK(matrix.type() == f32);
  CHECK(matrix.data() == floats.data());
  CHECK(matrix.shape() == Extents{2, 3});
  CHECK(view(floats.data(), {}).shape().rank() == 0);
  CHECK(view(floats, std::vector<int>{3, 2}).shape() == Extents{3, 2});
  CHECK(view(flags, {2}).type() == i1);
  CHECK(view(halves, {6}).type() == i16);
  CHECK(view(halves, bf16, {6}).type() == bf16);
  STATIC_REQUIRE(std::is_same_v<decltype(view(halves, {6})), ConstView>);
  STATIC_REQUIRE(!std::is_convertible_v<ConstView, View>);

  CHECK_THROWS_WITH(view(floats, {7}), "a view of f32[7] needs 7 elements, but the range holds 6");
  CHECK_THROWS_WITH(view(halves, f32, {4}), has("holds 3"));
  CHECK_THROWS_WITH(view(floats, std::vector<int>(9, 1)), has("at most 8 axes"));
}

TEST_CASE("a call fills the caller's memory") {
  const CompiledFunction add_row = compiled("add_row", GENERATE(each_target()));
  const std::vector<float> x = {1, 2, 3, 4, 5, 6};
  const std::vector<float> bias = {10, 20, 30};
  std::vector<float> y(7, -1);
  const std::vector<ConstView> inputs = {view(x, {2, 3}), view(bias, {3})};

  CHECK(add_row.result_shapes(inputs) == std::vector<Extents>{{2, 3}});
  add_row(inputs, {view(y, {2, 3})});
  CHECK(y == std::vector<float>{11, 22, 33, 14, 25, 36, -1});

  float* const none = nullptr;
  CHECK_NOTHROW(add_row({view(none, {0, 3}), view(bias, {3})}, {view(none, {0, 3})}));
  CHECK_NOTHROW(add_row({view(x, {2, 3}), view(x, {3})}, {view(y, {2, 3})}));
}

TEST_CASE("a signature tells static sizes from dynamic ones") {
  const std::string target = GENERATE(each_target());
  const Signature head = compiled("head", target).signature();
  REQUIRE(head.inputs.size() == 2);
  CHECK(head.inputs[0].name == "x");
  CHECK(head.inputs[0].shape.at(0).text == "N");
  CHECK(!head.inputs[0].shape[0].size);
  CHECK(head.inputs[1].type == i64);
  CHECK(head.outputs.at(0).shape.at(0).text == "2*K");
  CHECK(compiled("twice", target).signature().outputs.at(1).shape.at(0).size == 4);
}

TEST_CASE("arguments that do not fit are refused") {
  const CompiledFunction add_row = compiled("add_row", GENERATE(each_target()));
  std::vector<float> memory(64);
  float* const at = memory.data();
  const View x = view(at, {2, 3});
  const View bias = view(at + 16, {3});
  const View y = view(at + 32, {2, 3});
  const auto refusal = [&](ViewList<ConstView> inputs, ViewList<View> outputs) {
    const Error error = error_of([&] { add_row(inputs, outputs); });
    CHECK(error.kind() == Error::Kind::argument);
    return std::string(error.what());
  };
  const std::int64_t largest = std::int64_t{1} << 48;

  CHECK(refusal({x}, {y}) == "add_row: needs 2 inputs (x: f32[M, N], bias: f32[N]), but got 1");
  CHECK_THAT(refusal({x, bias}, {}), has("needs 1 output"));
  CHECK(refusal({x, view(at, i32, {3})}, {y}) ==
        "add_row: input 'bias' has type i32, but must have type f32");
  CHECK_THAT(refusal({x, bias}, {view(at + 32, f16, {2, 3})}), has("output 0 has type f16"));
  CHECK(refusal({view(at, {6}), bias}, {y}) ==
        "add_row: input 'x' is f32[6], of rank 1, but must be f32[M, N], of rank 2");
  CHECK(
      refusal({x, view(at, {1})}, {y}) ==
      "add_row: axis 0 of input 'bias' has size 1, but must be N = 3 (set by axis 1 of input 'x')");
  CHECK_THAT(refusal({x, bias}, {view(at + 32, {3, 3})}),
             has("axis 0 of output 0 has size 3, but must be M = 2"));
  CHECK_THAT(refusal({view(at, {-1, 3}), bias}, {y}), has("axis 0 of input 'x' has size -1"));
  CHECK_THAT(refusal({view(at, {largest + 1, 0}), bias}, {y}), has("from 0 to 281474976710656"));
  CHECK_THAT(refusal({view(at, {largest, largest}), bias}, {y}), has("overflows 64 bits"));
  CHECK_THAT(refusal({view(at, {largest, 1 << 14}), bias}, {y}), has("overflows 64 bits"));
  CHECK_THAT(refusal({x, View(nullptr, f32, {3})}, {y}), has("input 'bias' is a null pointer"));
  CHECK_THAT(refusal({x, bias}, {view(reinterpret_cast<char*>(at + 32) + 2, f32, {2, 3})}),
             has("output 0 is at address") && has("aligned to 4 bytes"));
  CHECK_THAT(refusal({x, bias}, {x}), has("output 0 overlaps input 'x'"));
  CHECK_THAT(refusal({x, bias}, {view(at + 11, {2, 3})}), has("overlaps input 'bias'"));
  CHECK_NOTHROW(add_row({x, bias}, {view(at + 10, {2, 3})}));
}

TEST_CASE("outputs may not overlap each other, even if they are equal") {
  const CompiledFunction twice = compiled("twice", GENERATE(each_target()));
  const std::vector<int> x = {1, 2, 3, 4};
  std::vector<int> y(8);
  CHECK_THROWS_WITH(twice({view(x, {4})}, {view(y, {4}), view(&y[3], {4})}),
                    has("output 1 overlaps output 0"));
  CHECK_THROWS_WITH(twice({view(x, {3})}, {}), has("has size 3, but must be 4"));
  twice({view(x, {4})}, {view(y, {4}), view(&y[4], {4})});
  CHECK(y == std::vector<int>{1, 2, 3, 4, 1, 2, 3, 4});
}

TEST_CASE("a size may come from an integer input, within the requirements") {
  const CompiledFunction head = compiled("head", GENERATE(each_target()));
  const std::vector<float> x(7);
  const auto shape_for = [&](std::int64_t count) {
    return head.result_shapes({view(x, {7}), view(&count, {})})[0];
  };
  CHECK(shape_for(3) == Extents{6});
  CHECK_THROWS_WITH(shape_for(6), has("calls.kiln:11:") && has("inside 'x': 12 is more than 7"));
  CHECK_THROWS_WITH(shape_for(2), has("2 is not a multiple of 3"));
  CHECK_THROWS_WITH(shape_for(-12), has("the count is bounded: -3 is negative"));
  CHECK_THROWS_WITH(shape_for(-3), has("output 0 would have size 2*K = -6"));
  CHECK_THROWS_WITH(shape_for(std::int64_t{3} << 61), has("overflows 64 bits"));
}

TEST_CASE("a result too large to count is refused") {
  const CompiledFunction square = compiled("square", GENERATE(each_target()));
  CHECK_THROWS_WITH(square.result_shapes({ConstView(nullptr, i8, {std::int64_t{1} << 32, 0})}),
                    has("i8[4294967296, 4294967296], which is too large"));
}

TEST_CASE("a failed assertion carries its message, and the context stays usable") {
  const CompiledFunction guarded = compiled("guarded", GENERATE(each_target()));
  bool ok = false;
  bool copy = false;
  const auto call = [&] { guarded({view(&ok, {})}, {view(&copy, {})}); };
  const Error error = error_of(call);
  CHECK(error.kind() == Error::Kind::assertion);
  CHECK_THAT(error.what(), has("calls.kiln:18:") && has("the flag must be set"));
  ok = true;
  call();
  CHECK(copy);
}

TEST_CASE("many threads call one function at once") {
  const std::string target = GENERATE(each_target());
  const CompiledFunction add_row = compiled("add_row", target);
  const int columns = target == "cpu" ? 4096 : 8;
  std::atomic<int> wrong = 0;
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 6; ++caller) {
    callers.emplace_back([&, caller] {
      Context own(3);
      const int rows = 20 + caller;
      const std::vector<float> x(rows * columns, static_cast<float>(caller));
      for (int round = 0; round < 30; ++round) {
        const std::vector<float> bias(columns, static_cast<float>(round));
        std::vector<float> y(x.size());
        const std::array<ConstView, 2> inputs = {view(x, {rows, columns}), view(bias, {columns})};
        if (round % 2 == 0) add_row(inputs, {view(y, {rows, columns})});
        if (round % 2 == 1) add_row(inputs, {view(y, {rows, columns})}, own);
        wrong += y != std::vector<float>(x.size(), static_cast<float>(caller + round));
      }
    });
  }
  callers.clear();
  CHECK(wrong == 0);
}

TEST_CASE("a call rounds to nearest whatever the host's mode, and restores that") {
  const CompiledFunction add_row = compiled("add_row", GENERATE(each_target()));
  const float one = 1;
  const float tiny = 1e-20F;
  float sum = 0;
  std::fesetround(FE_UPWARD);
  add_row({view(&one, {1, 1}), view(&tiny, {1})}, {view(&sum, {1, 1})});
  const volatile float own = static_cast<const volatile float&>(one) + tiny;
  std::fesetround(FE_TONEAREST);
  CHECK(sum == 1);
  CHECK(own > 1);
}

TEST_CASE("a context has a sensible number of threads") {
  CHECK(Context().threads() >= 1);
  CHECK(Context(5).threads() == 5);
  CHECK_THROWS_WITH(Context(0), has("from 1 to"));
  CHECK_THROWS_WITH(Context(std::numeric_limits<int>::max()), has("from 1 to"));
}

TEST_CASE("a module holds every function, or the entry") {
  const Program program = Program::parse(kProgram);
  const std::string target = GENERATE(each_target());
  CHECK(compile(program, {.target = target}).function_names() == program.function_names());
  const Module module = compile(program, {.target = target, .entry = "twice"});
  CHECK(module.function("twice").name() == "twice");
  CHECK_THROWS_WITH(module.function("head"), "the module has no function 'head'; it has: twice");
  CHECK_THROWS_WITH(compile(program, {.target = target, .entry = "nope"}),
                    has("no function 'nope'") && has("add_row, twice"));
}

TEST_CASE("an unknown target is refused") {
  const std::string target = GENERATE("", "cpu:", "tpu", "interp:fast");
  CHECK_THROWS_WITH(compiled("twice", target), has("no target '" + target + "'") && has("interp"));
}

TEST_CASE("after_pass sees every pass, as text that parses") {
  std::vector<std::string> seen;
  const auto record = [&](std::string_view pass, std::string_view text) {
    seen.emplace_back(pass);
    CHECK(Program::parse(text).function_names() == std::vector<std::string>{"add_row"});
  };
  compile(Program::parse(kProgram), {.entry = "add_row", .after_pass = record});
  std::vector<std::string> all;
  for (const driver::Pass& pass : driver::pipeline()) all.emplace_back(pass.name);
  CHECK(seen == all);
}

TEST_CASE("a pass that breaks the IR is named") {
  const driver::Pass liar{"liar", [](const ir::Function& f, const passes::Options&) { return f; },
                          driver::Form::nests, ir::Level::kernel, driver::Effect::exact};
  const ir::Function function = ir::parse(kProgram, "calls.kiln")[0];
  const Error error = error_of([&] { driver::run_passes({&liar, 1}, function, {}); });
  CHECK(error.kind() == Error::Kind::internal);
  CHECK_THAT(error.what(), has("the pass 'liar' broke 'add_row'"));
}

TEST_CASE("kernel-level text runs only in the interpreter") {
  const Program program = Program::parse(R"(
    func @count() -> i64[3] {
      %y = alloc i64[3]
      kernel (t < 3) cost (1, 1, 1) { store %y[t] = t }
      return %y
    })");
  std::vector<std::int64_t> y(3);
  compile(program, {.target = "interp"}).function("count")({}, {view(y, {3})});
  CHECK(y == std::vector<std::int64_t>{0, 1, 2});
  CHECK_THROWS_WITH(compile(program), has("kernel level") && has("interp"));
}
