#include <algorithm>
#include <set>

#include "kiln/compile.h"
#include "runtime/access.h"
#include "support/programs.h"

using namespace kiln;
using interp::Array;
using test::has;

namespace {

using Sizes = std::map<std::string, std::int64_t>;

constexpr const char* kLinear = R"(
  func @linear(%x: f32[M, K], %w: f32[N, K], %bias: f32[N]) -> f32[M, N] {
    %y = reduce add (m < M, n < N; k < K) from %bias[n] { %x[m, k] * %w[n, k] }
    return %y
  })";

ConstView view_of(const Array& array) { return {array.data.data(), array.type, array.shape}; }

std::vector<Array> call(const CompiledFunction& function, const std::vector<ConstView>& inputs) {
  std::vector<Array> results;
  std::vector<View> outputs;
  for (const Extents& shape : function.result_shapes(inputs)) {
    const DType type = function.signature().outputs[results.size()].type;
    results.push_back({type,
                       {shape.begin(), shape.end()},
                       std::vector<std::byte>(shape.count() * size_of(type))});
    outputs.emplace_back(results.back().data.data(), type, shape);
  }
  function(inputs, outputs);
  return results;
}

// Binds random weights, destroys them, and checks a call against the interpreter.
CompiledFunction bound(const Module& module, const char* text, const std::set<std::string>& names,
                       const Sizes& sizes = {}, std::uint64_t seed = 1) {
  const ir::Function source = test::parse_one(text);
  std::vector<Array> arguments = test::random_arguments(source, sizes, seed);
  const std::vector<Array> expected = interp::interpret(source, arguments);
  std::vector<Weight> weights;
  std::vector<ConstView> inputs;
  for (std::size_t input = 0; input < arguments.size(); ++input) {
    const std::string& name = source.parameters[input]->name;
    if (names.contains(name)) {
      weights.push_back({name, view_of(arguments[input])});
    } else {
      inputs.push_back(view_of(arguments[input]));
    }
  }
  const CompiledFunction function = module.bind(weights).function(source.name);
  for (std::size_t input = 0; input < arguments.size(); ++input) {
    if (!names.contains(source.parameters[input]->name)) continue;
    std::ranges::fill(arguments[input].data, std::byte{0x55});
    arguments[input] = {};
  }
  CHECK(call(function, inputs) == expected);
  return function;
}

CompiledFunction bound(const char* text, const std::set<std::string>& names,
                       const Sizes& sizes = {}, CompileOptions options = {}) {
  options.weights.assign(names.begin(), names.end());
  return bound(compile(Program::parse(text), options), text, names, sizes);
}

using Bytes = std::multiset<std::int64_t>;

Bytes held_by(const CompiledFunction& function) {
  Bytes bytes;
  for (const auto& buffer : runtime::bound_memory(function)) bytes.insert(buffer->size());
  return bytes;
}

}  // namespace

TEST_CASE("a module binds to weights of any size, many times, with or without data tiling") {
  const std::string target = GENERATE("cpu", "interp");
  const bool data_tiling = GENERATE(true, false);
  const Module module =
      compile(Program::parse(kLinear),
              {.target = target, .weights = {"w", "bias"}, .data_tiling = data_tiling});
  std::uint64_t seed = 0;
  for (const int n : {0, 1, 17, 64, 65}) {
    for (const int m : {0, 1, 13})
      bound(module, kLinear, {"w", "bias"}, {{"M", m}, {"K", n % 16 * 19}, {"N", n}}, ++seed);
  }
  // Only the panels of the weight are kept, and they are padded.
  const Bytes held =
      held_by(bound(module, kLinear, {"w", "bias"}, {{"M", 9}, {"K", 2}, {"N", 127}}));
  CHECK(held == Bytes{127 * 4, (target == "cpu" && data_tiling ? 128 : 127) * 2 * 4});
}

TEST_CASE("each bound module has its own weights, and a signature without them") {
  const std::string target = GENERATE("cpu", "interp");
  const Module module =
      compile(Program::parse(kLinear), {.target = target, .weights = {"bias", "w"}});
  const float one = 1;
  const float two = 2;
  const auto bind = [&](const Module& from, const float* w) {
    return from.bind({{"w", view(w, {1, 1})}, {"bias", view(&one, {1})}});
  };
  const Module first = bind(module, &one);
  const Module second = bind(first, &two);
  const auto result = [&](const Module& of) {
    return test::values_of<float>(call(of.function("linear"), {view(&two, {1, 1})})[0])[0];
  };
  CHECK(result(first) == 3);
  CHECK(result(second) == 5);

  CHECK(module.function("linear").signature().inputs.at(1).name == "w");
  const Signature signature = first.function("linear").signature();
  REQUIRE(signature.inputs.size() == 1);
  CHECK(signature.inputs[0].name == "x");
  CHECK_FALSE(signature.inputs[0].shape[0].size);
  CHECK(signature.inputs[0].shape[1].size == 1);
  CHECK(signature.outputs[0].shape[1].size == 1);
  CHECK(first.function_names() == std::vector<std::string>{"linear"});
}

TEST_CASE("bind computes what depends only on weights") {
  // The widened copy is needed only on the way to the sums.
  const CompiledFunction function = bound(R"(
    func @f(%x: f32[N], %w: i8[N, K]) -> (f32[N], f32[N]) {
      %table = dense f32[2] [3, 5]
      %wide = generic (n < N, k < K) { sitofp<f32>(%w[n, k]) * %table[k % 2] }
      %sums = reduce add (n < N; k < K) from f32(0) { %wide[n, k] }
      %scale = generic (n < N) { %sums[n] + sitofp<f32>(K) }
      %y = generic (n < N) { %x[n] * %scale[n] }
      return %y, %scale
    })",
                                          {"w"}, {{"N", 5}, {"K", 40}});
  CHECK(held_by(function) == Bytes{5 * 4});

  // A narrowing is not inlined into the call.
  CHECK(held_by(bound(R"(
    func @f(%x: f16[N], %w: f32[N]) -> f16[N] {
      %narrow = generic (n < N) { fcast<f16>(%w[n]) }
      %y = generic (n < N) { %x[n] + %narrow[n] }
      return %y
    })",
                      {"w"}, {{"N", 7}})) == Bytes{7 * 2});
}

TEST_CASE("bind does not make the weights larger") {
  CHECK(held_by(bound(R"(
    func @f(%x: f32[M, 16], %w: i8[4, 128, 16], %s: f32[128]) -> (f32[M, 128], f32[9, 128]) {
      %wide = generic (n < 128, k < 16) { sitofp<f32>(%w[2, n, k]) * %s[n] }
      %y = reduce add (m < M, n < 128; k < 16) from f32(0) { %x[m, k] * %wide[n, k] }
      %rows = generic (i < 9, n < 128) { %s[n] * %s[n] }
      return %y, %rows
    })",
                      {"w", "s"}, {{"M", 11}})) == Bytes{128 * 16, 128 * 4});
}

TEST_CASE("functions share what they prepare alike") {
  const Module module = compile(Program::parse(std::string(kLinear) + R"(
    func @other(%w: f32[Out, In], %h: f32[T, In]) -> f32[T, Out] {
      %z = reduce add (t < T, o < Out; i < In) from f32(0) { %w[o, i] * %h[t, i] }
      return %z
    }
    func @unlike(%x: f32[M, K], %w: f32[K, N]) -> f32[M, N] {
      %y = reduce add (m < M, n < N; k < K) from f32(0) { %x[m, k] * %w[k, n] }
      return %y
    }
    func @plain(%x: f32[N]) -> f32[N] { return %x })"),
                                {.weights = {"w"}});
  const float w[] = {1, 2, 3, 4};
  const float x[] = {1, 10};
  const Module ready = module.bind({{"w", view(w, {2, 2})}});
  const auto memory = [&](const char* name) {
    const auto held = runtime::bound_memory(ready.function(name));
    REQUIRE(held.size() == 1);
    return held[0];
  };
  CHECK(memory("linear") == memory("other"));
  CHECK(memory("linear") != memory("unlike"));
  const auto result = [&](const Module& of, const char* name, const Extents& shape) {
    return test::values_of<float>(call(of.function(name), {view(x, shape)})[0]);
  };
  CHECK(result(ready, "other", {1, 2}) == std::vector<float>{21, 43});
  CHECK(result(ready, "unlike", {1, 2}) == std::vector<float>{31, 42});
  CHECK(result(module, "plain", {2}) == std::vector<float>{1, 10});
}

TEST_CASE("bound weights lie side by side on huge pages") {
  const CompiledFunction function = bound(R"(
    func @f(%x: i8[2, 1], %a: i8[1, 600000], %b: i8[1, 600000]) -> i8[2] {
      %p = generic (k < 1, n < 600000) { %a[k, n] + %a[k, n] * 3 }
      %q = generic (k < 1, n < 600000) { %b[k, n] + %b[k, n] * 5 }
      %y = generic (m < 2) { %p[0, sext<i64>(%x[m, 0])] + %q[0, sext<i64>(%x[m, 0])] }
      return %y
    })",
                                          {"a", "b"});
  const auto held = runtime::bound_memory(function);
  REQUIRE(held.size() == 2);
  CHECK(std::abs(held[1]->data() - held[0]->data()) == 600000);
}

TEST_CASE("joined programs keep their functions, whose names must differ") {
  const Program linear = Program::parse(kLinear);
  const Program copy = Program::parse("func @copy(%x: f32[N]) -> f32[N] { return %x }");
  CHECK(compile(Program::join({linear, copy}), {.target = "interp"}).function_names() ==
        std::vector<std::string>{"linear", "copy"});
  CHECK_THROWS_WITH(Program::join({copy, linear, copy}), has("a function named 'copy'"));
  CHECK_THROWS_WITH(Program::join({}), has("no program"));
}

TEST_CASE("weights may set sizes, take sizes from inputs, and be asserted on") {
  const std::string target = GENERATE("cpu", "interp");
  bound(R"(
    func @f(%x: f32[N], %count: i64[], %w: f32[2*N]) -> (f32[C], f32[]) {
      size C = %count[0]
      %head = generic (i < C) { %w[i] * %w[i] + %x[i] }
      %first = reduce add (; i < 5) from f32(0) { %w[i] }
      return %head, %first
    })",
        {"count", "w"}, {{"N", 4}, {"C", 3}}, {.target = target});

  const Module module = compile(Program::parse(R"(
    func @f(%w: f32[]) -> () {
      %ok = generic () { ogt(%w, 0) }
      assert %ok "w is positive"
      return
    })"),
                                {.target = target, .weights = {"w"}});
  const float w[] = {1, -1};
  CHECK_NOTHROW(module.bind({{"w", view(&w[0], {})}}).function("f")({}, {}));
  const CompiledFunction failing = module.bind({{"w", view(&w[1], {})}}).function("f");
  CHECK_THROWS_WITH(failing({}, {}), has("w is positive"));
}

TEST_CASE("a scatter into a weight whose size an input sets waits for the call") {
  bound(R"(
    func @f(%x: i32[M], %w: i32[N, M + 1]) -> i32[N, M + 1] {
      %y = scatter %w (i < 2) at { i64(1), i64(1) } carry (%old) { %old + i32(1) }
      return %y
    })",
        {"w"}, {{"M", 3}, {"N", 2}});
}

TEST_CASE("binding wrongly is an error") {
  const std::string target = GENERATE("cpu", "interp");
  const Program program = Program::parse(kLinear);
  CHECK_THROWS_WITH(compile(program, {.target = target, .weights = {"v"}}),
                    "the weight 'v' is not a parameter; the parameters are: x, w, bias");

  const Module module = compile(program, {.target = target, .weights = {"w", "bias"}});
  std::vector<float> data(6);
  std::vector<float> y(6);
  const Weight w{"w", view(data, {2, 3})};
  const Weight bias{"bias", view(data, {2})};
  const CompiledFunction unbound = module.function("linear");
  CHECK_THROWS_WITH(unbound({view(data, {1, 3})}, {view(y, {1, 2})}),
                    has("linear: its weights (w, bias) are not bound"));
  CHECK_THROWS_WITH(unbound.result_shapes({view(data, {1, 3})}), has("are not bound"));

  CHECK_THROWS_WITH(module.bind({w}), "bind: 'bias' is missing; the weights are: w, bias");
  CHECK_THROWS_WITH(module.bind({w, bias, w}), has("'w' is given twice"));
  CHECK_THROWS_WITH(module.bind({w, bias, {"x", w.view}}), has("'x' is not a weight"));
  CHECK_THROWS_WITH(compile(program, {.target = "interp"}).bind({w}), has("the module has none"));
  CHECK_THROWS_WITH(module.bind({w, {"bias", view(data, i32, {2})}}),
                    "linear: weight 'bias' has type i32, but must have type f32");
  CHECK_THROWS_WITH(module.bind({w, {"bias", ConstView(nullptr, f32, {2})}}),
                    has("weight 'bias' is a null pointer"));
  CHECK_THROWS_WITH(module.bind({w, {"bias", view(data, {3})}}),
                    "linear: axis 0 of weight 'bias' has size 3, but must be N = 2 (set by axis 0 "
                    "of weight 'w')");

  const CompiledFunction linear = module.bind({w, bias}).function("linear");
  CHECK_THROWS_WITH(linear({view(data, {1, 4})}, {view(y, {1, 2})}),
                    "linear: axis 1 of input 'x' has size 4, but must be K = 3 (set by axis 1 of "
                    "weight 'w')");
  CHECK_THROWS_WITH(linear({view(data, {1, 3}), w.view}, {view(y, {1, 2})}),
                    "linear: needs 1 input (x: f32[M, K]), but got 2");

  const Module even = compile(Program::parse(R"(
    func @f(%w: f32[N]) -> f32[N] {
      require N multiple_of 2 "the weights come in pairs"
      return %w
    })"),
                              {.target = target, .weights = {"w"}});
  CHECK_THROWS_WITH(even.bind({{"w", view(data, {3})}}), has("pairs: 3 is not a multiple of 2"));
}

TEST_CASE("one routine packs a slice of a weight") {
  constexpr const char* kText = R"(
    func @f(%x: f32[9, 8], %w: f32[3, 90, 8]) -> f32[9, 60] {
      %y = reduce add (m < 9, n < 60; k < 8) from f32(0) { %x[m, k] * %w[1, n + 7, k] }
      return %y
    })";
  int fused = 0;
  const auto count = [&](std::string_view pass, std::string_view) { fused += pass == "fuse"; };
  CHECK(held_by(bound(kText, {"w"}, {}, {.after_pass = count})) == Bytes{64 * 8 * 4});
  CHECK(fused == 2);
}

TEST_CASE("bind keeps a padded pack in place of its weight, though it is larger") {
  constexpr const char* kText = R"(
    func @f(%x: f32[3, 4], %w: f32[9]) -> f32[3, 4] {
      %five = fill f32[] 5
      %tiles = pack %w along [0, 0] into f32[3, 4] padding %five
      %y = generic (o < 3, i < 4) { %x[o, i] * %tiles[o, i] }
      return %y
    })";
  CHECK(held_by(bound(kText, {"w"})) == Bytes{3 * 4 * 4});
}
