// The matrix instructions. Each layout follows its vendor's manual, and says where in the matrix
// lies the `i`th element that a lane holds. The compiler's own layouts must not be used here.
#include <array>
#include <bit>
#include <unordered_map>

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

// PTX ISA, "Matrix Fragments for mma.m16n8k8", for tf32.
struct Mma16x8x8 {
  static constexpr int kLanes = 32, kN = 8, kK = 8, kHeldOfA = 4, kHeldOfB = 2, kHeldOfC = 4;
  static Cell a(int lane, int i) {
    return {(lane >> 2) + (i == 0 || i == 2 ? 0 : 8), lane % 4 + (i < 2 ? 0 : 4)};
  }
  static Cell b(int lane, int i) { return {lane % 4 + (i == 0 ? 0 : 4), lane >> 2}; }
  static Cell c(int lane, int i) { return Mma16x8x16::c(lane, i); }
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

double widen_f32(Word bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits)); }
double widen_tf32(Word bits) { return widen_f32(bits & ~Word{0x1fff}); }

// The sum is rounded once. Hardware rounds more often, in ways that its manuals leave open.
template <class Layout, double (*kWiden)(Word)>
void multiply_matrices(const Step& step, Warp& warp) {
  require_whole_warp(warp, "matrix instruction");
  if (warp.lanes != Layout::kLanes) throw Fault{"a matrix instruction that this chip lacks"};
  using Matrix = std::array<std::array<double, 16>, 16>;
  const Register* input = step.in.data();
  const auto gather = [&](Matrix& matrix, int held, auto cell_of, auto widen) {
    for (int i = 0; i < held; ++i) {
      const Word* elements = warp[*input++];
      for (int lane = 0; lane < Layout::kLanes; ++lane) {
        const Cell cell = cell_of(lane, i);
        matrix[cell.row][cell.column] = widen(elements[lane]);
      }
    }
  };
  Matrix a;
  Matrix b;
  Matrix c;
  gather(a, Layout::kHeldOfA, Layout::a, kWiden);
  gather(b, Layout::kHeldOfB, Layout::b, kWiden);
  gather(c, Layout::kHeldOfC, Layout::c, widen_f32);
  for (; input != step.in.end(); ++input) {
    if (warp[*input][0] != 0) throw Fault{"a mode of a matrix instruction that it cannot run"};
  }
  for (int m = 0; m < 16; ++m) {
    for (int k = 0; k < Layout::kK; ++k) {
      for (int n = 0; n < Layout::kN; ++n) c[m][n] += a[m][k] * b[k][n];
    }
  }
  for (int i = 0; i < Layout::kHeldOfC; ++i) {
    Word* result = warp[step.out[i]];
    for (int lane = 0; lane < Layout::kLanes; ++lane) {
      const Cell cell = Layout::c(lane, i);
      result[lane] = std::bit_cast<std::uint32_t>(static_cast<float>(c[cell.row][cell.column]));
    }
  }
}

}  // namespace

MatrixInstruction find_matrix_instruction(std::string_view name) {
  static const auto& table = *new std::unordered_map<std::string_view, MatrixInstruction>{
      {"llvm.nvvm.mma.m16n8k16.row.col.f32.f32", {multiply_matrices<Mma16x8x16, widen_f16>, 16}},
      {"llvm.nvvm.mma.m16n8k16.row.col.bf16", {multiply_matrices<Mma16x8x16, widen_bf16>, 16}},
      {"llvm.nvvm.mma.m16n8k8.row.col.tf32", {multiply_matrices<Mma16x8x8, widen_tf32>, 32}},
      {"llvm.amdgcn.mfma.f32.16x16x16f16", {multiply_matrices<Mfma16x16<16>, widen_f16>, 16}},
      {"llvm.amdgcn.mfma.f32.16x16x16bf16.1k", {multiply_matrices<Mfma16x16<16>, widen_bf16>, 16}},
      {"llvm.amdgcn.mfma.f32.16x16x4f32", {multiply_matrices<Mfma16x16<4>, widen_f32>, 32}},
  };
  const auto found = table.find(name);
  return found == table.end() ? MatrixInstruction() : found->second;
}

}  // namespace kiln::sim
