// Kernels on tiles that are written by hand: `distribute` lowers them, or says why it cannot.
#include <fmt/core.h>

#include "check/stages.h"
#include "gpu/harness.h"
#include "kiln/check.h"

namespace kiln::test {
namespace {

constexpr const char* kGrid =
    R"(operand_type = "f32", subgroups_down = 1, subgroups_across = 1, block_rows = 32)";
constexpr const char* kMatrices = R"(operand_type = "f16", matrix_instructions = true,
                                     subgroups_down = 2, subgroups_across = 2, block_rows = 32)";

// `body` may use %a, %b and %zeros, and gives %c, which is 20 by 24.
std::string kernel_of(const std::string& body, const std::string& blocks = kGrid, int stages = 1) {
  return fmt::format(R"(
    func @f(%x: f16[20, 72], %w: f16[72, 24]) -> f32[20, 24] {{
      %y = alloc f32[20, 24]
      kernel (task < 1) with ({}, stages = {}, a_width = 8, b_width = 8, b_along_lines = true,
                              chained_b_along_lines = true, result_width = 8) {{
        %a = generic (i < 20, k < 24) {{ %e = load %x[72*i + k]  yield fcast<f32>(%e) }}
        %b = generic (k < 24, j < 24) {{ %e = load %w[24*k + j]  yield fcast<f32>(%e) }}
        %zeros = fill f32[20, 24] 0
        {}
        generic (i < 20, j < 24) {{ store %y[24*i + j] = %c[i, j] }}
      }}
      return %y
    }})",
                     blocks, stages, body);
}

// Small whole numbers make every sum exact.
void check_against_tiles(const std::string& text, const std::string& chip) {
  const ir::Function tiles = parse_one(text);
  const driver::Backend backend = driver::find_backend("sim:" + chip, false);
  const auto passes = driver::pipeline(backend.options.target);
  const ir::Function threads = driver::run_passes(
      {&driver::find_pass("distribute", backend.options.target), passes.data() + passes.size()},
      tiles, backend.options);
  const std::vector<interp::Array> arguments = random_arguments(tiles, {});
  CHECK(checking::call(backend.load(threads), arguments)[0].data ==
        interp::interpret(tiles, arguments)[0].data);
}

TEST_CASE("products of tiles are right in a loop, outside one, and one after another") {
  const std::string body = GENERATE(as<std::string>(), "%c = contract fma %a, %b from %zeros",
                                    R"(
    %first = contract fma %a, %b from %zeros
    %signs = generic (i < 20, j < 24) { select(ogt(%first[i, j], 0), f32(1), f32(-1)) }
    %start = fill f32[20, 24] 2
    %c = contract fma %signs, %b from %start)",
                                    R"(
    %c = for (1 <= n < 3) carry (%sums = %zeros) {
      %later = generic (i < 20, k < 24) { %e = load %x[72*i + 24*n + k]  yield fcast<f32>(%e) }
      %once = contract fma %later, %b from %sums
      %other = generic (k < 24, j < 24) { %b[k, j] * sitofp<f32>(n) }
      %twice = contract fma %a, %other from %once
      yield %twice
    })",
                                    R"(
    %c, %last = for (n < 3) carry (%sums = %zeros, %start = i64(48)) {
      %own = generic (i < 20, k < 24) { %e = load %x[72*i + %start + k]  yield fcast<f32>(%e) }
      %next = contract fma %own, %b from %sums
      yield %next, %start - 24
    })");
  const auto [chip, blocks, stages] = GENERATE(table<std::string, std::string, int>(
      {{"sm_90", kGrid, 1}, {"sm_80", kMatrices, 3}, {"gfx942", kMatrices, 2}}));
  CAPTURE(body, chip);
  check_against_tiles(kernel_of(body, blocks, stages), chip);
}

TEST_CASE("reductions of tiles leave out the padding, and count each element once") {
  check_against_tiles(kernel_of(R"(
    %p = contract fma %a, %b from %zeros
    %rows = reduce add (i < 20; j < 24) from f32(3) { %p[i, j] + 1 }
    %lazy = reduce maximum (i < 20; k < 24) from f32(-100) { %a[i, k] - 50 }
    %all = reduce add (; i < 20) from f32(5) { %rows[i] + %lazy[i] }
    %c = generic (i < 20, j < 24) { %p[i, j] + %rows[i] + %all[] })"),
                      GENERATE(from_range(kBothVendors)));
}

TEST_CASE("a kernel on tiles that threads cannot run is refused with the reason") {
  const auto refusal = [](const std::string& text, const char* target = "sim:sm_90") {
    return check_randomly(Program::parse(text), {.target = target, .from = "distribute"}).text;
  };
  const std::string product = "%p = contract fma %a, %b from %zeros\n";
  const std::string plain = "%c = contract fma %a, %b from %zeros";
  CHECK_THAT(refusal(kernel_of(plain, "block_rows = 32")), has("needs 'subgroups_down'"));
  CHECK_THAT(refusal(kernel_of(plain, kGrid, 9)), has("no schedule allows"));
  CHECK_THAT(refusal(kernel_of(plain, kMatrices), "sim:gfx90a"),
             has("no matrix instructions for f16"));
  const std::string few_rows = "block_rows = 16, subgroups_down = 1, subgroups_across = 1";
  CHECK_THAT(refusal(kernel_of(plain, few_rows + R"(, operand_type = "f64")")),
             has("cannot take operands of f64"));
  CHECK_THAT(refusal(kernel_of(plain, few_rows + R"(, operand_type = "f32")")),
             has("must be at most 16 by 128"));
  CHECK_THAT(refusal(kernel_of(product + "%c = generic (i < 20, j < 24) { %p[19 - i, j] }")),
             has("must be at its own point"));
  CHECK_THAT(refusal(kernel_of(plain + "\ngeneric (i < 20) { store %y[i] = f32(1) }")),
             has("cannot follow a store"));
  CHECK_THAT(refusal(kernel_of(product + "%c = slice %p[0] rows 20")),
             has("'slice' cannot stand among tiles"));
  CHECK_THAT(refusal(kernel_of(product + R"(
    %rows = reduce add (i < 20; j < 24) from f32(0) { %p[i, j] }
    %c = generic (i < 20, j < 24) { %rows[i] })",
                               kMatrices)),
             has("needs one subgroup across"));
  CHECK_THAT(refusal(kernel_of(R"(
    %e = load %x[0]
    %c = if ord(%e, %e) else (%zeros) { )" +
                               product + "yield %p }")),
             has("cannot stand under an 'if'"));
}

}  // namespace
}  // namespace kiln::test
