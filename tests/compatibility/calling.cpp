// Frozen once released: see CMakeLists.txt.
//
// Every name of the C++ headers that builder.cpp leaves: compiling, calling, saving and checking.
#include <kiln/kiln.h>
#include <unistd.h>

#if __has_include(<dlpack/dlpack.h>)
#include <kiln/dlpack.h>
#endif

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "expect.h"

namespace {

namespace fs = std::filesystem;
using Floats = std::vector<float>;
using Kind = kiln::Error::Kind;
using Names = std::vector<std::string>;

const Floats kA = {1, 2, 3, 4};
const Floats kWeighed = {24, 34};

template <class Action>
std::optional<Kind> error_of(const Action& action) try {
  action();
  return std::nullopt;
} catch (const kiln::Error& error) {
  return error.kind();
}

Floats weighed(const kiln::Module& module) {
  Floats y(2);
  module.function("weigh")({kiln::view(kA, {2, 2})}, {kiln::view(y, {2})});
  return y;
}

void types() {
  const std::vector<std::pair<kiln::DType, std::string>> all = {{kiln::i1, "i1"},
                                                                {kiln::i8, "i8"},
                                                                {kiln::i16, "i16"},
                                                                {kiln::i32, "i32"},
                                                                {kiln::i64, "i64"},
                                                                {kiln::f16, "f16"},
                                                                {kiln::bf16, "bf16"},
                                                                {kiln::f32, "f32"},
                                                                {kiln::DType::f64, "f64"},
                                                                {kiln::f8E4M3FN, "f8E4M3FN"},
                                                                {kiln::f8E4M3FNUZ, "f8E4M3FNUZ"},
                                                                {kiln::f8E5M2, "f8E5M2"},
                                                                {kiln::f8E5M2FNUZ, "f8E5M2FNUZ"}};
  for (const auto& [type, name] : all)
    EXPECT(kiln::name_of(type) == name && kiln::is_float(type) == (name[0] != 'i'));
  static_assert(kiln::size_of(kiln::i1) == 1 && kiln::size_of(kiln::bf16) == 2);
  EXPECT(std::string(KILN_VERSION).starts_with(std::to_string(KILN_VERSION_MAJOR)));
}

void errors() {
  const kiln::Error error(Kind::internal, "why", kiln::SourceLocation{"file", 3, 7});
  const std::runtime_error& base = error;
  EXPECT(base.what() == std::string("file:3:7: why") && error.kind() == Kind::internal);
  EXPECT(error.location().file == "file" && error.location().line == 3);
  EXPECT(error.location().column == 7);
  EXPECT(error_of([] { kiln::Program::parse("func @"); }) == Kind::program);
  EXPECT(error_of([] { kiln::Program::load("missing.kiln"); }) == Kind::resource);
}

void views() {
  const kiln::Extents shape = {2, std::size_t{3}};
  EXPECT(shape.rank() == 2 && shape[1] == 3 && shape.count() == 6 && *shape.begin() == 2);
  EXPECT(shape.end() - shape.begin() == 2 && shape == kiln::Extents(std::array{2, 3}));
  EXPECT(kiln::Extents().rank() == 0 && kiln::Extents::kMaxRank >= 8);

  std::array<std::uint16_t, 6> bits{};
  const kiln::View dense = kiln::view(bits, kiln::bf16, shape);
  EXPECT(dense.data() == bits.data() && dense.type() == kiln::bf16 && dense.shape() == shape);
  EXPECT(dense.is_dense() && dense.strides() == kiln::Extents(3, 1) && !dense.is_on_device());
  const kiln::ConstView other = dense.with_strides({1, 2}).on_device();
  EXPECT(!other.is_dense() && other.strides()[1] == 2 && other.is_on_device());
  EXPECT(kiln::view(bits.data(), shape).type() == kiln::i16);
  EXPECT(kiln::view(dense.data(), kiln::f16, shape).type() == kiln::f16);
  EXPECT(kiln::BasicView<void>(bits.data(), kiln::i8, {}).shape().count() == 1);
  EXPECT(error_of([&] { kiln::view(bits, {7}); }) == Kind::argument);

  const kiln::OwnedTensor owned(kiln::f32, shape);
  EXPECT(owned.type() == kiln::f32 && owned.shape() == shape && owned.bytes() == 24);
  EXPECT(owned.view().data() == owned.data());
#if __has_include(<dlpack/dlpack.h>)
  DLManagedTensor* const lent = kiln::to_dlpack(owned);
  const kiln::View back = kiln::from_dlpack(lent->dl_tensor);
  EXPECT(back.data() == owned.data() && back.type() == kiln::f32 && back.shape() == shape);
  lent->deleter(lent);
#endif
}

void programs(const kiln::Program& program) {
  const kiln::Program imported = kiln::Program::parse(
      "func.func @same(%x: tensor<?xf32>) -> tensor<?xf32> { return %x : tensor<?xf32> }",
      "a.mlir");
  const kiln::Program both = kiln::Program::parse(kiln::Program::join({program, imported}).text());
  EXPECT(both.function_names() == Names{"linear", "head", "weigh", "put", "same"});
  EXPECT(weighed(kiln::compile(both, {.target = "interp"})) == kWeighed);
}

void options_and_weights(const kiln::Program& program, const fs::path& directory) {
  int passes = 0;
  kiln::CompileOptions options{.target = "cpu",
                               .strict_fp = true,
                               .entry = "linear",
                               .weights = {"w"},
                               .strided = {kiln::StridedInput{.name = "x", .unit_axis = 0}},
                               .data_tiling = false,
                               .cache = directory / "cache",
                               .after_pass = [&](std::string_view pass, std::string_view text) {
                                 passes += !pass.empty() && !text.empty() ? 1 : 0;
                               }};
  const kiln::Module module = kiln::compile(program, options);
  EXPECT(passes > 0 && module.function_names() == Names{"linear"});
  options.after_pass = nullptr;
  kiln::compile(program, options);
  EXPECT(!fs::is_empty(options.cache));

  const Floats w = {1, 10};
  const std::vector<kiln::Weight> weights = {{.name = "w", .view = kiln::view(w, {1, 2})}};
  kiln::Context context(2);
  for (const kiln::Module& bound : {module.bind(weights), module.bind(weights, context)}) {
    const kiln::CompiledFunction linear = bound.function("linear");
    const kiln::Signature& signature = linear.signature();
    const kiln::Signature::Parameter& x = signature.inputs.at(0);
    const kiln::Signature::Axis& rows = x.shape.at(0);
    EXPECT(linear.name() == "linear" && x.name == "x" && x.type == kiln::f32 && x.is_strided);
    EXPECT(!rows.size && rows.text == "M" && x.shape[1].size == 2 && !signature.outputs[0].alias);
    Floats y(2);
    linear({kiln::view(kA, {2, 2}).with_strides({1, 2})}, {kiln::view(y, {2, 1})});
    EXPECT(y == Floats{31, 42});
  }
}

void calls(const kiln::CompiledFunction& weigh) {
  const std::vector<kiln::ConstView> inputs = {kiln::view(kA, {2, 2})};
  const kiln::ViewList<kiln::ConstView> list = inputs;
  EXPECT(weigh.result_shapes(list) == std::vector{kiln::Extents(2)});

  const kiln::ParallelFor in_turn = [](int workers, const std::function<void(int)>& work) {
    for (int worker = 0; worker < workers; ++worker) work(worker);
  };
  kiln::Context context;
  context = kiln::Context(3, in_turn);
  std::vector<std::byte> workspace(weigh.workspace_bytes(inputs, context));
  context.use_workspace(workspace);
  EXPECT(context.threads() == 3);
  for (const auto& results : {weigh(inputs), weigh(inputs, context)})
    EXPECT(static_cast<const float*>(results.at(0).view().data())[1] == kWeighed[1]);

  Floats y(2);
  const std::array outputs = {kiln::view(y, {2})};
  kiln::Profile profile;
  weigh(inputs, outputs, context, profile);
  const kiln::Profile::Kernel& kernel = profile.kernels.at(0);
  EXPECT(y == kWeighed && profile.workspace_bytes <= std::ssize(workspace));
  EXPECT(!kernel.description.empty() && kernel.seconds >= 0 && kernel.workers == 1);
  EXPECT(kernel.bytes > 0 && kernel.flops > 0 && !kernel.traffic);
}

void saving(const kiln::Program& program, const fs::path& directory) {
  const kiln::Module loaded = kiln::Module::load("version1.kmod");
  EXPECT(loaded.target().starts_with("cpu:") && weighed(loaded) == kWeighed);
  loaded.save(directory / "again.kmod");
  kiln::compile_to_file(program, directory / "new.kmod", {.entry = "weigh"});
  for (const char* name : {"again.kmod", "new.kmod"})
    EXPECT(weighed(kiln::Module::load(directory / name)) == kWeighed);
  for (const auto& bytes : {loaded.to_bytes(), kiln::compile_to_bytes(program, {.entry = "weigh"})})
    EXPECT(weighed(kiln::Module::from_bytes(bytes)) == kWeighed);
}

void gpus() {
  for (const kiln::DeviceInfo& gpu : kiln::devices())
    EXPECT(!gpu.target.empty() && gpu.index >= 0 && !gpu.name.empty() && gpu.memory_bytes > 0);

  const kiln::Module module = kiln::Module::load("version1_gpu.kmod");
  const kiln::DeviceTensor a(module, kiln::view(Floats(4), {2, 2}));
  const kiln::DeviceTensor result(module, kiln::f32, {2});
  a.copy_from(kiln::view(kA, {2, 2}));
  kiln::Context context;
  context.use_stream(nullptr);
  module.function("weigh")({a.view()}, {result.view()}, context);
  context.synchronize();
  Floats y(2);
  result.copy_to(kiln::view(y, {2}));
  EXPECT(y == kWeighed);

  kiln::Profile profile;
  module.function("weigh")({a.view()}, {result.view()}, context, profile);
  const kiln::Profile::Traffic traffic =
      profile.kernels.at(0).traffic.value_or(kiln::Profile::Traffic());
  EXPECT(traffic.requested_bytes > 0 && traffic.transaction_bytes > 0);
  EXPECT(traffic.uncached_bytes >= 0 && traffic.shared_accesses >= 0 &&
         traffic.bank_conflicts >= 0);
}

void checking(const kiln::Program& program) {
  const kiln::CheckOptions options{.target = "cpu",
                                   .strict_fp = true,
                                   .entry = "weigh",
                                   .from = "",
                                   .dims = {{"M", 2}, {"N", 2}},
                                   .full_size = true};
  const kiln::CheckReport report = kiln::check(program, {kiln::view(kA, {2, 2})}, options);
  EXPECT(report.passed && !report.text.empty() && !report.reproducer);
  EXPECT(kiln::check_randomly(program, options).passed);
  EXPECT(!kiln::check_randomly(kiln::Program::parse(R"(
    func @stray(%x: f32[4]) -> f32[4] {
      %y = generic (i < 4) { %x[i + 1] }
      return %y
    })"))
              .passed);

  // Only a faulty compiler makes one.
  const kiln::Reproducer reproducer{
      .stage = "codegen", .source = "", .before = "", .inputs = {kiln::OwnedTensor(kiln::f32, {})}};
  EXPECT(reproducer.inputs[0].bytes() == 4);
}

}  // namespace

int main() {
  const fs::path directory =
      fs::temp_directory_path() / ("kiln-calling-" + std::to_string(getpid()));
  fs::create_directory(directory);
  const kiln::Program program = kiln::Program::load("version1.kiln");
  types();
  errors();
  views();
  programs(program);
  options_and_weights(program, directory);
  calls(kiln::compile(program, {.entry = "weigh"}).function("weigh"));
  saving(program, directory);
  gpus();
  checking(program);
  fs::remove_all(directory);
}
