// Frozen once released: see ../CMakeLists.txt.
//
// What version 0.2 added to the C++ and C APIs, and the text and the modules that it stored.
#include <kiln/kiln.h>
#include <kiln/runtime_c.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <vector>

#include "../expect.h"

namespace {

using namespace kiln;

using Longs = std::vector<std::int64_t>;
using Floats = std::vector<float>;
using Bytes = std::vector<std::uint8_t>;

template <class T>
std::vector<T> elements(const OwnedTensor& tensor) {
  std::vector<T> copy(tensor.shape().count());
  std::memcpy(copy.data(), tensor.data(), tensor.bytes());
  return copy;
}

void call_stored(const Module& module) {
  const std::vector<std::int32_t> x = {1, 2, 3, 1, 14, 5};
  const bool twice = true;
  const CompiledFunction flow = module.function("flow");
  const auto results = flow({view(x, {2, 3}), view(&twice, {})});
  EXPECT(elements<std::int32_t>(results[0]) == std::vector{1, 2, 3, 2, 16, 8});
  EXPECT(elements<std::int64_t>(results[1]) == Longs{1, 1, 2, 2});
  EXPECT(flow.signature().outputs[0].name == "sums/0");
  EXPECT(flow.signature().outputs[1].shape[0].is_computed);

  const Bytes data = {200, 201, 202};
  const Longs ids = {2, 99, 0};
  const CompiledFunction bytes = module.function("bytes");
  const OwnedTensor marked = bytes({view(data, {3}), view(ids, {3})})[0];
  EXPECT(marked.is_unsigned() && elements<std::uint8_t>(marked) == Bytes{1, 201, 7, 9});

  Bytes own(4);
  bytes.call_allocating(
      {view(data, {3}), view(ids, {3})},
      [&](std::size_t, DType type, const Extents& shape) { return view(own, type, shape); });
  EXPECT(own == Bytes{1, 201, 7, 9});
}

void call_stored_from_c() {
  kiln_module* module = nullptr;
  const kiln_function* bytes = nullptr;
  EXPECT(kiln_module_load("forms.kmod", &module) == KILN_OK);
  EXPECT(kiln_module_function(module, "bytes", &bytes) == KILN_OK);
  const kiln_parameter* result = kiln_function_output(bytes, 0);
  EXPECT(result->is_computed != 0 && result->is_unsigned != 0);

  Bytes data = {200};
  Longs ids = {0};
  Bytes own(2);
  const std::array<kiln_view, 2> inputs{
      {{data.data(), KILN_I8, 1, {1}}, {ids.data(), KILN_I64, 1, {1}}}};
  kiln_view output{};
  const kiln_allocate allocate = [](void* user, std::size_t, std::size_t) { return user; };
  EXPECT(kiln_function_call_allocating(bytes, inputs.data(), 2, &output, 1, allocate, own.data(),
                                       nullptr) == KILN_OK);
  EXPECT(output.shape[0] == 2 && own == Bytes{1, 9});
  kiln_module_free(module);
}

void control() {
  Builder b("f");
  const Tensor x = b.input("x", f32, {b.dim("n")});
  const auto doubled = [](const Tensors& state) { return Tensors{state[0] * 2}; };
  const Tensors grown =
      while_loop({x}, [](const Tensors& state) { return max(state[0], {0}) < 10; }, doubled);
  Tensors again =
      for_loop(1, grown, [&](const Index&, const Tensors& state) { return doubled(state); });
  const Tensors ordered = if_else(
      sum(x, {0}) > 0, [&] { return sort(again, 0, [](auto p, auto q) { return p[0] < q[0]; }); },
      [&] { return again; });
  b.output("ordered", ordered[0]);
  b.output(top_k(x, b.size_from(sum(cast(x > 1, i64), {0})), 0).indices);
  const Floats data = {3, 1, 2};
  const auto results = compile(b.finish()).function("f")({view(data, {3})});
  EXPECT(elements<float>(results[0]) == Floats{8, 16, 24});
  EXPECT(elements<std::int64_t>(results[1]) == Longs{0, 2});
}

void operators() {
  Builder b("f");
  const Tensor x = b.input("x", f32, {1, 1, 4});
  const Tensor summed = ops::convolution(x, fill({1, 1, 2}, 1, f32), {.window = {.after = {1}}});
  const Tensor pooled = ops::max_pool(summed, {.taps = {2}, .window = {.strides = {2}}});
  const Tensor row = reshape(ops::concat({pooled, ops::flip(pooled, 2)}, 2), {4});
  b.output(fma(gather_or(row, iota(5), 0, -1), 2, 1));
  const ops::BlockMatrix matrix = ops::quantize_blocks(fill({1, 32}, 127, f32));
  b.output(ops::block_linear(fill({1, 32}, 127, f32), matrix));
  b.output(ops::sample(reshape(x, {1, 4}), 2, fill({1}, 0.5, f32), {.temperature = 0.0}));
  const Floats data = {1, 2, 4, 3};
  const CompileOptions options{.winograd = false, .tf32 = false, .fast_fp8 = false, .ptxas = {}};
  const auto results = compile(b.finish(), options).function("f")({view(data, {1, 1, 4})});
  EXPECT(elements<float>(results[0]) == Floats{13, 15, 15, 13, -1});
  EXPECT(elements<float>(results[1]) == Floats{32 * 127 * 127});
  EXPECT(elements<std::int64_t>(results[2]) == Longs{2});
}

void schedules() {
  Builder b("f");
  b.output(sum(b.input("x", f32, {8, 64}), {1}));
  const Program program = b.finish();
  const Floats ones(512, 1);
  const Tuning tuning = tune(program, {view(ones, {8, 64})}, {.seconds = 0.01, .threads = 1});
  EXPECT(tuning.mismatches == 0 && tuning.tuned_seconds > 0);
  for (const Schedule& schedule : {tuning.schedule, Schedule::parse(schedule_of(program).text())}) {
    const Module module = compile(program, {.schedule = schedule});
    EXPECT(elements<float>(module.function("f")({view(ones, {8, 64})})[0]) == Floats(8, 64));
  }
}

}  // namespace

int main() {
  for (const char* target : {"interp", "cpu"})
    call_stored(compile(Program::load("forms.kiln"), {.target = target}));
  for (const char* file : {"forms.kmod", "forms_gpu.kmod"}) call_stored(Module::load(file));
  call_stored_from_c();
  control();
  operators();
  schedules();
}
