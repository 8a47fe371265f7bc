#include "hip/chips.h"

#include <fmt/core.h>
#include <llvm-c/Target.h>
#include <llvm/IR/IntrinsicsAMDGPU.h>
#include <llvm/IR/Module.h>

#include <mutex>
#include <vector>

#include "gpu/vendor.h"
#include "hip/link.h"

namespace kiln::hip {
namespace {

namespace amdgcn = llvm::Intrinsic;
using llvm::Value;

class Amd : public gpu::Vendor {
 public:
  const char* triple() const override {
    static std::once_flag once;
    std::call_once(once, [] {
      LLVMInitializeAMDGPUTargetInfo();
      LLVMInitializeAMDGPUTarget();
      LLVMInitializeAMDGPUTargetMC();
      LLVMInitializeAMDGPUAsmPrinter();
    });
    return "amdgcn-amd-amdhsa";
  }

  // It finds that the kernels need none of the hidden arguments.
  const char* last_passes() const override { return ",amdgpu-attributor"; }

  bool loads_text() const override { return false; }
  std::string link(std::string code) const override { return link_code_object(code); }

  void mark_kernel(llvm::Function& kernel, int threads,
                   std::int64_t /*shared_bytes*/) const override {
    kernel.setCallingConv(llvm::CallingConv::AMDGPU_KERNEL);
    kernel.addFnAttr("amdgpu-flat-work-group-size", fmt::format("{0},{0}", threads));
    kernel.addFnAttr("uniform-work-group-size", "true");
    // LLVM's default, version 6, needs ROCm 6.3.
    constexpr const char* kVersion = "amdhsa_code_object_version";
    llvm::Module& module = *kernel.getParent();
    if (!module.getModuleFlag(kVersion)) module.addModuleFlag(llvm::Module::Error, kVersion, 500);
  }

  Value* thread(Builder& b) const override {
    return b.CreateIntrinsic(amdgcn::amdgcn_workitem_id_x, {});
  }

  Value* workgroup(Builder& b) const override {
    return b.CreateIntrinsic(amdgcn::amdgcn_workgroup_id_x, {});
  }

  // The barrier alone would not wait for stores.
  void barrier(Builder& b, const Barrier& /*barrier*/) const override {
    const llvm::SyncScope::ID scope = b.getContext().getOrInsertSyncScopeID("workgroup");
    b.CreateFence(llvm::AtomicOrdering::Release, scope);
    b.CreateIntrinsic(amdgcn::amdgcn_s_barrier, {});
    b.CreateFence(llvm::AtomicOrdering::Acquire, scope);
  }

  Value* exchange(Builder& b, Value* word, int mask, int subgroup) const override {
    Value* other = b.CreateAnd(b.CreateXor(thread(b), mask), subgroup - 1);
    return b.CreateIntrinsic(amdgcn::amdgcn_ds_bpermute, {b.CreateShl(other, 2), word});
  }

  // A plain `fptrunc` of a product is rounded only once, and LLVM 22 aborts on a fence around a
  // value that all threads share.
  Value* narrow(Builder& b, Value* x, llvm::Type* type) const override {
    llvm::LLVMContext& context = b.getContext();
    Value* mode =
        llvm::MetadataAsValue::get(context, llvm::MDString::get(context, "round.tonearest"));
    return b.CreateIntrinsic(llvm::Intrinsic::fptrunc_round, {type, x->getType()}, {x, mode});
  }

  // With its operands swapped the instruction gives the transposed product, which then lies in the
  // threads as the operands do.
  Value* mma(Builder& b, const gpu::MatrixInstruction& instruction, Value* x, Value* y,
             Value* totals) const override {
    const llvm::Intrinsic::ID id = instruction.intrinsic;
    const bool is_wmma = llvm::Intrinsic::isOverloaded(id);
    const unsigned lanes = llvm::cast<llvm::FixedVectorType>(x->getType())->getNumElements();
    llvm::Type* factor =
        !is_wmma                   ? llvm::Intrinsic::getType(b.getContext(), id)->getParamType(0)
        : instruction.type == f16  ? llvm::FixedVectorType::get(b.getHalfTy(), lanes)
        : instruction.type == bf16 ? x->getType()
                                   : llvm::FixedVectorType::get(b.getInt32Ty(), lanes / 4);
    std::vector<Value*> operands{b.CreateBitCast(y, factor), b.CreateBitCast(x, factor), totals};
    if (!is_wmma) operands.resize(6, b.getInt32(0));
    // Both are signed, and the sum wraps.
    if (is_wmma && instruction.type == i8)
      operands = {b.getTrue(), operands[0], b.getTrue(), operands[1], totals, b.getFalse()};
    return b.CreateIntrinsic(totals->getType(), id, operands);
  }

  Value* widen_fp8(Builder& b, Value* x, DType type) const override {
    const bool is_e5m2 = type == f8E5M2 || type == f8E5M2FNUZ;
    return b.CreateIntrinsic(is_e5m2 ? amdgcn::amdgcn_cvt_f32_bf8 : amdgcn::amdgcn_cvt_f32_fp8,
                             {b.CreateZExt(x, b.getInt32Ty()), b.getInt32(0)});
  }

  Value* dot_i8(Builder& b, Value* sum, Value* x, Value* y) const override {
    return b.CreateIntrinsic(amdgcn::amdgcn_sdot4, {x, y, sum, /*saturates=*/b.getFalse()});
  }

  Value* flushed_exp2(Builder& b, Value* x) const override {
    return b.CreateUnaryIntrinsic(amdgcn::amdgcn_exp2, x);
  }
};

}  // namespace

std::span<const gpu::Chip> chips() {
  static const Amd& vendor = *new Amd;
  using Row = gpu::MatrixInstruction;
  // Thread t has row t % 16. The threads of a row are four on CDNA, and one or two on RDNA.
  constexpr auto kOfFour = [](int run) { return gpu::Fragment{run, 4, 1, 16}; };
  constexpr gpu::Fragment kMfma = kOfFour(4);
  constexpr gpu::Fragment kRow{16, 1, 1, 16};
  constexpr gpu::Fragment kTurns{1, 2, 1, 16};
  constexpr gpu::Fragment kHalves{8, 2, 1, 16};
  // clang-format off
  // Those of gfx90a take a subnormal f16 for zero. No 8-bit float is subnormal as a bf16.
  static constexpr Row kCdna2[] = {
      {i8,         16, kMfma,       kMfma,   amdgcn::amdgcn_mfma_i32_16x16x16i8},
      {bf16,       16, kMfma,       kMfma,   amdgcn::amdgcn_mfma_f32_16x16x16bf16_1k},
  };
  static constexpr Row kCdna3[] = {
      {f8E4M3FNUZ, 32, kOfFour(8),  kMfma,   amdgcn::amdgcn_mfma_f32_16x16x32_fp8_fp8},
      {f8E5M2FNUZ, 32, kOfFour(8),  kMfma,   amdgcn::amdgcn_mfma_f32_16x16x32_bf8_bf8},
      {i8,         32, kOfFour(8),  kMfma,   amdgcn::amdgcn_mfma_i32_16x16x32_i8},
      {bf16,       16, kMfma,       kMfma,   amdgcn::amdgcn_mfma_f32_16x16x16bf16_1k},
      {f16,        16, kMfma,       kMfma,   amdgcn::amdgcn_mfma_f32_16x16x16f16},
  };
  // Steps may go in any order that both operands share. So two runs of 4 stand for the instruction's
  // one run of 8, and results can be operands as they lie.
  static constexpr Row kCdna4[] = {
      {f8E4M3FN,   32, kOfFour(8),  kMfma,   amdgcn::amdgcn_mfma_f32_16x16x32_fp8_fp8},
      {f8E5M2,     32, kOfFour(8),  kMfma,   amdgcn::amdgcn_mfma_f32_16x16x32_bf8_bf8},
      {i8,         64, kOfFour(16), kMfma,   amdgcn::amdgcn_mfma_i32_16x16x64_i8},
      {bf16,       32, kMfma,       kMfma,   amdgcn::amdgcn_mfma_f32_16x16x32_bf16},
      {f16,        32, kMfma,       kMfma,   amdgcn::amdgcn_mfma_f32_16x16x32_f16},
  };
  static constexpr Row kRdna3[] = {
      {i8,         16, kRow,        kTurns,  amdgcn::amdgcn_wmma_i32_16x16x16_iu8},
      {bf16,       16, kRow,        kTurns,  amdgcn::amdgcn_wmma_f32_16x16x16_bf16},
      {f16,        16, kRow,        kTurns,  amdgcn::amdgcn_wmma_f32_16x16x16_f16},
  };
  static constexpr Row kRdna4[] = {
      {f8E4M3FN,   16, kHalves,     kHalves, amdgcn::amdgcn_wmma_f32_16x16x16_fp8_fp8},
      {f8E5M2,     16, kHalves,     kHalves, amdgcn::amdgcn_wmma_f32_16x16x16_bf8_bf8},
      {i8,         16, kHalves,     kHalves, amdgcn::amdgcn_wmma_i32_16x16x16_iu8},
      {bf16,       16, kHalves,     kHalves, amdgcn::amdgcn_wmma_f32_16x16x16_bf16},
      {f16,        16, kHalves,     kHalves, amdgcn::amdgcn_wmma_f32_16x16x16_f16},
  };
  // clang-format on
  static constexpr DType kFnuz[] = {f8E4M3FNUZ, f8E5M2FNUZ};
  static constexpr DType kOcp[] = {f8E4M3FN, f8E5M2};
  static const auto& all = *new auto([] {
    std::vector<gpu::Chip> chips;
    const auto add = [&](std::initializer_list<std::string_view> names, int subgroup, int cores,
                         int shared_kib, gpu::MatrixInstructions rows = {},
                         std::span<const DType> fp8 = {}) {
      for (const std::string_view name : names)
        chips.push_back({name,
                         &vendor,
                         "",
                         subgroup,
                         cores,
                         shared_kib << 10,
                         shared_kib << 10,
                         rows,
                         {},
                         fp8});
    };
    add({"gfx900", "gfx902", "gfx906", "gfx908", "gfx909", "gfx90c"}, 64, 64, 64);
    add({"gfx90a"}, 64, 110, 64, kCdna2);
    add({"gfx942"}, 64, 304, 64, kCdna3, kFnuz);
    add({"gfx950"}, 64, 256, 160, kCdna4, kOcp);
    add({"gfx1010", "gfx1011", "gfx1012", "gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034",
         "gfx1035", "gfx1036"},
        32, 72, 64);
    add({"gfx1100"}, 32, 96, 64, kRdna3);
    add({"gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"}, 32, 60, 64,
        kRdna3);
    add({"gfx1200", "gfx1201"}, 32, 64, 64, kRdna4, kOcp);
    return chips;
  }());
  return all;
}

}  // namespace kiln::hip
