// NVIDIA's own library says where every number lies, so a misreading of the PTX manual that the
// compiler and the simulator share shows here.
#include <fmt/core.h>

#include <cstddef>

#include "sim/harness.h"
#include "sim/products.h"
#include "support/catch.h"

namespace {

// Stands for shared memory. Only its addresses are used.
alignas(1024) std::byte shared_memory[64 << 10];

std::size_t shared_offset(const void* pointer) {
  return static_cast<const std::byte*>(pointer) - shared_memory;
}

}  // namespace

// CuTe asks CUDA's compiler for an address in shared memory.
#define CUTE_CVTA_GENERIC_TO_SHARED_ACTIVATED 1
#define __cvta_generic_to_shared shared_offset  // NOLINT(readability-identifier-naming)
#include <cute/layout.hpp>
// These need the one above first.
#include <cute/atom/mma_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>

namespace kiln::test {
namespace {

namespace gmma = cute::SM90::GMMA;
using gmma::Major;

// ---- mma.sync ----

// CuTe's layouts go from (lane, item) to a cell, in a matrix whose first index runs fastest.
template <class Layout>
Holder holder_of(int cell) {
  const int place = cute::right_inverse(Layout())(cell);
  return {place % 32, place / 32};
}

template <class Operation>
MatrixCase case_of(const char* chip, DType factor, const char* word, const char* call) {
  using Traits = cute::MMA_Traits<Operation>;
  constexpr int kM = cute::size<0>(typename Traits::Shape_MNK());
  constexpr int kN = cute::size<1>(typename Traits::Shape_MNK());
  constexpr int kK = cute::size<2>(typename Traits::Shape_MNK());
  return {chip,
          factor,
          kM,
          kN,
          kK,
          [](int m, int k) { return holder_of<typename Traits::ALayout>(m + kM * k); },
          [](int k, int n) { return holder_of<typename Traits::BLayout>(n + kN * k); },
          [](int m, int n) { return holder_of<typename Traits::CLayout>(m + kM * n); },
          word,
          std::string("mma.") + call};
}

TEST_CASE("the simulator's mma.sync has CuTe's layouts") {
  using namespace cute;
  for (const MatrixCase& instruction : {
           case_of<SM75_8x8x16_S32S8S8S32_TN>("sm_75", i8, "i32", "m8n8k16.row.col.s8"),
           case_of<SM80_16x8x32_S32S8S8S32_TN>("sm_80", i8, "i32", "m16n8k32.row.col.s8"),
           case_of<SM80_16x8x8_F32F16F16F32_TN>("sm_75", f16, "<2 x half>",
                                                "m16n8k8.row.col.f32.f32"),
           case_of<SM80_16x8x16_F32F16F16F32_TN>("sm_80", f16, "<2 x half>",
                                                 "m16n8k16.row.col.f32.f32"),
           case_of<SM80_16x8x16_F32BF16BF16F32_TN>("sm_80", bf16, "i32", "m16n8k16.row.col.bf16"),
           case_of<SM80_16x8x8_F32TF32TF32F32_TN>("sm_80", f32, "i32", "m16n8k8.row.col.tf32"),
       }) {
    CAPTURE(instruction.call);
    CHECK(instruction.count_wrong_sums() == 0);
  }
}

// ---- wgmma and TMA ----

// A tile has two swizzled panels, whichever way it lies. A product takes the second half of A's
// lines, and all of B's.
constexpr int kLines = 128;
constexpr int kLineBytes = 256;
constexpr int kTileBytes = kLines * kLineBytes;
constexpr int kSlices = kLineBytes / 32;

struct SharedTile {
  bool is_transposed;
  std::vector<int> offsets;                // of line + kLines * step
  std::vector<std::uint64_t> descriptors;  // of each slice of the steps
};

// `kTaken` is how many lines an instruction takes. With `kStepsFirst`, the swizzle's atoms follow
// each other along the steps.
template <class T, Major kMajor, int kTaken, bool kStepsFirst = false>
SharedTile shared_tile(int start) {
  using namespace cute;
  using Order = std::conditional_t<kStepsFirst, Step<_2, _1>, Step<_1, _2>>;
  constexpr int kSteps = kLineBytes / sizeof(T);
  const auto tile = make_tensor(make_smem_ptr(reinterpret_cast<T*>(shared_memory + start)),
                                tile_to_shape(gmma::Layout_SW128_Atom<T, kMajor>(),
                                              cute::Shape<Int<kLines>, Int<kSteps>>(), Order()));
  const auto descriptors = make_tensor<gmma::smem_desc<kMajor>>(
      tiled_divide(tile, cute::Shape<Int<kTaken>, Int<kSteps / kSlices>>()));
  SharedTile result{kMajor == Major::MN, {}, {}};
  for (int cell = 0; cell < kLines * kSteps; ++cell)
    result.offsets.push_back(static_cast<int>(shared_offset(&tile(cell % kLines, cell / kLines))));
  for (int slice = 0; slice < kSlices; ++slice)
    result.descriptors.push_back(descriptors(0, kLines / kTaken - 1, slice).desc_);
  return result;
}

template <int kTaken>
std::vector<SharedTile> tiles_of_halves(int start) {
  return {shared_tile<std::uint16_t, Major::K, kTaken>(start),
          shared_tile<std::uint16_t, Major::MN, kTaken>(start),
          shared_tile<std::uint16_t, Major::MN, kTaken, true>(start)};
}

// With no `a`, it comes from registers. Each thread's words of it follow the tiles in %in.
std::string warpgroup_kernel(DType factor, std::string_view types, const SharedTile* a,
                             const SharedTile& b) {
  std::string body;
  for (int round = 0; round < 2 * kTileBytes / 2048; ++round) {
    body += fmt::format(R"(
        %from{0} = getelementptr [128 x <4 x i32>], GLOBAL %in, i32 {0}, i32 %t
        %to{0} = getelementptr [128 x <4 x i32>], SHARED @shared, i32 {0}, i32 %t
        %piece{0} = load <4 x i32>, GLOBAL %from{0}
        store <4 x i32> %piece{0}, SHARED %to{0})",
                        round);
  }
  body += "\n call void @llvm.nvvm.fence.proxy.async.shared_cta()\n BARRIER";
  std::string modes = is_float(factor) ? ", 1, 1" : "";
  if (size_of(factor) == 2 && a) modes += a->is_transposed ? ", 1" : ", 0";
  if (size_of(factor) == 2) modes += b.is_transposed ? ", 1" : ", 0";
  const Accumulators sums{kLines / 2, is_float(factor) ? f32 : i32};
  std::string before;
  for (int slice = 0; slice < kSlices; ++slice) {
    const std::string name = fmt::format("slice{}", slice);
    body += matrix_descriptor(name + ".b", b.descriptors[slice]);
    std::vector<std::string> inputs{"i64 %" + name + ".b"};
    if (a) {
      body += matrix_descriptor(name + ".a", a->descriptors[slice]);
      inputs.push_back("i64 %" + name + ".a");
    }
    for (int word = 0; !a && word < 4; ++word) {
      body += fmt::format(R"(
          %{0}.at{1} = getelementptr [128 x [4 x i32]], GLOBAL %in, i32 {2}, i32 %t, i32 {1}
          %{0}.a{1} = load i32, GLOBAL %{0}.at{1})",
                          name, word, 2 * kTileBytes / 2048 + slice);
      inputs.push_back(fmt::format("i32 %{}.a{}", name, word));
    }
    body +=
        sums.assembly(name, before,
                      fmt::format("wgmma.fence.sync.aligned;"
                                  "wgmma.mma_async.sync.aligned.m64n{}k{}.{} SUMS, {}, #0, {:d}{};"
                                  "wgmma.commit_group.sync.aligned;",
                                  kLines, 32 / size_of(factor), types,
                                  a ? "#1" : "{#1, #2, #3, #4}", slice > 0, modes),
                      inputs);
    before = name;
  }
  return body + sums.assembly("done", before, "wgmma.wait_group.sync.aligned 0;") +
         sums.store("done");
}

int count_wrong_sums(DType factor, std::string_view types, const SharedTile* a,
                     const SharedTile& b) {
  const int steps = kLineBytes / size_of(factor);
  Words in((2 * kTileBytes + kSlices * 2048) / 4);
  for (int cell = 0; cell < kLines * steps; ++cell) {
    if (a) put_number(in, a->offsets[cell], factor, factor_a(cell % kLines, cell / kLines));
    put_number(in, b.offsets[cell], factor, factor_b(cell / kLines, cell % kLines));
  }
  for (int held = 0; !a && held < kSlices * 128 * 8; ++held) {
    const int cell = gmma::ALayout_64x16()(held / 8 % 128, held % 8) + held / 1024 * 1024;
    put_number(in, 2 * kTileBytes + 2 * held, factor, factor_a(64 + cell % 64, cell / 64));
  }
  const Words sums =
      SimulatedKernel{
          warpgroup_kernel(factor, types, a, b), "sm_90a", 128, 1, 2 * kTileBytes, in, 64 * kLines}
          .run();
  int wrong = 0;
  for (int held = 0; held < 64 * kLines; ++held) {
    const int cell = gmma::CLayout_64xN<kLines>()(held / (kLines / 2), held % (kLines / 2));
    int sum = 0;
    for (int k = 0; k < steps; ++k) sum += factor_a(64 + cell % 64, k) * factor_b(k, cell / 64);
    wrong += holds_number(sums[held], is_float(factor) ? f32 : i32, sum) ? 0 : 1;
  }
  return wrong;
}

TEST_CASE("the simulator's wgmma reads CuTe's tiles through CuTe's descriptors") {
  const std::vector<SharedTile> as = tiles_of_halves<64>(0);
  const std::vector<SharedTile> bs = tiles_of_halves<kLines>(kTileBytes);
  for (std::size_t j = 0; j < bs.size(); ++j) {
    for (std::size_t i = 0; i <= as.size(); ++i) {
      CAPTURE(i, j);
      CHECK(count_wrong_sums(f16, "f32.f16.f16", i < as.size() ? &as[i] : nullptr, bs[j]) == 0);
    }
  }
  CHECK(count_wrong_sums(bf16, "f32.bf16.bf16", as.data(), bs[2]) == 0);

  // The two orders of atoms differ only in the descriptors.
  const SharedTile mixed{true, bs[1].offsets, bs[2].descriptors};
  CHECK(count_wrong_sums(f16, "f32.f16.f16", as.data(), mixed) > 4000);
}

TEST_CASE("the simulator's wgmma reads CuTe's tiles of bytes and of words") {
  const SharedTile a = shared_tile<std::uint8_t, Major::K, 64>(0);
  const SharedTile b = shared_tile<std::uint8_t, Major::K, kLines>(kTileBytes);
  CHECK(count_wrong_sums(i8, "s32.s8.s8", &a, b) == 0);
  CHECK(count_wrong_sums(f8E4M3FN, "f32.e4m3.e4m3", &a, b) == 0);
  CHECK(count_wrong_sums(f8E5M2, "f32.e5m2.e5m2", &a, b) == 0);
  const SharedTile words = shared_tile<std::uint32_t, Major::K, 64>(0);
  CHECK(count_wrong_sums(f32, "f32.tf32.tf32", &words,
                         shared_tile<std::uint32_t, Major::K, kLines>(kTileBytes)) == 0);
}

TEST_CASE("the simulator's TMA fills CuTe's tiles") {
  // Element e of a square matrix is e. A box is half of each of its rows.
  Words in(kTileBytes / 4);
  for (std::uint32_t k = 0; k < in.size(); ++k) in[k] = 2 * k | (2 * k + 1) << 16;
  const runtime::Device::Window map{0, {2, kLineBytes}, {kLines, kLines}, {64, kLines}, 2};
  for (const SharedTile& tile : {shared_tile<std::uint16_t, Major::K, 64>(0),
                                 shared_tile<std::uint16_t, Major::MN, 64, true>(0)}) {
    CAPTURE(tile.is_transposed);
    const auto offset = [&](int element) {
      return tile
          .offsets[tile.is_transposed ? element : element / kLines + element % kLines * kLines];
    };
    const std::string copies = copy_box(0, "full", 0, 0) + copy_box(offset(64), "full", 64, 0);
    Words expected(in.size());
    for (int element = 0; element < kLines * kLines; ++element)
      put_number(expected, offset(element), i16, element);
    CHECK(dump_boxes(copies, kTileBytes, in, map).run() == expected);
  }
}

}  // namespace
}  // namespace kiln::test
