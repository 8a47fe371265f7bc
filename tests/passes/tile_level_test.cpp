// The tile level: what `tile` writes for every target, what it means, and what is refused.
#include <fmt/format.h>

#include "driver/pipeline.h"
#include "driver/targets.h"
#include "interp/oracle.h"
#include "ir/print.h"
#include "passes/harness.h"

namespace kiln::test {
namespace {

using ir::Opcode;

const std::vector<std::string> kTiledTargets{"cpu:x86-64-v3", "cpu:znver4", "cpu:neoverse-n1",
                                             "cuda:sm_90", "hip:gfx942"};

ir::Function tiled_for(const std::string& target, const ir::Function& function) {
  const passes::Options options{driver::find_toolchain(target)->target};
  const driver::Pass* first = driver::pipeline(options.target).data();
  return driver::run_passes({first, &driver::find_pass("tile", options.target) + 1}, function,
                            options);
}

// Returns the tiles, which must mean what `text` does.
ir::Function check_tiles(const std::string& target, std::string_view text,
                         const std::vector<Sizes>& cases) {
  const ir::Function source = parse_one(text);
  ir::Function tiles = tiled_for(target, source);
  check_round_trip(tiles);
  REQUIRE(ir::level_of(tiles) == ir::Level::tile);
  for (const Sizes& sizes : cases) {
    INFO(target << '\n' << ir::print(tiles));
    const auto arguments = random_arguments(source, sizes);
    const interp::Oracle oracle(source, arguments, false);
    REQUIRE(oracle.judge(interp::interpret(tiles, arguments)).wrong == 0);
    REQUIRE(oracle.inconclusive() == 0);
  }
  return tiles;
}

// A kernel with `body`, which sees %a: f32[2, 3] and %b: f32[3, 2] as tiles.
ir::Function tile_kernel(std::string_view body) {
  return parse_one(fmt::format(R"(
    func @f(%x: f32[6]) -> f32[4] {{
      %y = alloc f32[4]
      kernel (task < 1) with (block_q = 8, block_k = 2) {{
        %a = generic (i < 2, k < 3) {{ load %x[3*i + k] }}
        %b = generic (k < 3, j < 2) {{ load %x[2*k + j] }}
        %ones = fill f32[2, 2] 1
        {}
        generic (i < 2, j < 2) {{ store %y[2*i + j] = %c[i, j] }}
      }}
      return %y
    }})",
                               body));
}

}  // namespace

TEST_CASE("every target gets a contraction as one loop around one contract") {
  const std::string target = GENERATE(from_range(kTiledTargets));
  const ir::Function tiles = check_tiles(target, R"(
    func @f(%a: f16[37, 70], %b: f16[70, 45], %bias: f32[45]) -> f32[37, 45] {
      %c = reduce add (m < 37, n < 45; k < 70) from %bias[n] {
        fcast<f32>(%a[m, k]) * fcast<f32>(%b[k, n])
      }
      %y = generic (m < 37, n < 45) { maximum(%c[m, n], 0) }
      return %y
    })",
                                         {{}});
  CHECK(count_ops(tiles, Opcode::contract) == 1);
  CHECK(count_ops(tiles, Opcode::group) == 0);
}

TEST_CASE("a contraction with no results compiles, though its epilogue needs no sum") {
  check_machine_code(R"(
    func @f(%a: f32[0, 8], %b: f32[8, 16]) -> f32[0, 16] {
      %c = reduce add (m < 0, n < 16; k < 8) from f32(0) { %a[m, k] * %b[k, n] }
      %y = generic (m < 0, n < 16) { maximum(%c[m, n], 0) }
      return %y
    })",
                     {{}});
}

TEST_CASE("every target gets attention as two contracts, and merges its parts in a group") {
  const std::string target = GENERATE(from_range(kTiledTargets));
  const ir::Function tiles = check_tiles(target, R"(
    func @f(%q: f32[3, 4], %k: f32[K, 4], %v: f32[K, 5]) -> f32[3, 5] {
      %y = attention (i < 3, n < 5; j < K) from f32(7) {
        %dot = lanes (d < 4) add from f32(0) { %q[i, d] * %k[j, d] }
        yield select(slt(j, index(K - 90*i)), %dot * 0.25, f32(-inf)), %v[j, n]
      }
      return %y
    })",
                                         {{{"K", 0}}, {{"K", 5}}, {{"K", 600}}});
  CHECK(count_ops(tiles, Opcode::attention) == 0);
  CHECK(count_ops(tiles, Opcode::contract) == 2);
  CHECK(count_ops(tiles, Opcode::group) == 1);
}

TEST_CASE("a group of plain nests only gets its buffers, and keeps its schedule") {
  const ir::Function tiles = check_tiles("cpu:x86-64-v3", R"(
    func @f(%x: f32[N], %at: i64[2]) -> f32[N] alias %x {
      %y = scatter %x (k < 2) at [%at[k]] else skip { f32(9) }
      return %y
    })",
                                         {{{"N", 5}}});
  CHECK_THAT(ir::print(tiles), has("into %x {") && !has("alloc"));
  CHECK(tiles.schedules.size() == 1);
}

TEST_CASE("the interpreter runs the ops on tiles") {
  const auto [body, expected] = GENERATE(table<std::string, std::vector<int>>({
      {"%c = contract fma %a, %b from %ones", {23, 29, 50, 65}},
      {"%c = contract add %a, transposed %a from %ones", {15, 33, 33, 78}},
      {"%c = slice %b[1] rows 2", {3, 4, 5, 6}},
      {"%row = slice %b[2] rows 1\n %c = insert %ones[1] = %row", {1, 1, 5, 6}},
      {"%c = for (n < 2) carry (%so_far = %ones) { contract fma %a, %b from %so_far }",
       {45, 57, 99, 129}},
      {"%c = if eq(task, 1) else (%ones) { slice %b[0] rows 2 }", {1, 1, 1, 1}},
  }));
  const ir::Function function = tile_kernel(body);
  check_round_trip(function);
  const interp::Array x = make_array<int>(f32, {6}, {1, 2, 3, 4, 5, 6});
  const auto results = interp::interpret(function, {&x, 1});
  CHECK(values_of<int>(results[0]) == expected);
  CHECK(interp::Oracle(function, {&x, 1}, false).judge(results).wrong == 0);
}

TEST_CASE("the verifier and the interpreter refuse wrong tiles") {
  const auto [body, message] = GENERATE(table<std::string, std::string>({
      {"%c = contract fma %a, %a from %ones", "its operands must be"},
      {"%c = contract mul %a, %b from %ones", "by add or fma"},
      {"%c = contract fma %x, %b from %ones", "must be a tile"},
      {"%c = insert %ones[0] = %a", "its rows must be f32[2, 2]"},
      {"%c = generic (i < 2, j < 2) { %x[i] }", "must be a tile"},
      {"%c = generic (i < 2, j < 2) { load %a[i] }", "a buffer, not a tile"},
      {"%c = generic (i < 2, j < 2) { store %y[0] = f32(0)\n yield f32(1) }", "cannot store"},
      {"%c = slice %b[2] rows 2", "reaches element 6"},
      {"%c = generic (i < 2, j < 2) { %a[i + 1, j] }", "'read' reaches"},
  }));
  const interp::Array x = make_array<int>(f32, {6}, {1, 2, 3, 4, 5, 6});
  CHECK_THROWS_WITH(interp::interpret(tile_kernel(body), {&x, 1}), has(message));
}

TEST_CASE("a CPU refuses tiles that it has no lowering for") {
  const auto lower = [](std::string_view body) {
    return driver::run_passes({&driver::find_pass("lower"), 1}, tile_kernel(body), options_for());
  };
  CHECK_THROWS_WITH(lower("%t = slice %b[0] rows 2\n %c = contract fma %a, %b from %t"),
                    has("a CPU cannot run these tiles"));
}

}  // namespace kiln::test
