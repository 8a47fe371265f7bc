#include "hip/chips.h"

#include <fmt/core.h>
#include <llvm-c/Target.h>
#include <llvm/IR/IntrinsicsAMDGPU.h>
#include <llvm/IR/Module.h>

#include <mutex>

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
  void barrier(Builder& b, std::optional<int> /*pending*/) const override {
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

  // With its factors swapped the instruction gives the transposed product, which then lies in the
  // threads as the factors do.
  Value* mma(Builder& b, DType type, Value* x, Value* y, Value* totals) const override {
    llvm::Type* factor = type == f16 ? llvm::FixedVectorType::get(b.getHalfTy(), 4) : x->getType();
    Value* zero = b.getInt32(0);
    return b.CreateIntrinsic(
        type == f16 ? amdgcn::amdgcn_mfma_f32_16x16x16f16 : amdgcn::amdgcn_mfma_f32_16x16x16bf16_1k,
        {b.CreateBitCast(y, factor), b.CreateBitCast(x, factor), totals, zero, zero, zero});
  }
};

}  // namespace

std::span<const gpu::Chip> chips() {
  static const Amd& vendor = *new Amd;
  constexpr gpu::Fragment kMfma{.run = 4, .row_stride = 1, .column_stride = 16};
  // Those of gfx90a take a subnormal f16 for zero. No 8-bit float is subnormal as a bf16.
  static constexpr gpu::MatrixInstruction kCdna2[] = {{bf16, kMfma}};
  static constexpr gpu::MatrixInstruction kCdna3[] = {{bf16, kMfma}, {f16, kMfma}};
  constexpr int kSharedBytes = 64 << 10;
  // clang-format off
  static const gpu::Chip all[] = {
      // name     vendor   subgroup  cores  shared bytes  matrix instructions
      {"gfx90a",  &vendor, 64,       110,   kSharedBytes, kCdna2},
      {"gfx942",  &vendor, 64,       304,   kSharedBytes, kCdna3},
      {"gfx1100", &vendor, 32,       96,    kSharedBytes, {}},
  };
  // clang-format on
  return all;
}

}  // namespace kiln::hip
