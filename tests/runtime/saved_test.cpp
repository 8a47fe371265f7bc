// Saved modules: what loads, what is refused, and the cache that keeps them.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <functional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "driver/cache.h"
#include "kiln/compile.h"
#include "runtime/cpu_features.h"
#include "runtime/files.h"
#include "runtime/format.h"
#include "support/catch.h"
#include "support/temporary_directory.h"

namespace kiln::test::saved {
namespace {

namespace fs = std::filesystem;
using Bytes = std::vector<std::byte>;
using runtime::Variant;

constexpr bool kIsX86 = runtime::kHostArchitecture == runtime::kX86Architecture;
const std::string kBaseline = kIsX86 ? "cpu:x86-64" : "cpu:cortex-a53";
const std::string kForeign = kIsX86 ? "cpu:neoverse-n1" : "cpu:x86-64-v3";

Program scaling(const std::string& factor = "3", const std::string& file = "scale.kiln") {
  return Program::parse(R"(
    func @scale(%x: f32[N], %ok: i1[]) -> f32[N] {
      assert %ok "not ok"
      %factor = dense f32[2] [)" +
                            factor + R"(, 0.5]
      %y = generic (i < N) { %x[i] * %factor[i % 2] }
      return %y
    })",
                        file);
}

std::vector<float> scaled(const Module& module, bool ok = true) {
  const std::vector<float> x = {1, 2, 3};
  std::vector<float> y(3);
  module.function("scale")({view(x, {3}), view(&ok, {})}, {view(y, {3})});
  return y;
}

const std::vector<float> kScaled = {3, 1, 9};

Bytes bytes_in(const fs::path& file) {
  const auto contents = runtime::read_file(file);
  return {contents->bytes().begin(), contents->bytes().end()};
}

const Bytes& fixture() {
  static const Bytes bytes = bytes_in(KILN_VERSION1_MODULE);
  return bytes;
}

// The fixture, with a true checksum over what `change` leaves.
Bytes changed(const std::function<void(Variant&)>& change) {
  std::vector<Variant> variants = runtime::read_module(fixture());
  for (Variant& variant : variants) change(variant);
  return runtime::write_module(variants);
}

// Empty if they are read.
std::string refusal_of(std::span<const std::byte> bytes) try {
  runtime::read_module(bytes);
  return {};
} catch (const Error& error) {
  if (error.kind() != Error::Kind::program) throw;
  return error.what();
}

std::vector<fs::path> files_in(const fs::path& directory) {
  return {fs::directory_iterator(directory), {}};
}

TEST_CASE("a module is the same from a file, from memory and saved again") {
  const TemporaryDirectory directory;
  const fs::path file = directory.path() / "scale.kmod";
  compile(scaling()).save(file);
  CHECK(files_in(directory.path()) == std::vector{file});
  const Module loaded = Module::load(file);
  CHECK(scaled(loaded) == kScaled);
  CHECK(loaded.function("scale").signature().inputs[0].shape[0].text == "N");
  CHECK_THROWS_WITH(scaled(loaded, false), "scale.kiln:3:7: not ok");

  Bytes bytes = loaded.to_bytes();
  CHECK(bytes == bytes_in(file));
  CHECK(bytes == compile_to_bytes(scaling()));
  const Module from_memory = Module::from_bytes(bytes);
  std::ranges::fill(bytes, std::byte{0});
  CHECK(scaled(from_memory) == kScaled);

  CHECK_THROWS_WITH(loaded.save(directory.path() / "no/file"), has("cannot write"));
  CHECK_THROWS_WITH(Module::load(directory.path()), has("Is a directory"));
}

TEST_CASE("a loaded module's constants stay where the file was read, aligned") {
  const TemporaryDirectory directory;
  compile_to_file(scaling(), directory.path() / "scale.kmod");
  auto file = runtime::read_file(directory.path() / "scale.kmod");
  const std::vector<Variant> variants = runtime::read_module(file);
  const std::byte* const constant = variants[0].plans[0].constants[0].data->data();
  CHECK((constant > file->data() && constant < file->data() + file->size()));
  CHECK(reinterpret_cast<std::uintptr_t>(constant) % 64 == 0);
  file.reset();
  CHECK(scaled(runtime::load_module(variants)) == kScaled);
}

TEST_CASE("a program, a module or a function that has been moved from still works") {
  std::tuple first(scaling(), compile(scaling()), compile(scaling()).function("scale"));
  const auto second = std::move(first);
  const auto& [program, module, function] = first;  // NOLINT(bugprone-use-after-move)
  CHECK(program.text() == std::get<Program>(second).text());
  CHECK(scaled(module) == kScaled);
  CHECK(function.name() == "scale");
}

TEST_CASE("what holds weights or no code is not saved") {
  const bool ok = true;
  const Module bound = compile(scaling(), {.weights = {"ok"}}).bind({{"ok", view(&ok, {})}});
  CHECK_THROWS_WITH(bound.to_bytes(), has("holds no weights"));
  CHECK_THROWS_WITH(compile(scaling(), {.target = "interp"}).to_bytes(), has("makes no code"));
  CHECK_THROWS_WITH(compile_to_bytes(scaling(), {.target = "interp"}), has("makes no code"));
  CHECK_THROWS_WITH(compile(scaling(), {.target = "cpu,interp"}), has("cannot be a variant"));
  CHECK_THROWS_WITH(compile(scaling(), {.target = "cpu,"}), has("there is no target ''"));
}

TEST_CASE("the best variant that can run is loaded, and all are kept") {
  const Bytes bytes = compile_to_bytes(scaling(), {.target = kForeign + "," + kBaseline + ",cpu"});
  std::vector<Variant> variants = runtime::read_module(bytes);
  REQUIRE(variants.size() == 3);
  CHECK(variants[0].plans[0].constants[0].data == variants[2].plans[0].constants[0].data);
  const Module best = Module::from_bytes(bytes);
  const bool is_better = variants[2].code.features.size() > variants[1].code.features.size();
  CHECK(best.target() == variants[is_better ? 2 : 1].code.target);
  CHECK(scaled(best) == kScaled);
  CHECK(best.to_bytes() == bytes);

  variants[2].code.features.emplace_back("telepathy");
  const Module fallback = Module::from_bytes(runtime::write_module(variants));
  CHECK(fallback.target() == kBaseline);
  CHECK(scaled(fallback) == kScaled);

  variants[1].code.architecture = "abacus";
  CHECK_THROWS_WITH(Module::from_bytes(runtime::write_module(variants)),
                    has("cannot load the module: ") && has("it lacks telepathy") &&
                        has("no back end for 'abacus'") && has(kForeign + ": it lacks the"));
}

TEST_CASE("a module of version 1 still reads, field for field") {
  const std::vector<Variant> variants = runtime::read_module(fixture());
  REQUIRE(variants.size() == 3);
  CHECK(variants[1].code.target == "cpu:x86-64-v3");
  CHECK(std::ranges::count(variants[1].code.features, "avx2") == 1);
  CHECK(variants[2].code.architecture == "aarch64");
  CHECK(variants[2].bind_plan.weights == std::vector<std::string>{"w"});
  CHECK(Module::from_bytes(fixture()).function_names() ==
        std::vector<std::string>{"linear", "head", "weigh", "put"});
}

TEST_CASE("a saved alias updates the caller's memory, or a copy that the call allocates") {
  const CompiledFunction put = Module::from_bytes(fixture()).function("put");
  CHECK(put.signature().outputs[0].alias == 0);
  std::string list = "cat";
  const View both = view(list, {3});
  const char item = 'u';
  const std::int64_t at = 1;
  const std::vector<OwnedTensor> copy = put({both, view(&item, {}), view(&at, {})});
  CHECK(std::string(reinterpret_cast<const char*>(copy[0].data()), 3) == "cut");
  CHECK(list == "cat");
  put({both, view(&item, {}), view(&at, {})}, {both});
  CHECK(list == "cut");
}

TEST_CASE("the checksum is the CRC-32 of zlib") {
  const std::string text = std::string(runtime::kHeaderBytes, ' ') + "123456789";
  Bytes bytes(text.size());
  std::memcpy(bytes.data(), text.data(), text.size());
  runtime::write_header(bytes);
  std::uint32_t checksum = 0;
  std::memcpy(&checksum, &bytes[12], sizeof checksum);
  CHECK(checksum == 0xcbf43926);
}

TEST_CASE("a module that is cut, changed or too new is refused") {
  Bytes bytes = compile_to_bytes(scaling());
  int missed = 0;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    missed +=
        at > 0 && refusal_of(std::span(bytes).first(at)).find("truncated") == std::string::npos;
    const auto bit = static_cast<std::byte>(1 << at % 8);
    bytes[at] ^= bit;
    missed += refusal_of(bytes).empty();
    bytes[at] ^= bit;
  }
  CHECK(missed == 0);
  CHECK(refusal_of({}) == "it is empty");
  bytes.back() ^= std::byte{1};
  CHECK(refusal_of(bytes) == "it is corrupt: its checksum does not match");
  bytes.emplace_back();
  CHECK_THAT(refusal_of(bytes), has("corrupt") && has("bytes follow its header"));
  bytes[8] = std::byte{runtime::kFormatVersion + 1};
  CHECK_THAT(refusal_of(bytes), has("use a newer kiln"));
}

TEST_CASE("a true checksum does not excuse a number that refers to nothing") {
  using Change = std::function<void(Variant&)>;
  const std::vector<Change> changes = {
      [](Variant& v) { v.code.kernels.pop_back(); },
      [](Variant& v) { v.code.kernels[0].offset = std::ssize(*v.code.image); },
      [](Variant& v) { v.plans[1].registers.pop_back(); },
      [](Variant& v) { v.plans[0].inputs[0].axes.pop_back(); },
      [](Variant& v) { v.plans[0].inputs.back().axes[0].stride = -1; },
      [](Variant& v) { v.plans[0].signature.outputs[0].alias = 0; },
      [](Variant& v) { v.plans[1].signature.outputs[0].alias = 3; },
      [](Variant& v) { v.plans[1].signature.inputs[1].type = f64; },
      [](Variant& v) { v.plans[2].signature.inputs[0].type = static_cast<DType>(99); },
      [](Variant& v) { v.bind_plan.uses[0].inputs[0].tensor = 99; },
      [](Variant& v) { v.bind_plan.steps.push_back({99, {}}); },
  };
  CHECK(refusal_of(changed([](Variant&) {})).empty());
  for (const Change& change : changes) {
    CAPTURE(&change - changes.data());
    CHECK_THAT(refusal_of(changed(change)), has("it is inconsistent: "));
  }
}

TEST_CASE("the cache gives back what it holds, and mends what is damaged") {
  const TemporaryDirectory directory;
  CompileOptions options{.cache = directory.path() / "new/cache"};
  CHECK(scaled(compile(scaling(), options)) == kScaled);
  CHECK(fs::status(options.cache).permissions() == fs::perms::owner_all);
  REQUIRE(files_in(options.cache).size() == 1);
  const fs::path entry = files_in(options.cache)[0];
  const Bytes original = bytes_in(entry);

  // Only a hit can give another program's answer.
  compile_to_file(scaling("7"), entry);
  CHECK(scaled(compile(scaling(), options))[0] == 7);
  CompileOptions watched = options;
  watched.after_pass = [](std::string_view, std::string_view) {};
  CHECK(scaled(compile(scaling(), watched)) == kScaled);

  fs::resize_file(entry, 100);
  CHECK(scaled(compile(scaling(), options)) == kScaled);
  CHECK(bytes_in(entry) == original);

  options.cache = entry / "impossible";
  CHECK(scaled(compile(scaling(), options)) == kScaled);
}

TEST_CASE("all that decides a module is in its key") {
  const TemporaryDirectory directory;
  std::size_t entries = 0;
  const auto is_new = [&](const Program& program, CompileOptions options) {
    options.cache = directory.path();
    compile_to_bytes(program, options);
    const std::size_t before = std::exchange(entries, files_in(directory.path()).size());
    return entries > before;
  };
  CHECK(is_new(scaling(), {}));
  CHECK(is_new(scaling("3.0000002"), {}));
  CHECK(is_new(scaling("3", "other.kiln"), {}));
  CHECK(is_new(scaling(), {.target = kForeign}));
  CHECK(is_new(scaling(), {.target = "cpu," + kForeign}));
  CHECK(is_new(scaling(), {.strict_fp = true}));
  CHECK(is_new(scaling(), {.weights = {"x"}}));
  CHECK(is_new(scaling(), {.strided = {{"x"}}}));
  CHECK(is_new(scaling(), {.strided = {{"x", 0}}}));
  CHECK(is_new(scaling(), {.data_tiling = false}));
  CHECK(is_new(scaling(), {.winograd = false}));
  CHECK(!is_new(scaling("3.0"), {.entry = "scale"}));
}

TEST_CASE("a kiln built from other sources has other keys") {
  const CompileOptions options{.cache = "cache"};
  CHECK(driver::find_cache_entry({}, options, {}).value().file !=
        driver::find_cache_entry({}, options, {}, "other").value().file);

  const TemporaryDirectory directory;
  const auto digest_of = [&](const char* first, const char* last) {
    directory.write("first", first);
    directory.write("last", last);
    const std::string command =
        "cd '" + directory.path().string() + "' && " KILN_SOURCE_DIGEST " first last";
    REQUIRE(std::system(command.c_str()) == 0);  // NOLINT(bugprone-command-processor)
    return directory.read("digest");
  };
  const std::string digest = digest_of("a", "b");
  CHECK(digest_of("a", "b") == digest);
  CHECK(digest_of("A", "b") != digest);
  CHECK(digest_of("a", "B") != digest);
}

TEST_CASE("processes that race for one entry all get it whole") {
  const TemporaryDirectory directory;
  const Program program = scaling();
  std::vector<pid_t> children;
  for (int child = 0; child < 4; ++child) {
    if (children.emplace_back(fork()) != 0) continue;
    try {
      const Bytes first = compile_to_bytes(program, {.cache = directory.path()});
      _exit(compile_to_bytes(program, {.cache = directory.path()}) == first ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
  }
  REQUIRE(files_in(directory.path()).size() == 1);
  CHECK(scaled(Module::load(files_in(directory.path())[0])) == kScaled);
}

}  // namespace
}  // namespace kiln::test::saved
