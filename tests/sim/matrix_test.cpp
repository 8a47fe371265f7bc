// The layouts here go from a matrix's cell to a lane, as the figures in the vendors' manuals do.
// The simulator's go the other way.
#include <fmt/core.h>

#include <bit>
#include <cstring>

#include "sim/harness.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

struct Holder {
  int lane;
  int item;
};
using Figure = Holder (*)(int row, int column);

Holder mma_c(int m, int n) { return {m % 8 * 4 + n / 2, m / 8 * 2 + n % 2}; }
Holder mma_a(int m, int k) { return {m % 8 * 4 + k % 8 / 2, k / 8 * 4 + m / 8 * 2 + k % 2}; }
Holder mma_b(int k, int n) { return {n * 4 + k % 8 / 2, k / 8 * 2 + k % 2}; }
Holder mfma_a(int m, int k) { return {m + 16 * (k / 4), k % 4}; }
Holder mfma_b(int k, int n) { return mfma_a(n, k); }

struct MatrixCase {
  const char* chip;
  DType factor;
  int n;
  int k;
  Figure a, b, c;
  const char* word;  // the type of each argument that holds factors
  const char* call;
};

const MatrixCase kMatrixCases[] = {
    {"sm_80", f16, 8, 16, mma_a, mma_b, mma_c, "<2 x half>", "mma.m16n8k16.row.col.f32.f32"},
    {"sm_90", bf16, 8, 16, mma_a, mma_b, mma_c, "i32", "mma.m16n8k16.row.col.bf16"},
    {"sm_90", f32, 8, 8, [](int m, int k) { return Holder{m % 8 * 4 + k % 4, k / 4 * 2 + m / 8}; },
     [](int k, int n) { return Holder{n * 4 + k % 4, k / 4}; }, mma_c, "i32",
     "mma.m16n8k8.row.col.tf32"},
    {"gfx90a", f16, 16, 16, mfma_a, mfma_b, mfma_b, "<4 x half>", "mfma.f32.16x16x16f16"},
    {"gfx942", bf16, 16, 16, mfma_a, mfma_b, mfma_b, "<4 x i16>", "mfma.f32.16x16x16bf16.1k"},
    {"gfx942", f32, 16, 4, [](int m, int k) { return Holder{m + 16 * k, 0}; },
     [](int k, int n) { return Holder{n + 16 * k, 0}; }, mfma_b, "float", "mfma.f32.16x16x4f32"},
};

// Each lane has 16 bytes of A, of B and of C, and passes its words of A in the order given.
std::string product_kernel(const MatrixCase& instruction, std::string_view a_order) {
  std::string body = R"(
      %own = getelementptr [48 x i8], GLOBAL %in, i32 %t
      %result = getelementptr <4 x float>, GLOBAL %out, i32 %t)";
  std::string arguments;
  const auto pass = [&](std::string_view type, int offset) {
    body += fmt::format(
        "\n %at{0} = getelementptr i8, GLOBAL %own, i32 {0}"
        "\n %v{0} = load {1}, GLOBAL %at{0}",
        offset, type);
    arguments += fmt::format("{}{} %v{}", arguments.empty() ? "" : ", ", type, offset);
  };
  if (instruction.n == 16) {
    pass(instruction.word, 0);
    pass(instruction.word, 16);
    pass("<4 x float>", 32);
    return body + fmt::format(
                      "\n %d = call <4 x float> @llvm.amdgcn.{}({}, i32 0, i32 0, i32 0)"
                      "\n store <4 x float> %d, GLOBAL %result",
                      instruction.call, arguments);
  }
  for (const char word : a_order) pass(instruction.word, 4 * (word - '0'));
  for (const int offset : {16, 20}) pass(instruction.word, offset);
  for (const int offset : {32, 36, 40, 44}) pass("float", offset);
  body += fmt::format("\n %d = call {{float, float, float, float}} @llvm.nvvm.{}({})",
                      instruction.call, arguments);
  for (int i = 0; i < 4; ++i) {
    body += fmt::format(
        "\n %d{0} = extractvalue {{float, float, float, float}} %d, {0}"
        "\n %to{0} = getelementptr float, GLOBAL %result, i32 {0}"
        "\n store float %d{0}, GLOBAL %to{0}",
        i);
  }
  return body;
}

int count_wrong_sums(const MatrixCase& instruction, std::string_view a_order) {
  const int lanes = instruction.n * 4;
  const auto a = [](int m, int k) { return (m * 7 + k * k * 3 + m * k) % 23 + 1; };
  const auto b = [](int k, int n) { return (k * 5 + n * n + k * n) % 19 + 1; };
  Words in(std::size_t{12} * lanes);
  const auto put = [&](Holder holder, int offset, DType type, int value) {
    std::uint32_t bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
    if (type != f32) bits = type == bf16 ? bits >> 16 : (bits >> 13) - (112 << 10);
    offset += 48 * holder.lane + size_of(type) * holder.item;
    std::memcpy(reinterpret_cast<char*>(in.data()) + offset, &bits, size_of(type));
  };
  for (int m = 0; m < 16; ++m) {
    for (int n = 0; n < instruction.n; ++n) {
      put(instruction.c(m, n), 32, f32, 100 * m + n);
      for (int k = 0; k < instruction.k; ++k) {
        put(instruction.a(m, k), 0, instruction.factor, a(m, k));
        put(instruction.b(k, n), 16, instruction.factor, b(k, n));
      }
    }
  }
  const Words sums =
      SimulatedKernel{
          product_kernel(instruction, a_order), instruction.chip, lanes, 1, 0, in, 4 * lanes}
          .run();
  int wrong = 0;
  for (int m = 0; m < 16; ++m) {
    for (int n = 0; n < instruction.n; ++n) {
      int sum = 100 * m + n;
      for (int k = 0; k < instruction.k; ++k) sum += a(m, k) * b(k, n);
      const Holder holder = instruction.c(m, n);
      const auto found = std::bit_cast<float>(sums[4 * holder.lane + holder.item]);
      wrong += found == static_cast<float>(sum) ? 0 : 1;
    }
  }
  return wrong;
}

TEST_CASE("the simulator's matrix instructions follow the vendors' figures") {
  for (const MatrixCase& instruction : kMatrixCases) {
    CAPTURE(instruction.call);
    CHECK(count_wrong_sums(instruction, "0123") == 0);
    if (instruction.n == 8) CHECK(count_wrong_sums(instruction, "0213") > 100);
  }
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
