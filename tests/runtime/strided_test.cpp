// Views with strides, which must give what a dense copy gives.
#include <sys/mman.h>

#include <numeric>
#include <string>
#include <vector>

#include "kiln/compile.h"
#include "runtime/view.h"
#include "support/catch.h"

namespace kiln::test::strides {
namespace {

Program matrices() {
  return Program::parse(R"(
    func @twice(%x: f32[M, N]) -> (f32[M, N], f32[M, N]) {
      %y = generic (m < M, n < N) { %x[m, n] + %x[m, n] }
      return %y, %x
    }
    func @sums(%x: f32[M, N]) -> (f32[M], f32[N]) {
      %rows = reduce add (m < M; n < N) from f32(0) { %x[m, n] }
      %columns = reduce add (n < N; m < M) from f32(0) { %x[m, n] }
      return %rows, %columns
    }
    func @gram(%x: f32[M, N]) -> f32[M, M] {
      %y = reduce add (i < M, j < M; n < N) from f32(0) { %x[i, n] * %x[j, n] }
      return %y
    }
    func @shifted(%x: f32[M, N]) -> f32[M, N] {
      %y = generic (m < M, n < N) { %x[m - 1, n + 2] }
      return %y
    })");
}

std::vector<float> results_of(const CompiledFunction& function, const ConstView& input) {
  std::vector<float> all;
  for (const OwnedTensor& result : function({input})) {
    const auto* first = reinterpret_cast<const float*>(result.data());
    all.insert(all.end(), first, first + result.shape().count());
  }
  return all;
}

TEST_CASE("a copy of a view follows its strides") {
  const std::vector<short> memory = {0, 1, 2, 3, 4, 5, 6, 7};
  std::vector<short> copy(6);
  runtime::copy_elements(view(memory, {3, 2}).with_strides({1, 4}),
                         reinterpret_cast<std::byte*>(copy.data()));
  CHECK(copy == std::vector<short>{0, 4, 1, 5, 2, 6});
  CHECK(view(memory, {1, 8}).with_strides({99, 1}).is_dense());
  CHECK_THROWS_WITH(view(memory, {8}).with_strides({1, 1}), has("cannot have 2 strides"));
}

TEST_CASE("a strided input is read in place") {
  const auto [target, unit_axis] =
      GENERATE(table<std::string, int>({{"cpu", -1}, {"cpu", 0}, {"cpu", 1}, {"interp", -1}}));
  StridedInput input{"x"};
  if (unit_axis >= 0) input.unit_axis = unit_axis;
  const Module module = compile(matrices(), {.target = target, .strided = {input}});
  const Module reference = compile(matrices(), {.target = "interp"});
  std::vector<float> memory(4000);
  for (std::size_t i = 0; i < memory.size(); ++i) memory[i] = static_cast<float>(i * 7 % 11);

  for (const Extents& shape : {Extents{14, 19}, Extents{1, 9}, Extents{5, 1}, Extents{0, 3}}) {
    // Dense, sliced, transposed, spaced, and two that repeat.
    for (const Extents& steps : {Extents{shape[1], 1}, Extents{50, 1}, Extents{1, 17},
                                 Extents{100, 3}, Extents{0, 1}, Extents{1, 0}}) {
      if (unit_axis >= 0 && steps[unit_axis] != 1) continue;
      const ConstView x = view(&memory[1], shape).with_strides(steps);
      const OwnedTensor dense = runtime::dense_copy(x, "a copy");
      for (const std::string& name : module.function_names()) {
        const std::string setting = target + " " + name;
        CAPTURE(setting, input.unit_axis.value_or(-1), shape[0], shape[1], steps[0], steps[1]);
        CHECK(results_of(module.function(name), x) ==
              results_of(reference.function(name), dense.view()));
      }
    }
  }
}

TEST_CASE("a stride may reach past 32 bits", "[.wide-stride]") {
  constexpr std::int64_t kStride = std::int64_t{1} << 29;
  constexpr std::size_t kBytes = 20 * kStride * sizeof(float);
  void* const memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) skip("this needs 40 GiB of address space");
  auto* const x = static_cast<float*>(memory);
  for (int n = 0; n < 20; ++n) x[n * kStride] = static_cast<float>(n);
  const Module module = compile(matrices(), {.entry = "sums", .strided = {{"x"}}});
  const std::vector<float> sums =
      results_of(module.function("sums"), view(x, {1, 20}).with_strides({0, kStride}));
  munmap(memory, kBytes);
  CHECK(sums.front() == 190);
  CHECK(sums.back() == 19);
}

TEST_CASE("strides cannot lead out of the range or the tensor that a view was made from") {
  std::vector<float> memory(11);
  const View six = view(std::span(memory).first(6), {2, 3});
  CHECK_THROWS_WITH(six.with_strides({8, 1}),
                    "a view of shape (2, 3) with strides (8, 1) reaches outside the 6 elements of "
                    "its memory");
  CHECK_THROWS_WITH(ConstView(six).on_device().with_strides({4, 1}), has("outside the 6"));
  CHECK_THROWS_WITH(six.with_strides({3, -1}), has("outside the 6"));
  CHECK_THROWS_WITH(six.with_strides({INT64_MAX, INT64_MAX}), has("outside the 6"));
  CHECK_THROWS_WITH(OwnedTensor(f32, {2, 3}).view().with_strides({4, 1}), has("outside the 6"));
  CHECK_THROWS_WITH(view(memory, f64, {2, 2}).with_strides({4, 1}), has("outside the 5"));
  CHECK_THROWS_WITH(view(memory, {2, 3}).with_strides({9, 1}), has("outside the 11"));
  CHECK(view(memory, {2, 3}).with_strides({8, 1}).strides() == Extents{8, 1});
  CHECK(view(memory, {1, 3}).with_strides({1000, 5}).strides() == Extents{1000, 5});
  CHECK(view(memory, {0, 3}).with_strides({1000, 1000}).is_dense());
}

TEST_CASE("strides that were not declared are an error") {
  const std::string target = GENERATE("cpu", "interp");
  const auto twice = [&](const std::vector<StridedInput>& strided) {
    return compile(matrices(), {.target = target, .entry = "twice", .strided = strided})
        .function("twice");
  };
  std::vector<float> memory(100);
  const View x = view(memory, {2, 3});
  const CompiledFunction dense = twice({});
  const CompiledFunction rows = twice({{"x", 1}});
  CHECK(!dense.signature().inputs[0].is_strided);
  REQUIRE(rows.signature().inputs.size() == 1);
  CHECK(rows.signature().inputs[0].is_strided);

  CHECK_THROWS_WITH(dense({x.with_strides({1, 2})}),
                    has("input 'x' has strides (1, 2), but must be dense") && has("declare it"));
  CHECK_THROWS_WITH(rows({x.with_strides({1, 2})}), has("axis 1 of input 'x' has stride 2"));
  CHECK_THROWS_WITH(rows({view(&memory[3], {2, 3}).with_strides({-3, 1})}), has("has stride -3"));
  CHECK_THROWS_WITH(rows({view(memory.data(), {1 << 20, 3}).with_strides({1L << 48, 1})}),
                    has("overflows"));
  const View first = view(&memory[50], {2, 3});
  const View second = view(&memory[80], {2, 3});
  CHECK_THROWS_WITH(rows({x}, {first.with_strides({4, 1}), second}), has("output 0 has strides"));
  CHECK_THROWS_WITH(rows({x.with_strides({48, 1})}, {first, second}), has("overlaps input 'x'"));
  CHECK_NOTHROW(rows({x.with_strides({47, 1})}, {first, second}));

  CHECK_THROWS_WITH(twice({{"y"}}), "'y' cannot be strided: it is not a parameter");
  CHECK_THROWS_WITH(twice({{"x", 2}}), has("it has no axis 2"));
  CHECK_THROWS_WITH(twice({{"x"}, {"x"}}), has("named twice"));
}

TEST_CASE("strided inputs and weights go together") {
  const Program program = Program::parse(R"(
    func @f(%a: f32[M, K], %w: f32[N, K], %b: f32[N]) -> f32[M, N] {
      %y = reduce add (m < M, n < N; k < K) from %b[n] { %a[m, k] * %w[n, k] }
      return %y
    })");
  const std::string target = GENERATE("cpu", "interp");
  const Module module =
      compile(program, {.target = target, .weights = {"w"}, .strided = {{"b"}, {"a"}}});
  CHECK(module.function("f").signature().inputs.size() == 3);
  CHECK(module.function("f").signature().inputs[2].is_strided);
  std::vector<float> numbers(8);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  const View square = view(numbers, {2, 2});
  std::vector<float> y(4);
  module.bind({{"w", square}})
      .function("f")({square.with_strides({1, 2}), view(numbers, {2}).with_strides({7})},
                     {view(y, {2, 2})});
  CHECK(y == std::vector<float>{2, 13, 3, 18});
  CHECK_THROWS_WITH(module.bind({{"w", square.with_strides({1, 2})}}),
                    has("weight 'w' has strides"));
  CHECK_THROWS_WITH(compile(program, {.weights = {"w"}, .strided = {{"w"}}}),
                    has("it is a weight"));
}

}  // namespace
}  // namespace kiln::test::strides
