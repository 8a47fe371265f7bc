#include "cuda/chips.h"

#include <llvm-c/Target.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include <mutex>

#include "gpu/vendor.h"

namespace kiln::cuda {
namespace {

namespace nvvm = llvm::Intrinsic;
using llvm::Value;

class Nvidia : public gpu::Vendor {
 public:
  const char* triple() const override {
    static std::once_flag once;
    std::call_once(once, [] {
      LLVMInitializeNVPTXTargetInfo();
      LLVMInitializeNVPTXTarget();
      LLVMInitializeNVPTXTargetMC();
      LLVMInitializeNVPTXAsmPrinter();
    });
    return "nvptx64-nvidia-cuda";
  }

  // Drivers since CUDA 12.0 take this version.
  const char* features() const override { return "+ptx80"; }

  bool loads_text() const override { return true; }

  void mark_kernel(llvm::Function& kernel, int threads, std::int64_t shared_bytes) const override {
    kernel.setCallingConv(llvm::CallingConv::PTX_Kernel);
    kernel.addFnAttr("nvvm.reqntid", std::to_string(threads));
    // ptxas cannot see that memory. It would spill a few registers to fit workgroups that never
    // come.
    constexpr std::int64_t kMuchSharedMemory = 16 << 10;
    if (shared_bytes >= kMuchSharedMemory) kernel.addFnAttr("nvvm.minctasm", "1");
  }

  Value* thread(Builder& b) const override {
    return b.CreateIntrinsic(nvvm::nvvm_read_ptx_sreg_tid_x, {});
  }

  Value* workgroup(Builder& b) const override {
    return b.CreateIntrinsic(nvvm::nvvm_read_ptx_sreg_ctaid_x, {});
  }

  void barrier(Builder& b, std::optional<int> pending) const override {
    if (pending) {
      b.CreateIntrinsic(nvvm::nvvm_cp_async_commit_group, {});
      b.CreateIntrinsic(nvvm::nvvm_cp_async_wait_group, {b.getInt32(*pending)});
    }
    b.CreateIntrinsic(nvvm::nvvm_barrier_cta_sync_aligned_all, {b.getInt32(0)});
  }

  Value* exchange(Builder& b, Value* word, int mask, int subgroup) const override {
    return b.CreateIntrinsic(nvvm::nvvm_shfl_sync_bfly_i32,
                             {b.getInt32(~0U), word, b.getInt32(mask), b.getInt32(subgroup - 1)});
  }

  // The instruction gives 8 columns. Words 0 and 2 of `y` hold the first 8, and 1 and 3 the rest.
  Value* mma(Builder& b, DType type, Value* x, Value* y, Value* totals) const override {
    const auto word = [&](Value* fragment, int number) {
      Value* words = b.CreateBitCast(fragment, llvm::FixedVectorType::get(b.getInt32Ty(), 4));
      Value* bits = b.CreateExtractElement(words, number);
      return type == f16 ? b.CreateBitCast(bits, llvm::FixedVectorType::get(b.getHalfTy(), 2))
                         : bits;
    };
    for (int half = 0; half < 2; ++half) {
      std::vector<Value*> operands{word(x, 0), word(x, 1),    word(x, 2),
                                   word(x, 3), word(y, half), word(y, half + 2)};
      for (int k = 0; k < 4; ++k) operands.push_back(b.CreateExtractElement(totals, 4 * half + k));
      Value* sums = b.CreateIntrinsic(type == f16 ? nvvm::nvvm_mma_m16n8k16_row_col_f32_f32
                                                  : nvvm::nvvm_mma_m16n8k16_row_col_bf16,
                                      operands);
      for (int k = 0; k < 4; ++k)
        totals = b.CreateInsertElement(totals, b.CreateExtractValue(sums, k), 4 * half + k);
    }
    return totals;
  }

  Value* narrow(Builder& b, Value* x, llvm::Type* type) const override {
    return b.CreateFPTrunc(b.CreateArithmeticFence(x, x->getType()), type);
  }

  // A source of no bytes is not read, and gives zeros.
  Value* copy(Builder& b, Value* to, Value* from, Value* guard) const override {
    if (!guard) return b.CreateIntrinsic(nvvm::nvvm_cp_async_cg_shared_global_16, {to, from});
    Value* bytes = b.CreateSelect(guard, b.getInt32(gpu::kAccessBytes), b.getInt32(0));
    return b.CreateIntrinsic(nvvm::nvvm_cp_async_cg_shared_global_16_s, {to, from, bytes});
  }

  Value* load_matrices(Builder& b, Value* row, bool is_transposed) const override {
    Value* loaded =
        b.CreateIntrinsic(is_transposed ? nvvm::nvvm_ldmatrix_sync_aligned_m8n8_x4_trans_b16
                                        : nvvm::nvvm_ldmatrix_sync_aligned_m8n8_x4_b16,
                          {row->getType()}, {row});
    Value* words = llvm::PoisonValue::get(llvm::FixedVectorType::get(b.getInt32Ty(), 4));
    for (int k = 0; k < 4; ++k)
      words = b.CreateInsertElement(words, b.CreateExtractValue(loaded, k), k);
    return b.CreateBitCast(words, llvm::FixedVectorType::get(b.getInt16Ty(), 8));
  }
};

}  // namespace

std::span<const gpu::Chip> chips() {
  static const Nvidia& vendor = *new Nvidia;
  constexpr gpu::Fragment kMma{.run = 2, .row_stride = 4, .column_stride = 1};
  static constexpr gpu::MatrixInstruction kInstructions[] = {{bf16, kMma}, {f16, kMma}};
  const auto chip = [](std::string_view name, int cores) {
    return gpu::Chip{.name = name,
                     .vendor = &vendor,
                     .subgroup = 32,
                     .cores = cores,
                     .shared_bytes = 99 << 10,  // the least of the cards that run this PTX
                     .matrix_instructions = kInstructions,
                     .has_async_copy = true,
                     .has_load_matrices = true,
                     .has_bf16_rounding = true};
  };
  static const gpu::Chip all[] = {chip("sm_80", 108), chip("sm_90", 132)};
  return all;
}

}  // namespace kiln::cuda
