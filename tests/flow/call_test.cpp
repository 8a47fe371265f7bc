#include <cstring>

#include "check/stages.h"
#include "flow/harness.h"
#include "kiln/runtime_c.h"
#include "runtime/access.h"

namespace kiln::test {
namespace {

const Program kFirst = Program::parse(R"(
  func @first(%x: u8[N]) -> u8[K] {
    %n = reduce add (; i < N) from i8(0) { %x[i] }
    size K = %n
    %y = generic (i < K) { %x[i] }
    return %y
  })");

constexpr int kWidth = 256;

// The weight is transposed outside the loop, and is a constant if there are `values`.
Program recurrence(const std::vector<float>& values = {}) {
  Builder b("recur");
  const Index steps = b.dim("steps");
  const Tensor x = b.input("x", f32, {steps, 16, kWidth});
  const Tensor w = values.empty() ? b.input("w", f32, {kWidth, kWidth})
                                  : constant({kWidth, kWidth}, as_bytes(std::span(values)), f32);
  const Tensor turned = transpose(w, {1, 0});
  const auto step = [&](const Index& k, const Tensors& state) {
    const Tensor row = generic({16, kWidth}, [&](Index i, Index j) { return x(k, i, j); });
    return Tensors{maximum(minimum(matmul(state[0], turned) + row, 4), -4)};
  };
  b.output(for_loop(steps, {fill({16, kWidth}, 1, f32)}, step)[0]);
  return b.finish();
}

TEST_CASE("a call says the shape that it found") {
  const Module module = compile(kFirst, {.target = GENERATE("cpu", "interp", "sim:sm_90")});
  CHECK(module.function_names() == std::vector<std::string>{"first"});
  const CompiledFunction f = module.function("first");
  CHECK(f.signature().outputs[0].shape[0].is_computed);
  const std::uint8_t x[] = {1, 0, 1, 0};
  std::uint8_t y[4] = {9, 9, 9, 9};
  CHECK_THROWS_WITH(f.result_shapes({view(x, {4})}), has("only a call finds"));
  CHECK_THROWS_WITH(f({view(x, {4})}, {view(y, {3})}),
                    has("axis 0 of output 0 has size 3, but must be K = 2"));
  f({view(x, {4})}, {view(y, {2})});
  CHECK((y[0] == 1 && y[1] == 0 && y[2] == 9));
  CHECK(f({view(x, {1})})[0].shape() == Extents{1});
  f.call_allocating({view(x, {3})}, [&](std::size_t, DType type, const Extents& shape) {
    return View(y + 2, type, shape);
  });
  CHECK((y[2] == 1 && y[3] == 0));
}

TEST_CASE("a flow updates an input where it lies, and writes its results where they go") {
  const CompiledFunction f = compile(Program::parse(R"(
    func @f(%cache: f32[N], %x: f32[2]) -> (f32[N] alias %cache, f32[N]) {
      %next = for (k < 2) carry (%now = %cache) {
        scatter %now (i < 1) at [k] { %x[k] }
      }
      %twice = generic (i < N) { %next[i] * 2 }
      return %next, %twice
    })"))
                                 .function("f");
  std::vector<float> cache(1000, 1);
  std::vector<float> twice(1000);
  const float x[] = {3, 4};
  Context context(1);
  Profile profile;
  f({view(cache, {1000}), view(x, {2})}, {view(cache, {1000}), view(twice, {1000})}, context,
    profile);
  CHECK((cache[1] == 4 && cache[2] == 1 && twice[0] == 6 && twice[999] == 2));
  CHECK(profile.workspace_bytes == 0);
}

TEST_CASE("a flow takes and gives tensors on its GPU") {
  const Module module = compile(kFirst, {.target = "sim:sm_90"});
  const std::uint8_t x[] = {2, 0, 0};
  const DeviceTensor input(module, view(x, {3}));
  std::optional<DeviceTensor> output;
  module.function("first").call_allocating({input.view()},
                                           [&](std::size_t, DType type, const Extents& shape) {
                                             return output.emplace(module, type, shape).view();
                                           });
  std::uint8_t y[2] = {};
  output->copy_to(view(y, {2}));
  CHECK(y[0] == 2);
}

TEST_CASE("the C API allocates through its caller") {
  const std::vector<std::byte> bytes = compile_to_bytes(kFirst);
  kiln_module* module = nullptr;
  const kiln_function* f = nullptr;
  REQUIRE(kiln_module_from_bytes(bytes.data(), bytes.size(), &module) == KILN_OK);
  REQUIRE(kiln_module_function(module, "first", &f) == KILN_OK);
  CHECK(kiln_module_function_count(module) == 1);
  CHECK((kiln_function_output(f, 0)->is_computed && kiln_function_output(f, 0)->is_unsigned));

  std::uint8_t x[] = {2, 0, 0};
  std::uint8_t y[2] = {};
  const kiln_view input{x, KILN_I8, 1, {3}};
  kiln_view output{};
  const kiln_allocate given = [](void* user, size_t, size_t size) {
    return size == 2 ? user : nullptr;
  };
  CHECK(kiln_function_call_allocating(f, &input, 1, &output, 1, given, y, nullptr) == KILN_OK);
  CHECK((output.data == y && output.rank == 1 && output.shape[0] == 2 && y[0] == 2));
  x[0] = 1;
  CHECK(kiln_function_call_allocating(f, &input, 1, &output, 1, given, y, nullptr) ==
        KILN_ERROR_RESOURCE);
  CHECK(kiln_function_call_allocating(f, &input, 1, &output, 2, given, y, nullptr) ==
        KILN_ERROR_ARGUMENT);
  kiln_module_free(module);
}

TEST_CASE("a loop's weights are prepared once, and held once") {
  const ir::Function source = driver::select_function(recurrence(), {});
  const Arrays arguments = random_arguments(source, {{"steps", 3}});
  const Arrays expected = interp::interpret(source, arguments);
  const std::vector<float> weights = values_of<float>(arguments[1]);
  constexpr std::size_t kBytes = sizeof(float) * kWidth * kWidth;
  const std::string target = GENERATE("cpu", "sim:sm_90");

  const std::vector<std::byte> saved = compile_to_bytes(recurrence(weights), {.target = target});
  CHECK(saved.size() < kBytes * 3 / 2);
  const Module bound =
      Module::from_bytes(compile_to_bytes(recurrence(), {.target = target, .weights = {"w"}}))
          .bind({{"w", view(weights, {kWidth, kWidth})}});
  CHECK(runtime::bound_memory(bound.function("recur")).empty());  // its part has it
  for (const Module& module : {Module::from_bytes(saved), bound}) {
    const CompiledFunction f = module.function("recur");
    CHECK(checking::call(f, {arguments.data(), 1}) == expected);
    Profile profile;
    checking::call(f, {arguments.data(), 1}, &profile);
    if (target == "cpu") CHECK(profile.kernels.size() == 1 + 3);  // the first state, and the steps
  }
}

TEST_CASE("a weight may be a loop's first state, or be sorted") {
  Builder b("f");
  const Tensor w = b.input("w", f32, {b.dim("n")});
  const auto step = [&](const Index&, const Tensors& s) { return Tensors{s[0] + w}; };
  b.output(for_loop(b.index_input("steps"), {w}, step)[0]);
  b.output(top_k(w, 1, 0).values);
  const std::vector<float> weights{1, 5, 2};
  const Module module =
      compile(b.finish(), {.target = GENERATE("cpu", "interp", "sim:sm_90"), .weights = {"w"}});
  CHECK_THROWS_WITH(checking::call(module.function("f"), Arrays{number(i64, 2)}),
                    has("its weights (w) are not bound"));
  CHECK(checking::call(module.bind({{"w", view(weights, {3})}}).function("f"),
                       Arrays{number(i64, 2)}) == Arrays{floats({3, 15, 6}), floats({5})});
}

TEST_CASE("bind does not check what only a branch requires of a weight") {
  Builder b("f");
  const Tensor w = b.input("w", f32, {b.dim("n")});
  const auto picky = [&] {
    require(w.size(0) == 4, "four");
    return Tensors{w + 1};
  };
  b.output(if_else(b.input("c", i1, {}), picky, [&] { return Tensors{w * 2}; })[0]);
  const std::vector<float> weights{1, 5};
  const CompiledFunction f =
      compile(b.finish(), {.weights = {"w"}}).bind({{"w", view(weights, {2})}}).function("f");
  CHECK(checking::call(f, Arrays{number(i1, 0)}) == Arrays{floats({2, 10})});
  CHECK_THROWS_WITH(checking::call(f, Arrays{number(i1, 1)}), has("four: 2 is not 4"));
}

TEST_CASE("a flow's parts have schedules, and its inputs no strides") {
  const Schedule schedule = schedule_of(kFirst);
  CHECK_THAT(schedule.text(), has("first.part.1"));
  CHECK(schedule_of(kFirst, {.schedule = schedule}).text() == schedule.text());
  CHECK_THROWS_WITH(compile(kFirst, {.strided = {{"x"}}}), has("cannot be strided"));
}

TEST_CASE("check goes through each part that a call reaches") {
  const Program program = Program::parse(R"(
    func @f(%x: f32[M, N]) -> f32[M, S] {
      %order = sort %x first N / 2 by (%a, %b) { ogt(%a, %b) }
      %wide = generic () { sgt(N, 8) }
      %y = if %wide sizes (S) -> f32[M, S] {
        generic (i < M, j < N / 2) { exp(%x[i, %order[i, j]]) }
      } else { %x }
      return %y
    })");
  const CheckReport report = check_randomly(
      program, {.target = GENERATE("cpu", "sim:sm_90"), .dims = {{"M", 2}, {"N", 21}}});
  INFO(report.text);
  CHECK(report.passed);
  CHECK_THAT(report.text, has("f.part.2: passed"));
  CHECK_THAT(report.text, !has("not reached"));
  const float x[] = {1, 2, 3, 4};
  CHECK_THAT(check(program, {view(x, {1, 4})}).text, has("f.part.2: not reached"));

  const Program endless = Program::parse(R"(
    func @f(%x: f32) -> f32 {
      %y = while carry (%s = %x) { generic () { oeq(%s, %s) } } do { %s }
      return %y
    })");
  CHECK_THROWS_WITH(check_randomly(endless), has("a loop takes too long"));
}

}  // namespace
}  // namespace kiln::test
