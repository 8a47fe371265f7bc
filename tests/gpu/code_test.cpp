// What the vendors' own back ends make of the kernels, and how the command sees a GPU target.
#include <fmt/core.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "cli/explain.h"
#include "driver/emit.h"
#include "gpu/harness.h"
#include "kiln/check.h"
#include "support/temporary_directory.h"

namespace kiln::test {
namespace {

const std::string kRowSums = R"(
  func @sums(%x: f32[M, N]) -> f32[M] {
    %y = reduce add (i < M; j < N) from f32(0) { %x[i, j] }
    return %y
  })";

std::string emitted(const Program& program, const std::string& target, driver::Artifact artifact) {
  return driver::emit(program, {.target = target}, artifact);
}

void require_ptxas() {
  if (!std::filesystem::exists(KILN_PTXAS)) skip("this needs ptxas");
}

void check_with_ptxas(const std::string& ptx, const std::string& chip) {
  const TemporaryDirectory folder;
  folder.write("code.ptx", ptx);
  const std::string command = fmt::format("cd '{}' && '{}' -v -arch={} code.ptx 2> log",
                                          folder.path().string(), KILN_PTXAS, chip);
  // NOLINTNEXTLINE(bugprone-command-processor): the shell keeps the log
  const int status = std::system(command.c_str());
  const std::string log = folder.read("log");
  INFO(log);
  CHECK(status == 0);
  CHECK_THAT(log, !has("Performance Loss"));
  // With fewer, the warpgroups that ask for more would wait for ever.
  CHECK(count_of(log, "Used 168 registers") >= count_of(ptx, "setmaxnreg.inc"));
  CHECK(count_of(log, " 0 bytes stack frame, 0 bytes spill stores") == count_of(ptx, ".entry"));
}

void check_workload(const std::string& name, const std::string& chip, bool assembles) {
  CAPTURE(name, chip);
  const std::set<std::string> on_matrices = {"matmul_bf16", "attention_f16", "attention_causal",
                                             "attention_decode", "matmul_i8"};
  const std::set<std::string> narrow = {"nll_loss", "conv3x3"};
  // Those of gfx90a would flush a subnormal f16. Without them, a run is four such numbers.
  const bool lacks_matrices =
      (chip == "gfx90a" && (name == "attention_f16" || name == "attention_decode")) ||
      (chip == "sm_75" && (name == "matmul_bf16" || name == "attention_causal"));
  const bool is_nvidia = chip.starts_with("sm_");
  const std::string code =
      emitted(Program::load(std::filesystem::path(KILN_WORKLOADS) / (name + ".mlir")),
              (is_nvidia ? "cuda:" : "hip:") + chip, driver::Artifact::assembly);
  const auto count = [&](const char* part) { return count_of(code, part); };
  CHECK((count("mma.sync") + count("wgmma.mma") + count("v_mfma") + count("v_wmma") > 0) ==
        (on_matrices.contains(name) && !lacks_matrices));
  const int wide_loads = count("ld.global.nc.v4.b32") + count("ld.global.nc.v2.b64") +
                         count("cp.async.cg") + count("cp.async.bulk") +
                         count("global_load_dwordx4") + count("global_load_b128");
  CHECK((wide_loads > 0 || narrow.contains(name) || lacks_matrices));
  if (is_nvidia && assembles) check_with_ptxas(code, chip);
  if (is_nvidia) return;
  const int kernels = count(".vgpr_spill_count:");
  CHECK(kernels > 0);
  for (const char* none :
       {".vgpr_spill_count: 0\n", ".sgpr_spill_count: 0\n", ".private_segment_fixed_size: 0\n"})
    CHECK(count(none) == kernels);
}

void check_each_kind(const std::string& chip, const std::vector<std::string>& others,
                     bool assembles) {
  for (const char* name : {"rmsnorm_fp8", "transpose", "conv3x3", "attention_causal"})
    check_workload(name, chip, assembles);
  for (const std::string& other : others) check_workload("matmul_bf16", other, assembles);
}

TEST_CASE("workloads of each kind compile with wide loads, and for AMD with no spills") {
  check_each_kind("sm_90", {"sm_75", "sm_80"}, false);
  check_each_kind("gfx942", {"gfx90a", "gfx950", "gfx1100", "gfx1201"}, false);
}

TEST_CASE("ptxas assembles them with no spills", "[.ptxas]") {
  require_ptxas();
  check_each_kind("sm_90", {"sm_75", "sm_80", "sm_120"}, true);
  for (const char* name : {"matmul_bf16", "attention_causal"}) check_workload(name, "sm_90a", true);
}

TEST_CASE("all of that holds for every workload and every chip", "[.every-chip]") {
  require_ptxas();
  for (const auto& file : std::filesystem::directory_iterator(KILN_WORKLOADS)) {
    for (const char* chip : {"sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100",
                             "sm_120", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"})
      check_workload(file.path().stem(), chip, true);
  }
}

TEST_CASE("an AMD kernel links into a code object of version 5") {
  const std::string target = GENERATE("hip:gfx90a", "hip:gfx942", "hip:gfx1100");
  const auto link = [&] {
    return emitted(Program::parse(kRowSums), target, driver::Artifact::object);
  };
#ifdef KILN_HAS_LLD
  const auto before = std::signal(SIGUSR1, SIG_IGN);
  const auto signal_stack = [] {
    stack_t stack{};
    sigaltstack(nullptr, &stack);
    return stack.ss_sp;
  };
  const void* const own_stack = signal_stack();
  const std::string image = link();
  CHECK(std::signal(SIGUSR1, before) == SIG_IGN);  // the linker leaves the host's signals alone
  CHECK(signal_stack() == own_stack);
  REQUIRE(image.starts_with("\177ELF"));
  CHECK(image[8] == 3);   // EI_ABIVERSION, which counts from version 2
  CHECK(image[16] == 3);  // ET_DYN
  CHECK_THAT(image, has("sums_") && has("_y.kd") && !has("hidden_"));
#else
  CHECK_THROWS_WITH(link(), has("without LLD's libraries"));
#endif
}

TEST_CASE("an f32 that all threads share narrows to f16, and a product is rounded first") {
  const Program program = Program::parse(R"(
    func @f(%x: f32[N], %s: f32) -> f16[N] {
      %y = generic (i < N) { fcast<f16>(%x[i] * %s) + sitofp<f16>(N) }
      return %y
    })");
  const std::string code =
      emitted(program, GENERATE("hip:gfx942", "hip:gfx1100"), driver::Artifact::assembly);
  CHECK_THAT(code, has("v_cvt_f16_f32") && !has("mixlo"));
}

TEST_CASE("offsets past 32 bits stay wide") {
  const auto copy = [](const char* rows) {
    return llvm_of(fmt::format(R"(
      func @f(%x: i8[{0}, 65536]) -> i8[{0}, 65536] {{
        %y = generic (i < {0}, j < 65536) {{ %x[i, j] }}
        return %y
      }})",
                               rows),
                   "sm_90");
  };
  CHECK_THAT(copy("65537"), has("shl nsw i64"));
  CHECK_THAT(copy("1024"), has("shl i32") && !has("shl nsw i64"));
}

TEST_CASE("a chip that kiln does not know is refused, with those that it does") {
  const auto refusal = [](const char* target) {
    return emitted(Program::parse(kRowSums), target, driver::Artifact::llvm_ir);
  };
  CHECK_THROWS_WITH(refusal("cuda:gfx942"), has("no chip 'gfx942'; it has: sm_50, sm_75"));
  CHECK_THROWS_WITH(refusal("hip:"), has("gfx90a, gfx942, gfx950"));
  CHECK_THROWS_WITH(refusal("sim"), has("sm_120, gfx900"));
  CHECK_THROWS_WITH(refusal("cuda:sm_35"), has("no chip 'sm_35'"));
}

TEST_CASE("any other NVIDIA chip takes the PTX of the nearest older one") {
  const auto [asked, taken] = GENERATE(table<std::string, std::string>(
      {{"sm_70", "sm_50"}, {"sm_87", "sm_86"}, {"sm_99", "sm_90"}, {"sm_130", "sm_120"}}));
  CHECK_THAT(emitted(Program::parse(kRowSums), "cuda:" + asked, driver::Artifact::assembly),
             has(".target " + taken + "\n"));
}

TEST_CASE("a module may hold machine code after its PTX", "[.ptxas]") {
  require_ptxas();
  const auto saved = [](const char* ptxas) {
    const std::vector<std::byte> bytes =
        compile_to_bytes(Program::parse(kRowSums), {.target = "cuda:sm_90", .ptxas = ptxas});
    return std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  CHECK(count_of(saved(KILN_PTXAS), std::string("\n\0\177ELF", 6)) == 1);
  CHECK(count_of(saved(""), "\177ELF") == 0);
  CHECK_THROWS_WITH(saved("no-such-ptxas"), has("no program 'no-such-ptxas'"));
  CHECK_THROWS_WITH(saved("false"), has("failed for sm_90"));
}

TEST_CASE("explain says when one thread has to run a whole reduction") {
  const auto explained = [](bool strict_fp) {
    const passes::Options options = driver::find_backend("cuda:sm_90", strict_fp).options;
    return cli::format_text(cli::explain_function(parse_one(kRowSums), options));
  };
  CHECK_THAT(explained(true), has("fold (serial)") && has("one thread to a result"));
  CHECK_THAT(explained(false), has("threads to a row") && !has("serial"));
}

TEST_CASE("a GPU's kernels print and parse, and the interpreter runs them") {
  const std::string text = R"(
    func @f(%a: f16[20, 24], %b: f16[24, 40]) -> f32[20] {
      %p = reduce fma (m < 20, n < 40; k < 24) from f32(0) {
        fcast<f32>(%a[m, k]) * fcast<f32>(%b[k, n])
      }
      %y = reduce maximum (m < 20; n < 40) from f32(0) { %p[m, n] }
      return %y
    })";
  const Program program = Program::parse(text);
  const std::string target = GENERATE("sim:sm_90", "sim:gfx942", "sim:gfx1100");
  const std::string code = emitted(program, target, driver::Artifact::kiln_ir);
  CHECK_THAT(code, has("mma<") && has("exchange<"));
  const ir::Function lowered = parse_one(code);
  check_round_trip(lowered);
  const std::vector<interp::Array> arguments = random_arguments(lowered, {});
  CHECK(interp::interpret(lowered, arguments)[0].data ==
        interp::interpret(parse_one(text), arguments)[0].data);

  const CheckReport report = check_randomly(program, {.target = target});
  INFO(report.text);
  CHECK(report.passed);
  CHECK_THAT(report.text, has("not run alone\nplan-memory") && has("not run alone\ncodegen"));
}

TEST_CASE("shared memory is used again only after a barrier") {
  const auto planned = [](const char* between) {
    return ir::print(passes::plan_memory(parse_one(fmt::format(R"(
      func @f() -> i32[1] {{
        %y = alloc i32[1]
        kernel (t < 1, thread < 64) {{
          %first = alloc i8[64]
          %second = alloc i32[64]
          store %first[thread] = i8(1)
          {}
          store %second[thread] = i32(2)
        }}
        return %y
      }})",
                                                               between)),
                                         {}));
  };
  CHECK_THAT(planned(""), has("i32[64] slot 1"));
  CHECK_THAT(planned("barrier"), has("i32[64] slot 0"));
}

TEST_CASE("the interpreter refuses threads that could not run together") {
  const auto run = [](const char* threads, const char* body) {
    const std::string text = fmt::format(R"(
      func @f() -> i32[64] {{
        %y = alloc i32[64]
        kernel (t < 1{}) {{ {} }}
        return %y
      }})",
                                         threads, body);
    return interp::interpret(parse_one(text), {});
  };
  CHECK_THROWS_WITH(run("", "barrier"), has("needs threads"));
  CHECK_THROWS_WITH(run(", thread < 5000", "barrier"), has("1 to 1024 threads"));
  CHECK_THROWS_WITH(run(", thread < 64", "for (j < thread) { barrier }"), has("alike in all"));
  CHECK_THROWS_WITH(run(", thread < 48", "store %y[thread] = exchange<16>(i32(1))"),
                    has("past the last thread"));
}

}  // namespace
}  // namespace kiln::test
