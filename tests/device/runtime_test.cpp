// The CUDA and HIP runtimes, as they ship, on real images and doubles of the vendors' libraries.
#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "device/doubles/fake_gpu.h"
#include "kiln/compile.h"
#include "kiln/runtime_c.h"
#include "kiln/serving.h"
#include "runner/saved.h"
#include "runtime/format.h"
#include "sim/simulator.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

// Two kernels with a temporary between them, a constant, and an assertion.
constexpr const char* kWeigh = R"(
  func @weigh(%x: i32[M, N], %ok: i1[]) -> i32[N] {
    assert %ok "not ok"
    %signs = dense i32[2] [1, -1]
    %rows = reduce add (m < M; n < N) from i32(0) { %x[m, n] }
    %y = reduce add (n < N; m < M) from i32(0) { %x[m, n] * %rows[m] * %signs[m % 2] }
    return %y
  })";

using Integers = std::vector<std::int32_t>;
constexpr int kRows = 3;
constexpr int kColumns = 4;
const Integers kX = {1, 2, 3, 4, 0, 1, 0, 1, 2, 0, 0, 1};
const Integers kY = {16, 18, 30, 41};
constexpr bool kYes = true;
constexpr bool kNo = false;

std::string image_in(const std::vector<std::byte>& saved) {
  const std::vector<std::byte> image = *runtime::read_module(saved)[0].code.image;
  return {reinterpret_cast<const char*>(image.data()), image.size()};
}

// Puts the doubles in their first state, and checks in the end that nothing is left on them.
class FakeMachine {
 public:
  FakeMachine() {
    gpu.simulator = &runtime::open_device("sim:" + chip);
    gpu.count_parameters = sim::count_parameters;
    gpu.devices = 2;
    gpu.capability = 90;
    gpu.current.clear();
    gpu.calls.clear();
    gpu.failing_call = -1;
    gpu.capacity = -1;
  }
  FakeMachine(const FakeMachine&) = delete;
  FakeMachine& operator=(const FakeMachine&) = delete;
  ~FakeMachine() {
    release_memory();
    CHECK(gpu.live_objects() == objects_before_);
    CHECK(gpu.capture_mode == 0);
  }

  // The doubles cannot run an image, so they are told the LLVM module that it came from.
  std::vector<std::byte> save(const char* text, CompileOptions options = {}) {
    static std::map<std::string, std::vector<std::byte>> compiled;
    std::vector<std::byte>& saved = compiled[target + text];
    if (!saved.empty()) return saved;
    options.target = target;
    saved = compile_to_bytes(Program::parse(text), options);
    options.target = "sim:" + chip;
    gpu.bitcode_of[image_in(saved)] = image_in(compile_to_bytes(Program::parse(text), options));
    return saved;
  }

  Module load(const char* text, const CompileOptions& options = {}) {
    return Module::from_bytes(save(text, options));
  }

  void excuse_leaks(std::size_t objects) { objects_before_ += objects; }

  // How many of the logged calls have `part` in their names.
  std::ptrdiff_t count(const char* part) const {
    return std::ranges::count_if(
        gpu.calls, [&](const std::string& name) { return name.find(part) != std::string::npos; });
  }

  FakeGpu& gpu = FakeGpu::get();
  const std::string vendor = GENERATE("cuda", "hip");
  std::string chip = vendor == "cuda" ? "sm_90" : "gfx942";
  std::string target = vendor + ":" + chip;

 private:
  std::size_t objects_before_ = gpu.live_objects();
};

Integers weigh_on_host(const Module& module, Context& context, const bool& ok = kYes) {
  Integers y(kColumns);
  module.function("weigh")({view(kX, {kRows, kColumns}), view(&ok, {})}, {view(y, {kColumns})},
                           context);
  return y;
}

Integers contents(const DeviceTensor& tensor) {
  Integers values(tensor.view().shape().count());
  tensor.copy_to(view(values, tensor.view().shape()));
  return values;
}

// A call with everything on the GPU.
struct Resident {
  explicit Resident(const Module& module)
      : weigh(module.function("weigh")),
        x(module, view(kX, {kRows, kColumns})),
        ok(module, view(&kYes, {})),
        y(module, view(Integers(kColumns), {kColumns})) {
    context.use_stream(&context);
  }

  void call() { weigh({x.view(), ok.view()}, {y.view()}, context); }

  CompiledFunction weigh;
  DeviceTensor x, ok, y;
  Context context;  // its address stands for a stream
};

TEST_CASE("devices are listed, or the reason that there are none") {
  FakeMachine machine;
  const std::vector<DeviceInfo> found = devices();
  REQUIRE(found.size() == 4);
  CHECK(found[1].target == "cuda:sm_90");
  CHECK(found[1].name == "Green 1");
  CHECK(found[2].target == "hip:gfx942");
  CHECK(found[2].memory_bytes == std::int64_t{192} << 30);
  machine.gpu.capability = 89;
  CHECK(runtime::current_target("cuda") == "cuda:sm_89");
  machine.gpu.driver_version = 12000;
  CHECK(runtime::current_target("cuda") == "cuda:sm_86");
  machine.gpu.driver_version = 13000;

  const std::vector<std::byte> saved = machine.save(kWeigh);
  machine.gpu.devices = 0;
  CHECK(devices().empty());
  CHECK_THAT(runtime::describe_devices(), has("the NVIDIA driver finds no GPU"));
  CHECK_THROWS_WITH(Module::from_bytes(saved), has("finds no GPU"));
  CHECK_THROWS_WITH(compile(Program::parse(kWeigh), {.target = machine.vendor}),
                    has("finds no GPU"));
}

TEST_CASE("a module picks the variant that the GPU can run, before the CPU's") {
  FakeMachine machine;
  machine.save(kWeigh);
  const std::string other = machine.vendor == "cuda" ? "cuda:sm_80" : "hip:gfx90a";
  const std::vector<std::byte> saved = compile_to_bytes(
      Program::parse(kWeigh), {.target = fmt::format("cpu,{},{}", other, machine.target)});
  CHECK(Module::from_bytes(saved).target() == machine.target);

  machine.gpu.capability = 75;
  const std::string amd_chip = std::exchange(machine.gpu.amd_chip, "gfx908");
  CHECK_THAT(Module::from_bytes(saved).target(), has("cpu"));
  CHECK_THROWS_WITH(machine.load(kWeigh), has("code for " + machine.target + " cannot run on"));
  machine.gpu.amd_chip = amd_chip;
}

TEST_CASE("the latest PTX that the GPU runs is picked, and Hopper's own only on Hopper") {
  FakeMachine machine;
  if (machine.vendor != "cuda") return;
  for (const char* chip : {"sm_80", "sm_90a", "sm_100"}) {
    machine.target = "cuda:" + (machine.chip = chip);
    machine.save(kWeigh);
  }
  const std::vector<std::byte> saved =
      compile_to_bytes(Program::parse(kWeigh), {.target = "cuda:sm_80,cuda:sm_100,cuda:sm_90a"});
  for (const auto& [capability, chip] :
       {std::pair(89, "sm_80"), {90, "sm_90a"}, {99, "sm_80"}, {120, "sm_100"}}) {
    machine.gpu.capability = capability;
    CHECK_THAT(Module::from_bytes(saved).target(), has(chip));
  }
}

TEST_CASE("the driver encodes tensor maps, and a graph keeps them") {
  FakeMachine machine;
  if (machine.vendor != "cuda") return;
  machine.target = "cuda:" + (machine.chip = "sm_90a");
  const Module module = machine.load(R"(
    func @f(%a: i8[64, K], %b: i8[256, K]) -> i32[64, 256] {
      %y = reduce add (m < 64, n < 256; k < K) from i32(0) { sext<i32>(%a[m, k]) * sext<i32>(%b[n, k]) }
      return %y
    })");
  Context context;
  context.use_stream(&context);
  for (const int depth : {0, 144}) {
    const std::vector<std::int8_t> threes(std::size_t{256} * depth, 3);
    const DeviceTensor a(module, view(std::span(threes).first(threes.size() / 4), {64, depth}));
    const DeviceTensor b(module, view(threes, {256, depth}));
    const DeviceTensor y(module, i32, {64, 256});
    machine.gpu.calls.clear();
    machine.gpu.begin_capture(&context);
    module.function("f")({a.view(), b.view()}, {y.view()}, context);
    machine.gpu.replay(machine.gpu.end_capture(), &context);
    context.synchronize();
    CHECK(machine.count("TensorMap") == 2);
    CHECK(contents(y) == Integers(std::size_t{64} * 256, 9 * depth));
  }
}

TEST_CASE("machine code that the driver refuses leaves the PTX") {
  FakeMachine machine;
  if (machine.vendor != "cuda") return;
  const std::string text = std::string(kWeigh) + '\n';
  const Module module = machine.load(text.c_str(), {.ptxas = "true"});  // which writes nothing
  CHECK(machine.count("ModuleLoad") == 2);
  Context context;
  CHECK(weigh_on_host(module, context) == kY);
}

TEST_CASE("a graph replays a decoding step on the lengths and pages of the moment") {
  Builder b("step");
  const Tensor x = b.input("x", f32, {2, 1, 8});
  const Tensor old = b.input("cache", f32, {4, 1, 2, 8});
  const ops::Sequences sequences{b.input("counts", i64, {2}), b.input("lengths", i64, {2}),
                                 b.input("pages", i64, {2, 2})};
  const ops::Pages cache = append(ops::Pages{old}, sequences, x);
  b.output_in_place(old, cache.elements);
  const Tensor logits = reshape(paged_attention(x, cache, cache, sequences), {2, 8});
  b.output(cast(ops::sample(logits, 3, b.input("uniform", f32, {2})), i32));
  const Program program = b.finish();

  FakeMachine machine;
  const Module module = machine.load(program.text().c_str());
  const CompiledFunction on_host = compile(program).function("step");
  std::vector<float> token(16), memory(64), uniform{0.2F, 0.9F};
  std::vector<std::int64_t> counts{1, 1}, lengths(2), pages{3, 0, 1, 2};
  const std::vector<ConstView> inputs{view(token, {2, 1, 8}), view(memory, {4, 1, 2, 8}),
                                      view(counts, {2}),      view(lengths, {2}),
                                      view(pages, {2, 2}),    view(uniform, {2})};
  std::vector<DeviceTensor> copies;
  std::vector<ConstView> resident;
  for (const ConstView& input : inputs)
    resident.emplace_back(copies.emplace_back(module, input).view());
  const DeviceTensor sampled(module, i32, {2});
  Context context;
  context.use_stream(&context);
  machine.gpu.begin_capture(&context);
  module.function("step")(resident, {copies[1].view(), sampled.view()}, context);
  const FakeGpu::Work graph = machine.gpu.end_capture();
  for (int step = 1; step <= 4; ++step) {
    std::ranges::fill(lengths, step);
    for (int k = 0; k < 16; ++k) token[k] = static_cast<float>((k * k + 5 * step * k) % 17) / 8;
    for (const int changed : {0, 3}) copies[changed].copy_from(inputs[changed]);
    machine.gpu.replay(graph, &context);
    context.synchronize();
    Integers expected(2);
    on_host(inputs, {view(memory, {4, 1, 2, 8}), view(expected, {2})});
    CHECK(contents(sampled) == expected);
  }
}

TEST_CASE("a call on host memory copies it, and waits") {
  FakeMachine machine;
  const Module module = machine.load(kWeigh);
  Context context;
  if (GENERATE(false, true)) context.use_stream(&context);
  CHECK(weigh_on_host(module, context) == kY);
  CHECK_THROWS_WITH(weigh_on_host(module, context, kNo), has("not ok"));
  CHECK(weigh_on_host(Module::from_bytes(module.to_bytes()), context) == kY);
}

TEST_CASE("a warm call on a stream only launches, so it can be captured and replayed") {
  FakeMachine machine;
  Resident resident(machine.load(kWeigh));
  resident.call();
  CHECK(machine.gpu.queued(&resident.context) > 0);
  resident.context.synchronize();
  CHECK(contents(resident.y) == kY);

  machine.gpu.begin_capture(&resident.context);
  machine.gpu.calls.clear();
  CHECK_NOTHROW(resident.call());
  const FakeGpu::Work graph = machine.gpu.end_capture();
  CHECK(machine.count("Launch") == graph.size());
  CHECK(machine.count("Mem") + machine.count("Malloc") + machine.count("Synchronize") == 0);

  resident.x.copy_from(view(Integers(kX.size(), 1), {kRows, kColumns}));
  machine.gpu.replay(graph, &resident.context);
  resident.context.synchronize();
  CHECK(contents(resident.y) == Integers(kColumns, 4));

  resident.ok.copy_from(view(&kNo, {}));
  machine.gpu.replay(graph, &resident.context);
  CHECK_THROWS_WITH(resident.context.synchronize(), has("not ok"));
}

TEST_CASE("a failed assertion is reported once, at the next synchronization") {
  FakeMachine machine;
  const Module module = machine.load(kWeigh);
  Resident resident(module);
  const DeviceTensor no(module, view(&kNo, {}));
  resident.weigh({resident.x.view(), no.view()}, {resident.y.view()}, resident.context);
  resident.call();
  CHECK_THROWS_WITH(resident.context.synchronize(), has(":3:") && has("not ok"));
  resident.call();
  CHECK_NOTHROW(resident.context.synchronize());
}

TEST_CASE("checking assertions waits only for calls that have some") {
  FakeMachine machine;
  const Module module = machine.load(kWeigh);
  Resident resident(module);
  const DeviceTensor no(module, view(&kNo, {}));
  resident.weigh({resident.x.view(), no.view()}, {resident.y.view()}, resident.context);
  CHECK_THROWS_WITH(resident.context.check_assertions(), has("not ok"));

  const Module sure = machine.load(R"(
    func @first(%x: i32[M, N]) -> i32[N] {
      %y = generic (n < N) { %x[0, n] }
      return %y
    })");
  sure.function("first")({resident.x.view()}, {resident.y.view()}, resident.context);
  resident.context.check_assertions();
  CHECK(machine.gpu.queued(&resident.context) > 0);
  resident.context.synchronize();
}

TEST_CASE("a call takes the caller's workspace, and device pointers of any alignment") {
  FakeMachine machine;
  const Module module = machine.load(kWeigh);
  Resident resident(module);
  Integers shifted = kX;
  shifted.insert(shifted.begin(), 0);
  const DeviceTensor x(module, view(shifted, {shifted.size()}));
  const DeviceTensor y(module, view(Integers(6, 7), {6}));
  const auto second = [](const DeviceTensor& tensor, const Extents& shape) {
    return view(static_cast<std::int32_t*>(tensor.view().data()) + 1, shape).on_device();
  };
  const std::vector<ConstView> inputs = {second(x, {kRows, kColumns}), resident.ok.view()};
  const std::int64_t bytes = resident.weigh.workspace_bytes(inputs, resident.context);
  REQUIRE(bytes > 0);
  const DeviceTensor workspace(module, i8, {bytes});
  const std::span memory(static_cast<std::byte*>(workspace.view().data()), bytes);
  resident.context.use_workspace(memory.subspan(1));
  CHECK_THROWS_WITH(resident.call(), has("the workspace has"));
  resident.context.use_workspace(memory);
  resident.weigh(inputs, {second(y, {kColumns})}, resident.context);
  CHECK(machine.gpu.queued(&resident.context) > 0);
  resident.context.synchronize();
  CHECK(contents(y) == Integers{7, 16, 18, 30, 41, 7});
}

TEST_CASE("a module stays on the GPU that was current when it was loaded") {
  FakeMachine machine;
  machine.gpu.current = {1};
  const Module module = machine.load(kWeigh);
  machine.gpu.current = {0};
  Context context;
  CHECK(weigh_on_host(module, context) == kY);
  CHECK(weigh_on_host(machine.load(kWeigh), context) == kY);
  CHECK(machine.gpu.current == std::vector{0});
}

TEST_CASE("a module and its tensors may be destroyed while their work is queued, with no wait") {
  FakeMachine machine;
  std::optional<Resident> resident(machine.load(kWeigh));
  resident->call();
  const DeviceTensor y = resident->y;
  void* const stream = &resident->context;
  machine.gpu.calls.clear();
  resident.reset();
  CHECK(machine.count("Synchronize") + machine.count("Free") + machine.count("Unload") == 0);
  CHECK(machine.gpu.queued(stream) > 0);
  release_memory();
  CHECK(machine.count("Synchronize") == 1);
  CHECK(contents(y) == kY);
}

TEST_CASE("memory that was given up is freed once there is much of it, or the GPU is full") {
  FakeMachine machine;
  const Module module = machine.load(kWeigh);
  for (int round = 0; round < 600; ++round) static_cast<void>(DeviceTensor(module, i8, {1}));
  CHECK(machine.count("Free") == 512);
  CHECK(machine.count("CtxSynchronize") + machine.count("DeviceSynchronize") == 2);

  machine.gpu.capacity = 15'000;
  for (int round = 0; round < 3; ++round) CHECK_NOTHROW(DeviceTensor(module, i8, {10'000}));
  CHECK_THROWS_WITH(DeviceTensor(module, i8, {20'000}), has("needs 20000 bytes"));
}

TEST_CASE("a context's first call can be captured, beside loading and freeing") {
  FakeMachine machine;
  const Module module = machine.load(kWeigh);
  Resident resident(module);
  std::optional<Resident> other(module);
  other->call();
  machine.gpu.begin_capture(&resident.context);
  CHECK_NOTHROW(resident.call());
  CHECK_NOTHROW(machine.load(kWeigh));
  CHECK_NOTHROW(other->context.synchronize());
  other.reset();
  const FakeGpu::Work graph = machine.gpu.end_capture();

  // The second replay must not clear the failure of the first.
  resident.ok.copy_from(view(&kNo, {}));
  machine.gpu.replay(graph, &resident.context);
  machine.gpu.synchronize(&resident.context);
  resident.ok.copy_from(view(&kYes, {}));
  machine.gpu.replay(graph, &resident.context);
  CHECK_THROWS_WITH(resident.context.synchronize(), has("not ok"));
  CHECK(contents(resident.y) == kY);
}

TEST_CASE("what has to wait is refused during a capture, and leaves the graph whole") {
  FakeMachine machine;
  const Module module = machine.load(kWeigh);
  Resident resident(module);
  machine.gpu.begin_capture(&resident.context);
  resident.call();
  const std::size_t captured = machine.gpu.queued(&resident.context);
  Profile profile;
  const auto refusal = has("which is capturing a graph");
  CHECK_THROWS_WITH(weigh_on_host(module, resident.context), refusal);
  CHECK_THROWS_WITH(resident.weigh({resident.x.view(), resident.ok.view()}, {resident.y.view()},
                                   resident.context, profile),
                    refusal);
  CHECK_THROWS_WITH(resident.context.synchronize(), refusal);
  CHECK_THROWS_WITH(module.bind({}, resident.context), refusal);
  CHECK(machine.gpu.end_capture().size() == captured);
}

TEST_CASE("a graph keeps its workspace when the context outgrows it or gives memory back") {
  FakeMachine machine;
  const Module module = machine.load(kWeigh);
  Resident resident(module);
  machine.gpu.begin_capture(&resident.context);
  resident.call();
  const FakeGpu::Work graph = machine.gpu.end_capture();
  if (GENERATE(false, true)) {
    const DeviceTensor x(module, view(Integers(400), {100, kColumns}));
    resident.weigh({x.view(), resident.ok.view()}, {resident.y.view()}, resident.context);
  }
  resident.context.release_memory();
  machine.gpu.replay(graph, &resident.context);
  resident.context.synchronize();
  CHECK(contents(resident.y) == kY);
}

TEST_CASE("a context's calls keep their order when its stream changes") {
  FakeMachine machine;
  Resident resident(machine.load(kWeigh));
  resident.call();
  resident.context.use_stream(&machine);
  if (GENERATE(false, true)) resident.call();
  resident.context.synchronize();
  CHECK(machine.gpu.queued(&resident.context) == 0);
  CHECK(contents(resident.y) == kY);
}

TEST_CASE("memory on another GPU is refused") {
  FakeMachine machine;
  const Module module = machine.load(kWeigh);
  Resident here(module);
  machine.gpu.current = {1};
  const Resident there(machine.load(kWeigh));
  const auto call = [&](const ConstView& x, const View& y) {
    Context context;
    here.weigh({x, here.ok.view()}, {y}, context);
  };
  const std::string where =
      fmt::format(" is on {0} device 1, but the module is on {0} device 0", machine.vendor);
  CHECK_THROWS_WITH(call(there.x.view(), here.y.view()), has("weigh: input 'x'" + where));
  CHECK_THROWS_WITH(call(here.x.view(), there.y.view()), has("weigh: output 0" + where));
  CHECK_THROWS_WITH(here.x.copy_from(there.x.view()), has(where));
  CHECK_THROWS_WITH(here.x.copy_to(there.x.view()), has(where));
  const std::string rival = machine.vendor == "cuda" ? "hip" : "cuda";
  CHECK_THROWS_WITH(call(here.x.view().on_device({rival, 0}), here.y.view()),
                    has("is on " + rival + " device 0"));
  CHECK_THROWS_WITH(here.x.view().on_device({"vulkan"}), has("not 'vulkan'"));
  call(here.x.view().on_device({machine.vendor}), here.y.view());
  CHECK(contents(here.y) == kY);
}

TEST_CASE("the HIP runtime that the host has loaded is the only one") {
  FakeMachine machine;
  CHECK(devices().size() == 4);
  CHECK(dlopen("libamdhip64.so.7", RTLD_NOW | RTLD_NOLOAD) == nullptr);
  void* const other = dlopen("libamdhip64.so.7", RTLD_NOW);
  REQUIRE(other != nullptr);
  dlclose(other);
}

TEST_CASE("events time each kernel") {
  FakeMachine machine;
  Resident resident(machine.load(kWeigh));
  Profile profile;
  resident.weigh({resident.x.view(), resident.ok.view()}, {resident.y.view()}, resident.context,
                 profile);
  REQUIRE(profile.kernels.size() >= 2);
  for (const Profile::Kernel& kernel : profile.kernels) CHECK(kernel.seconds == 1e-3);
}

TEST_CASE("bench copies the inputs once, and times calls on the GPU's memory") {
  FakeMachine machine;
  const std::vector<std::byte> saved = machine.save(R"(
    func @twice(%x: f32[8]) -> f32[8] {
      %y = generic (n < 8) { %x[n] + %x[n] }
      return %y
    })");
  const auto file = std::make_shared<const runtime::Buffer>(std::ssize(saved), "a module");
  std::ranges::copy(saved, file->data());
  runner::bench(runner::load_callee(file, "twice.kmod", {.target = machine.vendor}),
                {.inputs = {"random"}});
  CHECK(machine.count("HtoD") == 1);
  CHECK(machine.count("DtoH") == 0);
  CHECK(machine.count("EventElapsedTime") > 0);
}

TEST_CASE("bound weights are copied to the GPU once") {
  FakeMachine machine;
  const Module module = machine.load(R"(
    func @scale(%x: i32[N], %w: i32[N], %count: i64[]) -> i32[K] {
      size K = %count[0]
      %y = generic (n < K) { %x[n] * %w[n] }
      return %y
    })",
                                     {.weights = {"w", "count"}});
  const DeviceTensor x(module, view(kY, {kColumns}));
  const DeviceTensor y(module, i32, {3});
  const std::int64_t count = 3;
  const bool is_on_device = GENERATE(false, true);
  const CompiledFunction scale =
      module
          .bind({{"w", is_on_device ? ConstView(x.view()) : ConstView(view(kY, {kColumns}))},
                 {"count", view(&count, {})}})
          .function("scale");
  Context context;
  machine.gpu.calls.clear();
  scale({x.view()}, {y.view()}, context);
  CHECK(machine.count("Memcpy") == 0);
  CHECK(contents(y) == Integers{16 * 16, 18 * 18, 30 * 30});
}

TEST_CASE("bind reads weights after the work that the context's stream has queued") {
  FakeMachine machine;
  const Module module = machine.load(R"(
    func @shift(%x: i32[N], %w: i32[N]) -> i32[N] {
      %y = generic (n < N) { %x[n] + %w[n] }
      return %y
    })",
                                     {.weights = {"w"}});
  Resident producer(machine.load(kWeigh));
  producer.call();
  const Module bound = module.bind({{"w", producer.y.view()}}, producer.context);
  Integers y(kColumns);
  bound.function("shift")({view(Integers(kColumns), {kColumns})}, {view(y, {kColumns})});
  CHECK(y == kY);
  CHECK_THROWS_WITH(module.bind({{"w", producer.y.view().on_device({machine.vendor, 1})}}),
                    has("bind: weight 'w' is on"));
}

TEST_CASE("the driver's log comes with an image that it refuses") {
  FakeMachine machine;
  const std::vector<std::byte> saved = machine.save(kWeigh);
  const auto known = std::exchange(machine.gpu.bitcode_of, {});
  CHECK_THROWS_WITH(Module::from_bytes(saved),
                    has(machine.vendor == "cuda" ? "error 218\nptxas fatal" : "error 218"));
  machine.gpu.bitcode_of = known;
}

TEST_CASE("the failure of any one call to the driver is reported") {
  FakeMachine machine;
  const std::vector<std::byte> saved = machine.save(kWeigh);
  const Module other = Module::from_bytes(saved);
  const DeviceTensor probe(other, view(kY, {kColumns}));
  const auto work = [&] {
    const Module module = Module::from_bytes(saved);
    Context context;
    Integers y(kColumns);
    Profile profile;
    module.function("weigh")({view(kX, {kRows, kColumns}), view(&kYes, {})}, {view(y, {kColumns})},
                             context, profile);
    CHECK(y == kY);
  };
  const auto work_and_free = [&] {
    work();
    release_memory();
  };
  machine.gpu.calls.clear();
  work_and_free();
  const std::vector<std::string> calls = machine.gpu.calls;
  for (std::size_t failing = 0; failing < calls.size(); ++failing) {
    CAPTURE(failing, calls[failing]);
    const std::size_t objects = machine.gpu.live_objects();
    machine.gpu.calls.clear();
    machine.gpu.failing_call = failing;
    std::string reports;
    for (const auto& step : {std::function<void()>(work_and_free), {[&] { contents(probe); }}}) {
      try {
        step();
      } catch (const Error& error) {
        CHECK(error.kind() == Error::Kind::resource);
        reports += error.what();
      }
    }
    CHECK_THAT(reports, has(calls[failing] + " failed with error 999: injected"));
    // Only what the failed call was to free may be left.
    machine.gpu.failing_call = -1;
    release_memory();
    CHECK(machine.gpu.live_objects() <= objects + 1);
    machine.excuse_leaks(machine.gpu.live_objects() - objects);
    machine.gpu.current.clear();
    machine.gpu.capture_mode = 0;
  }
}

TEST_CASE("the C functions take device memory and a stream") {
  FakeMachine machine;
  const std::vector<std::byte> saved = machine.save(kWeigh);
  const Resident resident(Module::from_bytes(saved));
  kiln_module* module = nullptr;
  kiln_context* context = nullptr;
  const kiln_function* weigh = nullptr;
  REQUIRE(kiln_module_from_bytes(saved.data(), saved.size(), &module) == KILN_OK);
  REQUIRE(kiln_module_function(module, "weigh", &weigh) == KILN_OK);
  REQUIRE(kiln_context_create(1, &context) == KILN_OK);
  const kiln_view inputs[] = {
      {resident.x.view().data(), KILN_I32, 2, {kRows, kColumns}, nullptr, KILN_VIEW_ON_DEVICE},
      {resident.ok.view().data(), KILN_I1, 0, {}, nullptr, KILN_VIEW_ON_DEVICE}};
  const kiln_view output = {resident.y.view().data(), KILN_I32, 1, {kColumns}, nullptr,
                            KILN_VIEW_ON_DEVICE};
  CHECK(kiln_context_use_stream(context, context) == KILN_OK);
  CHECK(kiln_function_call(weigh, inputs, 2, &output, 1, context) == KILN_OK);
  CHECK(machine.gpu.queued(context) > 0);
  CHECK(kiln_context_synchronize(context) == KILN_OK);
  CHECK(contents(resident.y) == kY);
  kiln_context_free(context);
  kiln_module_free(module);
}

}  // namespace
}  // namespace kiln::test
