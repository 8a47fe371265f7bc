// The matrix instructions. Each layout follows its vendor's manual, and says where in the matrix
// lies the `i`th element that a lane holds. The compiler's own layouts must not be used here.
#include <algorithm>
#include <array>
#include <bit>
#include <type_traits>

#include "sim/actions.h"
#include "sim/arithmetic.h"
#include "sim/workgroup.h"

namespace kiln::sim {
namespace {

struct Cell {
  int row;
  int column;
};

// PTX ISA, "Matrix Fragments for mma.m16n8k16 with floating point type". A group is four lanes.
struct Mma16x8x16 {
  static constexpr int kLanes = 32, kN = 8, kK = 16, kHeldOfA = 8, kHeldOfB = 4, kHeldOfC = 4;
  static Cell a(int lane, int i) {
    const bool is_upper = i < 2 || (4 <= i && i < 6);
    return {(lane >> 2) + (is_upper ? 0 : 8), lane % 4 * 2 + (i & 1) + (i < 4 ? 0 : 8)};
  }
  static Cell b(int lane, int i) { return {lane % 4 * 2 + (i & 1) + (i < 2 ? 0 : 8), lane >> 2}; }
  static Cell c(int lane, int i) { return {(lane >> 2) + (i < 2 ? 0 : 8), lane % 4 * 2 + (i & 1)}; }
};

// PTX ISA, "Matrix Fragments for mma.m16n8k8", for f16 and then for tf32.
struct Mma16x8x8OfHalves : Mma16x8x16 {
  static constexpr int kK = 8, kHeldOfA = 4, kHeldOfB = 2;
};

struct Mma16x8x8 : Mma16x8x8OfHalves {
  static Cell a(int lane, int i) {
    return {(lane >> 2) + (i == 0 || i == 2 ? 0 : 8), lane % 4 + (i < 2 ? 0 : 4)};
  }
  static Cell b(int lane, int i) { return {lane % 4 + (i == 0 ? 0 : 4), lane >> 2}; }
};

// PTX ISA, "Matrix Fragments for mma.m16n8k32", for 8-bit types.
struct Mma16x8x32 : Mma16x8x16 {
  static constexpr int kK = 32, kHeldOfA = 16, kHeldOfB = 8;
  static Cell a(int lane, int i) {
    const bool is_upper = i < 4 || (8 <= i && i < 12);
    return {(lane >> 2) + (is_upper ? 0 : 8), lane % 4 * 4 + (i & 3) + (i < 8 ? 0 : 16)};
  }
  static Cell b(int lane, int i) { return {lane % 4 * 4 + (i & 3) + (i < 4 ? 0 : 16), lane >> 2}; }
};

// PTX ISA, "Matrix Fragments for mma.m8n8k16".
struct Mma8x8x16 : Mma16x8x32 {
  static constexpr int kK = 16, kHeldOfA = 4, kHeldOfB = 4, kHeldOfC = 2;
};

// RDNA 3 ISA, "Wave Matrix Multiply Accumulate". Both halves of a wave hold all of A and B.
struct Rdna3Wmma {
  static constexpr int kLanes = 32, kN = 16, kK = 16, kHeldOfA = 16, kHeldOfB = 16, kHeldOfC = 8;
  static Cell a(int lane, int i) { return {lane % 16, i}; }
  static Cell b(int lane, int i) { return {i, lane % 16}; }
  static Cell c(int lane, int i) { return {2 * i + lane / 16, lane % 16}; }
};

// GPUOpen, "Using the Matrix Cores of AMD RDNA 4 architecture GPUs".
struct Rdna4Wmma : Rdna3Wmma {
  static constexpr int kHeldOfA = 8, kHeldOfB = 8;
  static Cell a(int lane, int i) { return {lane % 16, lane / 16 * 8 + i}; }
  static Cell b(int lane, int i) { return {lane / 16 * 8 + i, lane % 16}; }
  static Cell c(int lane, int i) { return b(lane, i); }
};

// CDNA 3 ISA, "Matrix Arithmetic Instructions". With L = K / 4, A[m][k] is item k % L of lane
// m + 16 * (k / L), and B likewise. D[m][n] is item m % 4 of lane n + 16 * (m / 4).
template <int kDepth>
struct Mfma16x16 {
  static constexpr int kLanes = 64, kN = 16, kK = kDepth, kHeldOfA = kK / 4, kHeldOfB = kK / 4,
                       kHeldOfC = 4;
  static Cell a(int lane, int i) { return {lane % 16, lane / 16 * kHeldOfA + i}; }
  static Cell b(int lane, int i) { return {lane / 16 * kHeldOfB + i, lane % 16}; }
  static Cell c(int lane, int i) { return {lane / 16 * 4 + i, lane % 16}; }
};

double widen_i32(Word bits) { return static_cast<std::int32_t>(bits); }

// The sum is rounded once. Hardware rounds more often, in ways that its manuals leave open.
template <class Layout, double (*kWiden)(Word)>
void multiply_matrices(const Step& step, Warp& warp) {
  require_whole_warp(warp, "matrix instruction");
  if (warp.lanes != Layout::kLanes) throw Fault{"a matrix instruction that this chip lacks"};
  const bool is_integer = kWiden == widen_i8;
  constexpr int kSize = std::max(16, Layout::kK);
  using Matrix = std::array<std::array<double, kSize>, kSize>;
  const Register* input = step.in.data();
  const auto expect_mode = [&](Word mode) {
    if (warp[*input++][0] != mode) throw Fault{"a mode of a matrix instruction that it cannot run"};
  };
  const auto gather = [&](Matrix& matrix, int held, auto cell_of, auto widen) {
    for (int i = 0; i < held; ++i) {
      const Word* elements = warp[*input++];
      for (int lane = 0; lane < Layout::kLanes; ++lane) {
        const Cell cell = cell_of(lane, i);
        if (held == 16 && Layout::kK == 16 && elements[lane] != elements[lane % 16])
          throw Fault{"a matrix whose copies in the two halves of a wave differ"};
        matrix[cell.row][cell.column] = widen(elements[lane]);
      }
    }
  };
  const bool says_signs = is_integer && std::is_base_of_v<Rdna3Wmma, Layout>;
  Matrix a;
  Matrix b;
  Matrix c;
  if (says_signs) expect_mode(1);
  gather(a, Layout::kHeldOfA, Layout::a, kWiden);
  if (says_signs) expect_mode(1);
  gather(b, Layout::kHeldOfB, Layout::b, kWiden);
  gather(c, Layout::kHeldOfC, Layout::c, is_integer ? widen_i32 : widen_f32);
  while (input != step.in.end()) expect_mode(0);
  for (int m = 0; m < Layout::kHeldOfC * Layout::kLanes / Layout::kN; ++m) {
    for (int k = 0; k < Layout::kK; ++k) {
      for (int n = 0; n < Layout::kN; ++n) c[m][n] += a[m][k] * b[k][n];
    }
  }
  for (int i = 0; i < Layout::kHeldOfC; ++i) {
    Word* result = warp[step.out[i]];
    for (int lane = 0; lane < Layout::kLanes; ++lane) {
      const Cell cell = Layout::c(lane, i);
      result[lane] = accumulator_bits(c[cell.row][cell.column], is_integer);
    }
  }
}

template <class Layout, double (*kWiden)(Word)>
constexpr MatrixInstruction kRow{multiply_matrices<Layout, kWiden>,
                                 kWiden == widen_f32 || kWiden == widen_tf32   ? 32
                                 : kWiden == widen_f16 || kWiden == widen_bf16 ? 16
                                                                               : 8};

}  // namespace

std::uint32_t accumulator_bits(double sum, bool is_integer) {
  return is_integer ? static_cast<std::uint32_t>(static_cast<std::int64_t>(sum))
                    : std::bit_cast<std::uint32_t>(static_cast<float>(sum));
}

MatrixInstruction find_matrix_instruction(std::string_view name, std::string_view chip) {
  struct Entry {
    std::string_view name;
    std::string_view chips;  // how their names start; the first entry that fits counts
    MatrixInstruction instruction;
  };
  static constexpr Entry kEntries[] = {
      {"llvm.nvvm.mma.m16n8k16.row.col.f32.f32", "", kRow<Mma16x8x16, widen_f16>},
      {"llvm.nvvm.mma.m16n8k16.row.col.bf16", "", kRow<Mma16x8x16, widen_bf16>},
      {"llvm.nvvm.mma.m16n8k8.row.col.f32.f32", "", kRow<Mma16x8x8OfHalves, widen_f16>},
      {"llvm.nvvm.mma.m16n8k8.row.col.tf32", "", kRow<Mma16x8x8, widen_tf32>},
      {"llvm.nvvm.mma.m8n8k16.row.col.s8", "", kRow<Mma8x8x16, widen_i8>},
      {"llvm.nvvm.mma.m16n8k32.row.col.s8", "", kRow<Mma16x8x32, widen_i8>},
      {"llvm.nvvm.mma.m16n8k32.row.col.f32.e4m3.e4m3.f32", "", kRow<Mma16x8x32, widen_e4m3>},
      {"llvm.nvvm.mma.m16n8k32.row.col.f32.e5m2.e5m2.f32", "", kRow<Mma16x8x32, widen_e5m2>},
      {"llvm.amdgcn.mfma.f32.16x16x16f16", "", kRow<Mfma16x16<16>, widen_f16>},
      {"llvm.amdgcn.mfma.f32.16x16x16bf16.1k", "", kRow<Mfma16x16<16>, widen_bf16>},
      {"llvm.amdgcn.mfma.f32.16x16x32.f16", "", kRow<Mfma16x16<32>, widen_f16>},
      {"llvm.amdgcn.mfma.f32.16x16x32.bf16", "", kRow<Mfma16x16<32>, widen_bf16>},
      {"llvm.amdgcn.mfma.f32.16x16x4f32", "", kRow<Mfma16x16<4>, widen_f32>},
      {"llvm.amdgcn.mfma.i32.16x16x16i8", "", kRow<Mfma16x16<16>, widen_i8>},
      {"llvm.amdgcn.mfma.i32.16x16x32.i8", "", kRow<Mfma16x16<32>, widen_i8>},
      {"llvm.amdgcn.mfma.i32.16x16x64.i8", "", kRow<Mfma16x16<64>, widen_i8>},
      {"llvm.amdgcn.mfma.f32.16x16x32.fp8.fp8", "gfx942", kRow<Mfma16x16<32>, widen_e4m3_fnuz>},
      {"llvm.amdgcn.mfma.f32.16x16x32.bf8.bf8", "gfx942", kRow<Mfma16x16<32>, widen_e5m2_fnuz>},
      {"llvm.amdgcn.mfma.f32.16x16x32.fp8.fp8", "", kRow<Mfma16x16<32>, widen_e4m3>},
      {"llvm.amdgcn.mfma.f32.16x16x32.bf8.bf8", "", kRow<Mfma16x16<32>, widen_e5m2>},
      {"llvm.amdgcn.wmma.f32.16x16x16.f16", "gfx11", kRow<Rdna3Wmma, widen_f16>},
      {"llvm.amdgcn.wmma.f32.16x16x16.bf16", "gfx11", kRow<Rdna3Wmma, widen_bf16>},
      {"llvm.amdgcn.wmma.i32.16x16x16.iu8", "gfx11", kRow<Rdna3Wmma, widen_i8>},
      {"llvm.amdgcn.wmma.f32.16x16x16.f16", "gfx12", kRow<Rdna4Wmma, widen_f16>},
      {"llvm.amdgcn.wmma.f32.16x16x16.bf16", "gfx12", kRow<Rdna4Wmma, widen_bf16>},
      {"llvm.amdgcn.wmma.i32.16x16x16.iu8", "gfx12", kRow<Rdna4Wmma, widen_i8>},
      {"llvm.amdgcn.wmma.f32.16x16x16.fp8.fp8", "gfx12", kRow<Rdna4Wmma, widen_e4m3>},
      {"llvm.amdgcn.wmma.f32.16x16x16.bf8.bf8", "gfx12", kRow<Rdna4Wmma, widen_e5m2>},
  };
  for (const Entry& entry : kEntries) {
    if (entry.name == name && chip.starts_with(entry.chips)) return entry.instruction;
  }
  return {};
}

}  // namespace kiln::sim
