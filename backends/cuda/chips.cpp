#include "cuda/chips.h"

#include <llvm-c/Target.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include <mutex>
#include <vector>

#include "cuda/hopper.h"
#include "gpu/vendor.h"
#include "runtime/device.h"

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

  Value* workgroups(Builder& b) const override {
    return b.CreateIntrinsic(nvvm::nvvm_read_ptx_sreg_nctaid_x, {});
  }

  void barrier(Builder& b, const Barrier& barrier) const override {
    if (barrier.pending) {
      b.CreateIntrinsic(nvvm::nvvm_cp_async_commit_group, {});
      b.CreateIntrinsic(nvvm::nvvm_cp_async_wait_group, {b.getInt32(*barrier.pending)});
    }
    if (barrier.serves_warpgroups) b.CreateIntrinsic(nvvm::nvvm_fence_proxy_async_shared_cta, {});
    barrier.threads == 0
        ? b.CreateIntrinsic(nvvm::nvvm_barrier_cta_sync_aligned_all, {b.getInt32(0)})
        : b.CreateIntrinsic(nvvm::nvvm_barrier_cta_sync_aligned_count,
                            {b.getInt32(1), b.getInt32(barrier.threads)});
  }

  Value* exchange(Builder& b, Value* word, int mask, int subgroup) const override {
    return b.CreateIntrinsic(nvvm::nvvm_shfl_sync_bfly_i32,
                             {b.getInt32(~0U), word, b.getInt32(mask), b.getInt32(subgroup - 1)});
  }

  // Each operand is four words: two halves of its lines, by two halves of its steps. An instruction
  // takes one half of the columns, and on Turing only one half of the steps or of the rows too.
  Value* mma(Builder& b, const gpu::MatrixInstruction& instruction, Value* x, Value* y,
             Value* totals) const override {
    const llvm::FunctionType* type =
        llvm::Intrinsic::getType(b.getContext(), instruction.intrinsic);
    const int sums = static_cast<int>(type->getReturnType()->getStructNumElements());
    const int down = sums / 2;
    const int deep = (static_cast<int>(type->getNumParams()) - sums) / (down + 1);
    const auto word = [&](Value* fragment, int number) {
      Value* words = b.CreateBitCast(fragment, llvm::FixedVectorType::get(b.getInt32Ty(), 4));
      return b.CreateBitCast(b.CreateExtractElement(words, number), type->getParamType(0));
    };
    for (int step = 0; step < 2; step += deep) {
      for (int first = 0; first < 8; first += sums) {
        std::vector<Value*> operands;
        for (int k = 0; k < deep * down; ++k)
          operands.push_back(word(x, 2 * step + first / 2 % 2 + k));
        for (int k = 0; k < deep; ++k) operands.push_back(word(y, first / 4 * 2 + step + k));
        for (int k = 0; k < sums; ++k)
          operands.push_back(b.CreateExtractElement(totals, first + k));
        Value* results = b.CreateIntrinsic(instruction.intrinsic, operands);
        for (int k = 0; k < sums; ++k)
          totals = b.CreateInsertElement(totals, b.CreateExtractValue(results, k), first + k);
      }
    }
    return totals;
  }

  Value* widen_fp8(Builder& b, Value* x, DType type) const override {
    Value* pair = b.CreateIntrinsic(
        type == f8E5M2 ? nvvm::nvvm_e5m2x2_to_f16x2_rn : nvvm::nvvm_e4m3x2_to_f16x2_rn,
        {b.CreateZExt(x, b.getInt16Ty())});
    return b.CreateFPExt(b.CreateExtractElement(pair, std::uint64_t{0}), b.getFloatTy());
  }

  // The instruction saturates. The code after the largest number is the infinity, or else the NaN.
  Value* round_to_fp8(Builder& b, Value* x, DType type) const override {
    Value* pair = b.CreateIntrinsic(
        type == f8E5M2 ? nvvm::nvvm_ff_to_e5m2x2_rn : nvvm::nvvm_ff_to_e4m3x2_rn, {x, x});
    Value* size = b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
    Value* overflows = type == f8E5M2
                           ? b.CreateFCmpOGE(size, llvm::ConstantFP::get(x->getType(), 61440))
                           : b.CreateFCmpOGT(size, llvm::ConstantFP::get(x->getType(), 464));
    return b.CreateAdd(b.CreateTrunc(pair, b.getInt8Ty()), b.CreateZExt(overflows, b.getInt8Ty()));
  }

  Value* dot_i8(Builder& b, Value* sum, Value* x, Value* y) const override {
    return b.CreateIntrinsic(nvvm::nvvm_idp4a_s_s, {x, y, sum});
  }

  Value* flushed_exp2(Builder& b, Value* x) const override {
    return b.CreateUnaryIntrinsic(nvvm::nvvm_ex2_approx_ftz, x);
  }

  const gpu::Warpgroups* warpgroups() const override { return &hopper(); }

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
    return words;
  }
};

}  // namespace

std::span<const gpu::Chip> chips() {
  static const Nvidia& vendor = *new Nvidia;
  using Row = gpu::MatrixInstruction;
  // A thread has a word of each operand's row, and two results.
  static constexpr gpu::Fragment kBytes{4, 4, 4, 1};
  static constexpr gpu::Fragment kPairs{2, 4, 4, 1};
  static constexpr gpu::Fragment kWords{1, 4, 4, 1};
  // clang-format off
  static constexpr Row kTuring[] = {
      {i8,       32, kBytes, kPairs, nvvm::nvvm_mma_m8n8k16_row_col_s8},
      {f16,      16, kPairs, kPairs, nvvm::nvvm_mma_m16n8k8_row_col_f32_f32},
  };
  static constexpr Row kAda[] = {
      {f8E4M3FN, 32, kBytes, kPairs, nvvm::nvvm_mma_m16n8k32_row_col_f32_e4m3_e4m3_f32},
      {f8E5M2,   32, kBytes, kPairs, nvvm::nvvm_mma_m16n8k32_row_col_f32_e5m2_e5m2_f32},
      {i8,       32, kBytes, kPairs, nvvm::nvvm_mma_m16n8k32_row_col_s8},
      {bf16,     16, kPairs, kPairs, nvvm::nvvm_mma_m16n8k16_row_col_bf16},
      {f16,      16, kPairs, kPairs, nvvm::nvvm_mma_m16n8k16_row_col_f32_f32},
      {f32,       8, kWords, kPairs, nvvm::nvvm_mma_m16n8k8_row_col_tf32},
  };
  // clang-format on
  // Hopper and the first Blackwell have fp8 only in instructions for whole warpgroups.
  static constexpr gpu::MatrixInstructions kAmpere = std::span(kAda).subspan(2);
  static constexpr DType kFp8[] = {f8E4M3FN, f8E5M2};
  const auto chip = [](std::string_view name, const char* ptx, int cores, int shared_kib,
                       gpu::MatrixInstructions rows, gpu::MatrixInstructions warpgroup_rows = {}) {
    const int capability = runtime::capability_of(name);
    const std::span<const DType> fp8 = std::span(kFp8).first(capability >= 89 ? 2 : 0);
    // Later cards run the same PTX, and many have only 99 KiB.
    const int portable_kib = name.ends_with('a') ? shared_kib : std::min(shared_kib, 99);
    return gpu::Chip{name,
                     &vendor,
                     ptx,
                     /*subgroup=*/32,
                     cores,
                     shared_kib << 10,
                     portable_kib << 10,
                     rows,
                     warpgroup_rows,
                     fp8,
                     fp8,
                     /*has_async_copy=*/capability >= 80,
                     /*has_load_matrices=*/capability >= 75,
                     /*has_bf16_rounding=*/capability >= 80};
  };
  // clang-format off
  static const gpu::Chip all[] = {
      //   name      PTX       cores KiB  matrix instructions
      chip("sm_50",  "+ptx80", 80,   48,  {}),
      chip("sm_75",  "+ptx80", 40,   64,  kTuring),
      chip("sm_80",  "+ptx80", 108,  163, kAmpere),
      chip("sm_86",  "+ptx80", 82,   99,  kAmpere),
      chip("sm_89",  "+ptx84", 128,  99,  kAda),
      chip("sm_90",  "+ptx80", 132,  227, kAmpere),
      chip("sm_90a", "+ptx80", 132,  227, kAmpere, kAda),
      chip("sm_100", "+ptx86", 148,  227, kAmpere),
      chip("sm_120", "+ptx87", 170,  99,  kAda),
  };
  // clang-format on
  return all;
}

}  // namespace kiln::cuda
