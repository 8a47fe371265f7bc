// The life of compiled code in this process, and the names that it goes by.
#include <fmt/core.h>
#include <llvm/ExecutionEngine/Orc/TargetProcess/JITLoaderGDB.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "driver/emit.h"
#include "kiln/kiln.h"
#include "runtime/access.h"
#include "runtime/cpu_code.h"
#include "support/catch.h"
#include "support/temporary_directory.h"

extern "C" jit_descriptor __jit_debug_descriptor;  // NOLINT(readability-identifier-naming)

namespace kiln::test::jit {
namespace {

using Names = std::vector<std::string>;

Program centring() {
  return Program::parse(R"(
    func @centre(%x: f32[N]) -> f32[N] {
      %peak = reduce maximum (; i < N) from f32(-inf) { %x[i] }
      %y = generic (i < N) { %x[i] * 0.5 - %peak[] }
      return %y
    })");
}

// The kernels that a call launches. None if its result is wrong.
Names launched(const Module& module) {
  const std::vector<float> x = {2, 8, 4};
  std::vector<float> y(3);
  Context context(1);
  Profile profile;
  module.function("centre")({view(x, {3})}, {view(y, {3})}, context, profile);
  Names names;
  for (const Profile::Kernel& kernel : profile.kernels) names.emplace_back(kernel.name);
  return y == std::vector<float>{-7, -4, -6} ? names : Names();
}

const runtime::Code& code_of(const Module& module) {
  return runtime::Access::state(module).variants->front().code;
}

std::vector<runtime::HostSymbol> symbols_of(const Module& module) {
  return runtime::Access::state(module.function("centre")).entry->executor->host_symbols();
}

int count_debugger_entries() {
  int count = 0;
  for (const auto* entry = __jit_debug_descriptor.first_entry; entry; entry = entry->next_entry)
    ++count;
  return count;
}

bool is_mapped(std::uintptr_t address) {
  unsigned char is_resident = 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return mincore(reinterpret_cast<void*>(address & -getpagesize()), 1, &is_resident) == 0;
}

TEST_CASE("a profile names each kernel after its function and what it writes") {
  const Module module = compile(centring(), {.target = GENERATE("cpu", "sim:sm_90")});
  const Names names = launched(module);
  REQUIRE(names.size() > 1);
  CHECK_THAT(names.front(), Catch::Matchers::Matches("centre_[0-9]_(peak.*|line3)"));
  CHECK_THAT(names.back(), Catch::Matchers::Matches("centre_[0-9]_y"));
  CHECK(launched(Module::from_bytes(module.to_bytes())) == names);
}

TEST_CASE("any names give symbols that are valid and distinct") {
  std::string text;
  const Names functions = {"a.b", "a_b", "a_b_1", "9", "_Z1f", "né e", std::string(300, 'x')};
  for (const std::string& name : functions) {
    text += fmt::format(R"(func @"{0}"(%x: f32[N]) -> f32[N] {{
      %{1} = generic (i < N) {{ -%x[i] }} return %{1} }})",
                        name, name == "a_b_1" ? "7" : "y.z");
  }
  const Module module = compile(Program::parse(text));
  Names symbols;
  for (const runtime::Code::Kernel& kernel : code_of(module).kernels)
    symbols.push_back(kernel.symbol);
  CHECK(symbols == Names{"a_b_0_y_z", "a_b_1_y_z", "a_b_1_0_line4", "f9_0_y_z", "f_Z1f_0_y_z",
                         "n___e_0_y_z", std::string(64, 'x') + "_0_y_z"});
  const std::string ptx =
      driver::emit(Program::parse(text), {.target = "cuda:sm_90"}, driver::Artifact::object);
  CHECK_THAT(ptx, has(".entry f9_0_y_z("));
}

TEST_CASE("the JIT and a saved module run the same bytes") {
  const Module compiled = compile(centring());
  const runtime::Code& code = code_of(compiled);
  const std::vector<runtime::HostSymbol> symbols = symbols_of(compiled);
  REQUIRE(symbols.size() == code.kernels.size());
  for (std::size_t k = 0; k < symbols.size(); ++k) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const std::span loaded(reinterpret_cast<const std::byte*>(symbols[k].address),
                           symbols[k].bytes);
    CHECK(std::ranges::equal(
        loaded, std::span(*code.image).subspan(code.kernels[k].offset, loaded.size())));
  }
}

TEST_CASE("code and its entries for the debugger go with the last function of their module") {
  const int before = count_debugger_entries();
  std::optional<Module> module = compile(centring());
  const int each = count_debugger_entries() - before;
  CHECK(each > 0);
  std::optional<Module> later = compile(centring());
  const std::uintptr_t address = symbols_of(*module)[0].address;
  std::optional<CompiledFunction> function = module->function("centre");
  module.reset();
  CHECK(is_mapped(address));
  function.reset();
  CHECK(!is_mapped(address));
  CHECK(count_debugger_entries() == before + each);
  later.reset();
  CHECK(count_debugger_entries() == before);
}

TEST_CASE("threads load and free code at once, and so does the child of a fork among them") {
  const int before = count_debugger_entries();
  std::optional<Module> module = compile(centring());
  const runtime::Code code = code_of(*module);
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 3; ++thread)
      threads.emplace_back([&] { wrong += launched(compile(centring())).empty(); });
  }
  CHECK(wrong == 0);
  {
    const auto churn = [&](const std::stop_token& stop) {
      while (!stop.stop_requested()) runtime::map_code(code);
    };
    const std::jthread threads[] = {std::jthread(churn), std::jthread(churn)};
    for (int round = 0; round < 20; ++round) {
      const pid_t child = fork();
      if (child == 0) {
        module.reset();
        _exit(runtime::map_code(code).kernels.size() == code.kernels.size() ? 0 : 1);
      }
      int status = -1;
      waitpid(child, &status, 0);
      CHECK(status == 0);
    }
  }
  module.reset();
  CHECK(count_debugger_entries() == before);
}

TEST_CASE("the map for perf has each kernel's place, and is never written through a link") {
  const std::filesystem::path path = fmt::format("/tmp/perf-{}.map", getpid());
  std::filesystem::remove(path);
  const Module compiled = compile(centring());
  const Module loaded = Module::from_bytes(compiled.to_bytes());
  compile(centring(), {.target = "interp"}).write_perf_map();
  CHECK(!std::filesystem::exists(path));

  std::string expected;
  for (const Module& module : {compiled, loaded}) {
    module.write_perf_map();
    for (const auto& [name, address, bytes] : symbols_of(module))
      expected += fmt::format("{:x} {:x} {}\n", address, bytes, name);
  }
  std::ifstream file(path);
  CHECK(std::string(std::istreambuf_iterator<char>(file), {}) == expected);
  std::filesystem::remove(path);

  const TemporaryDirectory directory;
  directory.write("other", "kept");
  std::filesystem::create_symlink(directory.path() / "other", path);
  CHECK_THROWS_WITH(compiled.write_perf_map(), has("cannot write '/tmp/perf-"));
  CHECK(directory.read("other") == "kept");
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace kiln::test::jit
