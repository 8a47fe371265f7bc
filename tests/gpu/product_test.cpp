// Contractions on a GPU. The inputs are small whole numbers, so every sum is exact.
#include <fmt/core.h>

#include "driver/emit.h"
#include "gpu/harness.h"

namespace kiln::test {
namespace {

// With a dynamic batch, the blocks are the largest.
std::string batched_product(const std::string& type, const std::string& a, const std::string& b) {
  const auto shape = [](const std::string& subscripts) {
    std::string sizes = subscripts;
    std::ranges::transform(sizes, sizes.begin(), [](char c) { return std::toupper(c); });
    return sizes;
  };
  return fmt::format(R"(
    func @f(%a: {0}[B, {1}], %b: {0}[B, {2}], %bias: f32[N]) -> f32[B, M, N] {{
      %p = reduce fma (h < B, m < M, n < N; k < K) from %bias[n] {{
        fcast<f32>(%a[h, {3}]) * fcast<f32>(%b[h, {4}])
      }}
      %y = generic (h < B, m < M, n < N) {{ maximum(%p[h, m, n], -20) }}
      return %y
    }})",
                     type, shape(a), shape(b), a, b);
}

TEST_CASE("a product is right in blocks of every kind, however its operands lie") {
  const auto [chip, type, a, b] =
      GENERATE(table<std::string, std::string, std::string, std::string>(
          {{"sm_90", "f16", "m, k", "k, n"},
           {"sm_80", "bf16", "k, m", "n, k"},
           {"sm_90", "f32", "k, m", "n, k"},
           {"gfx942", "bf16", "m, k", "k, n"},
           {"gfx942", "f16", "k, m", "n, k"},
           {"gfx90a", "f16", "m, k", "n, k"},
           {"sm_75", "f16", "m, k", "k, n"},
           {"sm_90a", "f16", "k, m", "k, n"},
           {"gfx950", "bf16", "m, k", "n, k"},
           {"gfx1100", "f16", "m, k", "k, n"},
           {"gfx1201", "bf16", "k, m", "n, k"}}));
  CAPTURE(chip, type, a, b);
  const Simulated product(batched_product(type, a, b), chip);
  const Launched large = product.run({{"B", 1}, {"M", 136}, {"N", 72}, {"K", 8}});
  // Those of gfx90a would flush a subnormal f16.
  const bool has_matrices = type != "f32" && chip != "gfx90a";
  CHECK_THAT(
      large.descriptions,
      has(chip == "sm_90a" ? "warpgroups in blocks of 128 by 256"
          : has_matrices   ? "contraction + generic; matrix instructions in blocks of 128 by 128"
                           : "multiply-adds"));
  CHECK(large.kernels == 1);
  product.run({{"B", 1}, {"M", 24}, {"N", 136}, {"K", 8}});
  product.run({{"B", 2}, {"M", 24}, {"N", 8}, {"K", 168}});  // more blocks than stages
  product.run({{"B", 1}, {"M", 8}, {"N", 24}, {"K", 200}});
  product.run({{"B", 2}, {"M", 5}, {"N", 67}, {"K", 35}});
  product.run({{"B", 1}, {"M", 8}, {"N", 8}, {"K", 0}});
}

TEST_CASE("plain 16-bit operands are copied asynchronously, and read without bank conflicts") {
  const std::string text = batched_product("bf16", "m, k", GENERATE("k, n", "n, k"));
  const Launched launched =
      Simulated(text, "sm_80").run({{"B", 1}, {"M", 72}, {"N", 16}, {"K", 32}});
  CHECK(launched.traffic.shared_accesses > 0);
  CHECK(launched.traffic.bank_conflicts == 0);
  CHECK_THAT(llvm_of(text, "sm_80"), has("cp.async.cg") && has("ldmatrix") && has("mma.m16n8k16"));
}

TEST_CASE("a sum of negative zeros stays negative where the depth ends inside a block") {
  const Simulated product(batched_product("f32", "m, k", "k, n"),
                          GENERATE(from_range(kBothVendors)));
  const std::int64_t depth = GENERATE(3, 4, 520);
  const auto filled = [](const std::vector<std::int64_t>& shape, float value) {
    std::size_t count = 1;
    for (const std::int64_t size : shape) count *= size;
    return make_array(f32, shape, std::vector(count, value));
  };
  product.run_on({filled({1, 20, depth}, 0), filled({1, depth, 16}, -1), filled({16}, -0.0F)});
}

TEST_CASE("f32 and strict products use no matrix instructions") {
  CHECK_THAT(llvm_of(batched_product("f32", "m, k", "k, n"), "sm_90"), !has("nvvm.mma"));
  const Simulated strict(batched_product("f16", "m, k", "k, n"), "sm_90", {.strict_fp = true});
  CHECK_THAT(strict.run({{"B", 1}, {"M", 3}, {"N", 20}, {"K", 9}}).descriptions, !has("matrix"));
}

std::string plain_product(const std::string& type, bool is_transposed) {
  return fmt::format(R"(
    func @f(%a: {0}[M, 160], %b: {0}[{1}]) -> {3}[M, 80] {{
      %y = reduce add (m < M, n < 80; k < 160) from {3}(0) {{
        {4}<{3}>(%a[m, k]) * {4}<{3}>(%b[{2}])
      }}
      return %y
    }})",
                     type, is_transposed ? "80, 160" : "160, 80", is_transposed ? "n, k" : "k, n",
                     type == "i8" ? "i32" : "f32", type == "i8" ? "sext" : "fcast");
}

TEST_CASE("int8, and on request fp8 and tf32, have instructions of their own") {
  const auto [chip, type, instruction] =
      GENERATE(table<std::string, std::string, std::string>({{"sm_75", "i8", "m8n8k16.row.col.s8"},
                                                             {"sm_80", "i8", "m16n8k32.row.col.s8"},
                                                             {"sm_90a", "i8", "s8"},
                                                             {"gfx90a", "i8", "16x16x16i8"},
                                                             {"gfx942", "i8", "16x16x32.i8"},
                                                             {"gfx950", "i8", "16x16x64.i8"},
                                                             {"gfx1101", "i8", "iu8"},
                                                             {"gfx1201", "i8", "iu8"},
                                                             {"sm_89", "f8E4M3FN", "e4m3.e4m3"},
                                                             {"sm_120", "f8E5M2", "e5m2.e5m2"},
                                                             {"gfx942", "f8E4M3FNUZ", "fp8.fp8"},
                                                             {"gfx950", "f8E5M2", "bf8.bf8"},
                                                             {"gfx1201", "f8E4M3FN", "fp8.fp8"},
                                                             {"sm_86", "f32", "tf32"},
                                                             {"sm_90a", "f32", "tf32"}}));
  const std::string text = plain_product(type, GENERATE(false, true));
  CAPTURE(chip, text);
  const CompileOptions asked{.target = "sim:" + chip, .tf32 = true, .fast_fp8 = true};
  Simulated(text, chip, asked).run({{"M", 40}});
  CHECK_THAT(driver::emit(Program::parse(text), asked, driver::Artifact::llvm_ir),
             has(instruction));
  if (type != "i8") CHECK_THAT(llvm_of(text, chip), !has(instruction));
}

TEST_CASE("blocks of rows go together, though the last are fewer") {
  const Simulated product(plain_product("f16", false), "sm_80", {},
                          {"up_to_256.block_rows = 16", "up_to_256.block_columns = 32",
                           "up_to_256.row_blocks_together = 4"});
  product.run({{"M", 70}});
}

TEST_CASE("with few rows the depth is cut into parts") {
  const Simulated decode(R"(
    func @f(%x: f16[M, 600], %w: i8[40, 600], %scale: f32[40]) -> f16[M, 40] {
      %p = reduce fma (m < M, n < 40; k < 600) from f32(1) {
        fcast<f32>(%x[m, k]) * sitofp<f32>(%w[n, k])
      }
      %y = generic (m < M, n < 40) { fcast<f16>(%p[m, n] * %scale[n]) }
      return %y
    })",
                         GENERATE(from_range(kBothVendors)));
  const Launched launched = decode.run({{"M", 3}});
  CHECK_THAT(launched.descriptions,
             has("matrix instructions") && has("; in parts\nreduce add, generic"));
  CHECK_THAT(decode.run({{"M", 17}}).descriptions, has("64 by 64") && has("in parts"));
}

TEST_CASE("a computed operand is zero past the end of the depth") {
  const std::string type = GENERATE("f32", "f64", "i32", "i64");
  const Simulated product(fmt::format(R"(
    func @f(%a: {0}[20, 24], %b: {0}[24, 20]) -> {0}[20, 20] {{
      %y = reduce add (m < 20, n < 20; k < 21) from {0}(0) {{ (%a[m, k] + 1) * %b[k, n] }}
      return %y
    }})",
                                      type),
                          "sm_90");
  CHECK_THAT(product.run().descriptions, has("contraction; multiply-adds"));
}

TEST_CASE("a padded convolution fills its blocks from all its positions") {
  const Simulated convolution(R"(
    func @f(%x: f16[2, 7, 7, 8], %w: f16[3, 3, 8, 16]) -> f32[2, 7, 7, 16] {
      %y = reduce fma (n < 2, i < 7, j < 7, f < 16; r < 3, s < 3, c < 8) from f32(0) {
        fcast<f32>(%x[n, i + r - 1, j + s - 1, c]) * fcast<f32>(%w[r, s, c, f])
      }
      return %y
    })",
                              GENERATE(from_range(kBothVendors)));
  CHECK_THAT(convolution.run().descriptions, has("matrix instructions in blocks of 64 by 16"));
}

TEST_CASE("a matrix-vector product streams its matrix once, even from packed nibbles") {
  const Simulated product(R"(
    func @f(%x: f32[512], %w: i8[300, 256]) -> f32[300] {
      %y = reduce fma (n < 300; k < 512) from f32(0) {
        %shift = itrunc<i8>(index(4 * (k % 2)))
        %x[k] * uitofp<f32>(and(lshr(%w[n, k / 2], %shift), 15))
      }
      return %y
    })",
                          "sm_90");
  CHECK_THAT(product.run().descriptions, has("reduce add; 32 threads to a row, in runs of 16"));
}

}  // namespace
}  // namespace kiln::test
