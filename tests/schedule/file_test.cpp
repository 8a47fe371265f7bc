// Schedules as text: what is written, what is obeyed, and what is refused.
#include <fmt/format.h>

#include "driver/emit.h"
#include "driver/pipeline.h"
#include "ir/print.h"
#include "kiln/kiln.h"
#include "support/programs.h"
#include "support/temporary_directory.h"

namespace kiln::test {
namespace {

constexpr std::string_view kProduct = R"(
  func @f(%a: f32[M, 96], %b: f32[96, N]) -> f32[M, N] {
    %c = reduce add (m < M, n < N; k < 96) from f32(0) { %a[m, k] * %b[k, n] }
    return %c
  })";

constexpr std::string_view kRowSums = R"(
  func @f(%x: f32[M, N]) -> f32[M] {
    %s = reduce maximum (i < M; j < N) from f32(0) { %x[i, j] }
    return %s
  })";

const CompileOptions kAvx2{.target = "cpu:x86-64-v3"};

std::string last_fingerprint(std::string_view program) {
  const std::string text = schedule_of(Program::parse(program), kAvx2).text();
  return text.substr(text.rfind("group \"") + 7, 12);
}

CompileOptions choosing(std::string_view program, std::string_view choices) {
  CompileOptions options = kAvx2;
  options.schedule = Schedule::parse(
      fmt::format("schedule @f {{ group \"{}\" {{\n{}\n}} }}", last_fingerprint(program), choices),
      "s.txt");
  return options;
}

std::string kernels(std::string_view program, const CompileOptions& options) {
  return driver::emit(Program::parse(program), options, driver::Artifact::kiln_ir);
}

TEST_CASE("the schedule that kiln writes gives the same kernels") {
  const std::string_view text = GENERATE(kProduct, kRowSums);
  CompileOptions options{.target = GENERATE("cpu:x86-64-v3", "cuda:sm_90")};
  const std::string before = kernels(text, options);
  options.schedule = schedule_of(Program::parse(text), options);
  CHECK_THAT(options.schedule.text(), has("schedule @f {\n  // from line 3\n  // nest 0 over ("));
  CHECK(kernels(text, options) == before);
}

TEST_CASE("after choose-schedule, no choice is left to make") {
  const driver::Backend backend =
      driver::find_backend(GENERATE("cpu:x86-64-v3", "cuda:sm_90"), false);
  const auto passes = driver::pipeline(backend.options.target);
  const driver::Pass& choose = driver::find_pass("choose-schedule", backend.options.target);
  const ir::Function scheduled = driver::run_passes(
      {passes.data(), &choose + 1}, parse_one(GENERATE(kProduct, kRowSums)), backend.options);
  CHECK_THAT(ir::print(scheduled), has("group schedule("));
  check_round_trip(scheduled);

  passes::Options options = backend.options;
  int open_choices = 0;
  options.steering.propose = [&](const auto&...) {
    ++open_choices;
    return std::nullopt;
  };
  const ir::Function reread = parse_one(ir::print(scheduled));
  CHECK(ir::print(driver::run_passes({&choose, 1}, reread, options)) == ir::print(scheduled));
  CHECK(open_choices == 0);
}

TEST_CASE("tile obeys the schedule that stands on a group") {
  const ir::Function function = parse_one(R"(
    func @f(%x: f32[100]) -> f32[100] {
      %y = group schedule(tile = [20], vector = [-1]) {
        %z = generic (i < 100) axes [0] { %x[i] + 1 }
        yield %z
      }
      return %y
    })");
  CHECK_THAT(ir::print(cpu::lower(cpu::tile(function, {}), {})),
             has("generic (scalar); tile [20]"));
}

TEST_CASE("a partial schedule is completed around what it says") {
  const std::string text = kernels(
      kProduct, choosing(kProduct, "streamed_up_to = 0, block_rows = 5\nblock_columns = 8"));
  CHECK_THAT(text, has("5x8 blocks of packed panels; tile [50, "));
  CHECK_THAT(text, !has("streams"));
  CHECK_THAT(kernels(kRowSums, choosing(kRowSums, "tile = [min(max(N / 7, 1), 9)]")), has("N / 7"));
}

TEST_CASE("a long formula is written as auto, which leaves that number to kiln") {
  CHECK_THAT(schedule_of(Program::parse(kRowSums), kAvx2).text(), has("tile = [auto"));
  CHECK(kernels(kProduct, choosing(kProduct, "tile_rows = auto")) == kernels(kProduct, kAvx2));
}

TEST_CASE("an illegal schedule is refused with its place and the reason") {
  const auto [choices, reason] = GENERATE(table<std::string, std::string>({
      {"tile_rows = 7",
       "s.txt:2:1: tile_rows = 7 is not legal: it must be a multiple of 6 from 6 to"},
      {"tile_columns = N", "for all sizes, as a tile holds whole panels"},
      {"block_columns = 24", "it must be 8, 16, 32 or 64"},
      {"block_rows = M", "it must be a constant"},
      {"block_rows = [1, 2]", "it must be a number"},
      {"pack_a = 1", "it must be false or true"},
      {"instruction = \"dot_i8\"", "it must be \"fma\""},
      {"instruction = fma", "the function has no size 'fma'; a word goes in quotes"},
      {"tiles = 3", "has no choice 'tiles'; it has: swap, "},
      {"swap = true swap = true", "s.txt:2:13: 'swap' is already chosen"},
      {"block_k = 9223372036854775807 * 2", "s.txt:"},
      {"block_k = ", "expected an index or a size"},
  }));
  CHECK_THROWS_WITH(kernels(kProduct, choosing(kProduct, choices)), has(reason));
}

TEST_CASE("an epilogue cannot run along flattened rows that lie apart in the result") {
  constexpr std::string_view kImage = R"(
    func @f(%a: f32[5, 7, 8], %b: f32[8, 32]) -> f32[7, 5, 32] {
      %c = reduce add (w < 7, h < 5, n < 32; k < 8) from f32(0) { %a[h, w, k] * %b[k, n] }
      return %c
    })";
  CHECK_NOTHROW(kernels(kImage, choosing(kImage, "flatten = 1, transpose_results = true")));
  CHECK_THROWS_WITH(kernels(kImage, choosing(kImage, "flatten = 2, transpose_results = true")),
                    has("it must be false"));
}

TEST_CASE("a stale schedule is refused") {
  const CompileOptions options = choosing(kProduct, "");
  std::string edited(kProduct);
  edited.replace(edited.find("f32(0)"), 6, "f32(1)");
  CHECK_THROWS_WITH(kernels(edited, options), has("s.txt:1:15: this schedule is stale"));
  CHECK_THROWS_WITH(check_randomly(Program::parse(edited), {.schedule = options.schedule}),
                    has("is stale"));

  CHECK_THROWS_WITH(kernels(kProduct, {.target = "cuda:sm_90", .schedule = options.schedule}),
                    has("is stale"));

  edited.replace(edited.find("@f"), 2, "@g");
  CHECK_THROWS_WITH(kernels(edited, options), has("is for 'f', but the program has only: g"));
  CHECK_THROWS_WITH(
      compile_to_bytes(Program::parse(kProduct),
                       {.target = "cpu:x86-64-v3,cpu:x86-64-v4", .schedule = options.schedule}),
      has("a schedule is for one target"));
}

TEST_CASE("names, comments and layout do not make a schedule stale") {
  std::string edited = "// new\n" + std::string(kProduct);
  for (std::size_t at = 0; (at = edited.find("%a", at)) != std::string::npos;)
    edited.replace(at, 2, "%left");
  CHECK(last_fingerprint(edited) == last_fingerprint(kProduct));
}

TEST_CASE("a schedule is saved, loaded as an editor leaves it, and part of the cache's key") {
  const TemporaryDirectory directory;
  CompileOptions options = choosing(kProduct, "block_rows = 3 // fewer\r\n");
  Schedule::parse("\xEF\xBB\xBF" + options.schedule.text()).save(directory.path() / "s.txt");
  options.cache = directory.path() / "cache";
  options.schedule = {};
  const Program program = Program::parse(kProduct);
  const std::vector<std::byte> plain = compile_to_bytes(program, options);
  options.schedule = Schedule::load(directory.path() / "s.txt");
  CHECK(compile_to_bytes(program, options) != plain);
}

TEST_CASE("loops that end at an unrolled index keep their own lengths") {
  const ir::Function source = parse_one(R"(
    func @f(%x: f32[64, 4]) -> f32[64, 4] {
      %y = reduce add (i < 64, c < 4; r < c + 1) from f32(0) { %x[i, c] * %x[i, c] }
      return %y
    })");
  const auto arguments = random_arguments(source, {});
  const ir::Function lowered =
      driver::run_passes(driver::pipeline(), source, {{.vector_bytes = 64}});
  CHECK(interp::interpret(lowered, arguments) == interp::interpret(source, arguments));
}

}  // namespace
}  // namespace kiln::test
