// The layouts here go from a matrix's cell to a lane, as the figures in the vendors' manuals do.
// The simulator's go the other way.
#include <fmt/core.h>

#include "sim/harness.h"
#include "sim/products.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

Holder mma_c(int m, int n) { return {m % 8 * 4 + n / 2, m / 8 * 2 + n % 2}; }

// A word has `kRun` steps, and four lanes have neighbouring words.
template <int kRun>
Holder mma_a(int m, int k) {
  return {m % 8 * 4 + k / kRun % 4, (k / kRun / 4 * 2 + m / 8) * kRun + k % kRun};
}

template <int kRun>
Holder mma_b(int k, int n) {
  return {n * 4 + k / kRun % 4, k / kRun / 4 * kRun + k % kRun};
}

// On AMD's chips a lane has `kRun` rows of a column of B or C, and A is the transpose of B.
template <int kRun>
Holder amd_b(int k, int n) {
  return {n + 16 * (k / kRun), k % kRun};
}

template <int kRun>
Holder amd_a(int m, int k) {
  return amd_b<kRun>(k, m);
}

Holder rdna3_c(int m, int n) { return {n + 16 * (m % 2), m / 2}; }

template <int kRun>
MatrixCase mma(const char* chip, DType factor, int k, const char* word, const char* call) {
  return {chip, factor, 16, 8, k, mma_a<kRun>, mma_b<kRun>, mma_c, word, call};
}

template <int kDepth>
MatrixCase mfma(const char* chip, DType factor, const char* word, const char* call) {
  return {chip, factor, 16, 16, kDepth, amd_a<kDepth / 4>, amd_b<kDepth / 4>, amd_b<4>, word, call};
}

MatrixCase rdna3(DType factor, const char* word, const char* call) {
  return {"gfx1100", factor, 16, 16, 16, amd_a<16>, amd_b<16>, rdna3_c, word, call};
}

MatrixCase rdna4(DType factor, const char* word, const char* call) {
  return {"gfx1201", factor, 16, 16, 16, amd_a<8>, amd_b<8>, amd_b<8>, word, call};
}

TEST_CASE("the simulator's matrix instructions follow the vendors' figures") {
  for (MatrixCase instruction : {
           mma<2>("sm_75", f16, 8, "<2 x half>", "mma.m16n8k8.row.col.f32.f32"),
           mma<2>("sm_80", f16, 16, "<2 x half>", "mma.m16n8k16.row.col.f32.f32"),
           mma<2>("sm_90", bf16, 16, "i32", "mma.m16n8k16.row.col.bf16"),
           mma<1>("sm_90", f32, 8, "i32", "mma.m16n8k8.row.col.tf32"),
           mma<4>("sm_80", i8, 32, "i32", "mma.m16n8k32.row.col.s8"),
           mma<4>("sm_89", f8E4M3FN, 32, "i32", "mma.m16n8k32.row.col.f32.e4m3.e4m3.f32"),
           mma<4>("sm_89", f8E5M2, 32, "i32", "mma.m16n8k32.row.col.f32.e5m2.e5m2.f32"),
           MatrixCase{"sm_75", i8, 8, 8, 16, mma_a<4>, mma_b<4>, mma_c, "i32",
                      "mma.m8n8k16.row.col.s8"},
           mfma<16>("gfx90a", f16, "<4 x half>", "mfma.f32.16x16x16f16"),
           mfma<16>("gfx90a", i8, "i32", "mfma.i32.16x16x16i8"),
           mfma<16>("gfx942", bf16, "<4 x i16>", "mfma.f32.16x16x16bf16.1k"),
           mfma<4>("gfx942", f32, "float", "mfma.f32.16x16x4f32"),
           mfma<32>("gfx942", i8, "i64", "mfma.i32.16x16x32.i8"),
           mfma<32>("gfx942", f8E4M3FNUZ, "i64", "mfma.f32.16x16x32.fp8.fp8"),
           mfma<32>("gfx942", f8E5M2FNUZ, "i64", "mfma.f32.16x16x32.bf8.bf8"),
           mfma<32>("gfx950", f8E4M3FN, "i64", "mfma.f32.16x16x32.fp8.fp8"),
           mfma<32>("gfx950", f8E5M2, "i64", "mfma.f32.16x16x32.bf8.bf8"),
           mfma<32>("gfx950", f16, "<8 x half>", "mfma.f32.16x16x32.f16"),
           mfma<32>("gfx950", bf16, "<8 x bfloat>", "mfma.f32.16x16x32.bf16"),
           mfma<64>("gfx950", i8, "<4 x i32>", "mfma.i32.16x16x64.i8"),
           rdna3(f16, "<16 x half>", "wmma.f32.16x16x16.f16"),
           rdna3(bf16, "<16 x i16>", "wmma.f32.16x16x16.bf16"),
           rdna3(i8, "<4 x i32>", "wmma.i32.16x16x16.iu8"),
           rdna4(f16, "<8 x half>", "wmma.f32.16x16x16.f16"),
           rdna4(bf16, "<8 x i16>", "wmma.f32.16x16x16.bf16"),
           rdna4(i8, "<2 x i32>", "wmma.i32.16x16x16.iu8"),
           rdna4(f8E4M3FN, "<2 x i32>", "wmma.f32.16x16x16.fp8.fp8"),
           rdna4(f8E5M2, "<2 x i32>", "wmma.f32.16x16x16.bf8.bf8"),
       }) {
    CAPTURE(instruction.chip, instruction.call);
    CHECK(instruction.count_wrong_sums() == 0);
    instruction.a = [right = instruction.a](int m, int k) { return right(m, k ^ 1); };
    CHECK(instruction.count_wrong_sums() > instruction.m * instruction.n / 2);
  }
}

TEST_CASE("the simulator wants RDNA 3's factors in both halves of a wave") {
  const auto fault_with = [](std::string_view lane) {
    const std::string body = fmt::format(R"(
        %in_half = and i32 %t, 15
        %a = insertelement <4 x i32> zeroinitializer, i32 {}, i32 0
        %d = call <8 x i32> @llvm.amdgcn.wmma.i32.16x16x16.iu8(
            i1 true, <4 x i32> %a, i1 true, <4 x i32> %a, <8 x i32> zeroinitializer, i1 false))",
                                         lane);
    return SimulatedKernel{body, "gfx1100"}.fault();
  };
  CHECK(fault_with("%in_half").empty());
  CHECK_THAT(fault_with("%t"), has("two halves of a wave differ"));
}

TEST_CASE("the simulator's ldmatrix gives four lanes a row or a column") {
  const bool is_transposed = GENERATE(false, true);
  // Element e of shared memory is e, and lane l points at its row 31 - l.
  Words in(128);
  for (std::uint32_t k = 0; k < 128; ++k) in[k] = 2 * k | (2 * k + 1) << 16;
  const std::string body = fmt::format(R"(
      %from = getelementptr <4 x i32>, GLOBAL %in, i32 %t
      %to = getelementptr <4 x i32>, SHARED @shared, i32 %t
      %row = load <4 x i32>, GLOBAL %from
      store <4 x i32> %row, SHARED %to
      BARRIER
      %mirror = sub i32 31, %t
      %at = getelementptr <4 x i32>, SHARED @shared, i32 %mirror
      %all = call {{i32, i32, i32, i32}} @llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{}.b16(SHARED %at)
      %third = extractvalue {{i32, i32, i32, i32}} %all, 2
      store i32 %third, GLOBAL %own_out)",
                                       is_transposed ? ".trans" : "");
  const Words third = SimulatedKernel{.body = body, .threads = 32, .in = in}.run();
  for (int row = 0; row < 8; ++row) {
    for (int column = 0; column < 8; ++column) {
      const Holder holder = is_transposed ? mma_c(column, row) : mma_c(row, column);
      CHECK((third[holder.lane] >> 16 * holder.item & 0xffff) == (31 - 16 - row) * 8 + column);
    }
  }
}

}  // namespace
}  // namespace kiln::test
