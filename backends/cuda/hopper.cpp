#include "cuda/hopper.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include <vector>

namespace kiln::cuda {
namespace {

using Builder = gpu::Vendor::Builder;
using llvm::Value;

// One statement of inline assembly, whose results are a vector of accumulators.
class Assembly {
 public:
  // With `is_read`, the results start as `accumulators`.
  Assembly(Builder& builder, Value* accumulators, bool is_read)
      : b(builder), type_(llvm::cast<llvm::FixedVectorType>(accumulators->getType())) {
    for (unsigned k = 0; k < type_->getNumElements(); ++k) {
      outputs_.emplace_back(type_->isFPOrFPVectorTy() ? "=f" : "=r");
      results.push_back(fmt::format("${}", k));
      if (is_read) input(b.CreateExtractElement(accumulators, k), std::to_string(k));
    }
  }

  std::vector<std::string> results;
  std::string text;

  std::string input(Value* value, std::string constraint) {
    arguments_.push_back(value);
    inputs_.push_back(std::move(constraint));
    return fmt::format("${}", type_->getNumElements() + arguments_.size() - 1);
  }

  Value* emit() {
    llvm::SmallVector<llvm::Type*> parameters;
    for (const Value* argument : arguments_) parameters.push_back(argument->getType());
    auto* result =
        llvm::StructType::get(b.getContext(), std::vector(results.size(), type_->getElementType()));
    llvm::CallInst* call = b.CreateCall(
        llvm::InlineAsm::get(
            llvm::FunctionType::get(result, parameters, false), text,
            fmt::format("{},{},~{{memory}}", fmt::join(outputs_, ","), fmt::join(inputs_, ",")),
            /*hasSideEffects=*/true),
        arguments_);
    call->setConvergent();
    Value* all = llvm::PoisonValue::get(type_);
    for (unsigned k = 0; k < results.size(); ++k)
      all = b.CreateInsertElement(all, b.CreateExtractValue(call, k), k);
    return all;
  }

 private:
  Builder& b;
  llvm::FixedVectorType* type_;
  std::vector<std::string> outputs_;
  std::vector<std::string> inputs_;
  std::vector<Value*> arguments_;
};

const char* ptx_type(DType type) {
  switch (type) {
    case f16: return "f16";
    case bf16: return "bf16";
    case f32: return "tf32";
    case f8E4M3FN: return "e4m3";
    case f8E5M2: return "e5m2";
    default: return "s8";
  }
}

class Hopper : public gpu::Warpgroups {
 public:
  Value* number(Builder& b, Value* thread) const override {
    return b.CreateIntrinsic(llvm::Intrinsic::nvvm_shfl_sync_idx_i32,
                             {b.getInt32(~0U), b.CreateUDiv(thread, b.getInt32(ir::kWarpgroup)),
                              b.getInt32(0), b.getInt32(31)});
  }

  void prepare_signal(Builder& b, Value* signal, int arrivals) const override {
    b.CreateIntrinsic(llvm::Intrinsic::nvvm_mbarrier_init_shared, {signal, b.getInt32(arrivals)});
  }

  // Three warpgroups start with 168 registers a thread, which is all that a core has.
  void take_role(Builder& b, int consumers, bool is_producer) const override {
    if (consumers <= ir::kWarpgroup) return;
    b.GetInsertBlock()->getParent()->addFnAttr("nvvm.maxnreg", "168");
    is_producer
        ? b.CreateIntrinsic(llvm::Intrinsic::nvvm_setmaxnreg_dec_sync_aligned_u32, {b.getInt32(40)})
        : b.CreateIntrinsic(llvm::Intrinsic::nvvm_setmaxnreg_inc_sync_aligned_u32,
                            {b.getInt32(232)});
  }

  void mark_tensor_map(llvm::Argument& parameter) const override {
    llvm::LLVMContext& context = parameter.getContext();
    parameter.addAttr(llvm::Attribute::getWithByValType(
        context, llvm::ArrayType::get(llvm::Type::getInt8Ty(context), 128)));
    parameter.addAttr(llvm::Attribute::getWithAlignment(context, llvm::Align(64)));
    parameter.addAttr(llvm::Attribute::get(context, "nvvm.grid_constant"));
  }

  void bulk_copy(Builder& b, Value* to, Value* signal, Value* tensor_map,
                 llvm::ArrayRef<Value*> coordinates) const override {
    constexpr llvm::Intrinsic::ID kByRank[] = {
        llvm::Intrinsic::nvvm_cp_async_bulk_tensor_g2s_tile_2d,
        llvm::Intrinsic::nvvm_cp_async_bulk_tensor_g2s_tile_3d,
        llvm::Intrinsic::nvvm_cp_async_bulk_tensor_g2s_tile_4d,
        llvm::Intrinsic::nvvm_cp_async_bulk_tensor_g2s_tile_5d};
    constexpr unsigned kClusterSpace = 7;
    std::vector<Value*> arguments{b.CreateAddrSpaceCast(to, b.getPtrTy(kClusterSpace)), signal,
                                  tensor_map};
    llvm::append_range(arguments, coordinates);
    // No multicast, no cache hint, and no group of workgroups.
    arguments.insert(arguments.end(),
                     {b.getInt16(0), b.getInt64(0), b.getFalse(), b.getFalse(), b.getInt32(0)});
    b.CreateIntrinsic(kByRank[coordinates.size() - 2], arguments);
  }

  void arrive(Builder& b, Value* signal, Value* bytes) const override {
    bytes ? b.CreateIntrinsic(llvm::Intrinsic::nvvm_mbarrier_arrive_expect_tx_scope_cta_space_cta,
                              {signal, bytes})
          : b.CreateIntrinsic(llvm::Intrinsic::nvvm_mbarrier_arrive_shared, {signal});
  }

  Value* has_left_phase(Builder& b, Value* signal, Value* parity) const override {
    return b.CreateIntrinsic(llvm::Intrinsic::nvvm_mbarrier_try_wait_parity_scope_cta_space_cta,
                             {signal, parity});
  }

  // The fence must follow every write to these registers, so all is one statement.
  Value* start_mma(Builder& b, DType type, int steps, const Operand& x, const Operand& y,
                   Value* accumulators) const override {
    const auto* constant = llvm::dyn_cast<llvm::Constant>(accumulators);
    const bool adds = !constant || !constant->isNullValue();
    Assembly code(b, accumulators, adds);
    code.text = "wgmma.fence.sync.aligned;\n";
    for (int piece = 0; piece < steps * size_of(type) / ir::kStepBytes; ++piece) {
      const std::string first = x.panel_rows == 0 ? pass_fragment(b, code, x.value, piece)
                                                  : code.input(describe(b, x, piece), "l");
      const std::string second = code.input(describe(b, y, piece), "l");
      std::string modes = is_float(type) ? ", 1, 1" : "";  // neither is negated
      if (size_of(type) == 2 && x.panel_rows != 0) modes += x.is_transposed ? ", 1" : ", 0";
      if (size_of(type) == 2) modes += y.is_transposed ? ", 1" : ", 0";
      code.text += fmt::format(
          "wgmma.mma_async.sync.aligned.m64n{0}k{1}.{2}.{3}.{3} {{{4}}}, {5}, {6}, {7:d}{8};\n",
          2 * code.results.size(), ir::kStepBytes / size_of(type), is_float(type) ? "f32" : "s32",
          ptx_type(type), fmt::join(code.results, ", "), first, second, adds || piece > 0, modes);
    }
    code.text += "wgmma.commit_group.sync.aligned;";
    return code.emit();
  }

  // The accumulators pass through the wait, so that no use can move before it.
  Value* finish_mma(Builder& b, int pending, Value* accumulators) const override {
    if (!accumulators)
      return b.CreateIntrinsic(llvm::Intrinsic::nvvm_wgmma_wait_group_sync_aligned,
                               {b.getInt64(pending)});
    Assembly code(b, accumulators, /*is_read=*/true);
    code.text = fmt::format("wgmma.wait_group.sync.aligned {};", pending);
    return code.emit();
  }

 private:
  static std::string pass_fragment(Builder& b, Assembly& code, Value* fragments, int piece) {
    const unsigned count =
        llvm::cast<llvm::FixedVectorType>(fragments->getType())->getNumElements();
    Value* words =
        b.CreateBitCast(fragments, llvm::FixedVectorType::get(b.getInt32Ty(), count / 2));
    std::vector<std::string> names;
    for (int k = 0; k < 4; ++k)
      names.push_back(code.input(b.CreateExtractElement(words, 4 * piece + k), "r"));
    return fmt::format("{{{}}}", fmt::join(names, ", "));
  }

  // A matrix descriptor has, in units of 16 bytes: the address, the distance between panels, and
  // that between groups of 8 rows. Its top bits name the swizzle.
  static Value* describe(Builder& b, const Operand& tile, int piece) {
    const int panel = tile.panel_rows * ir::kPanelBytes;
    const int along = piece * ir::kStepBytes;
    const int offset = tile.is_transposed
                           ? piece * 16 * ir::kPanelBytes
                           : along / ir::kPanelBytes * panel + along % ir::kPanelBytes;
    Value* address =
        b.CreateLShr(b.CreateAnd(b.CreatePtrToInt(tile.value, b.getInt32Ty()), 0x3ffff), 4);
    Value* low = b.CreateAdd(
        address, b.getInt32(offset / 16 + ((tile.is_transposed ? panel / 16 : 1) << 16)));
    constexpr std::uint64_t kHigh =
        std::uint64_t{1} << 62 | std::uint64_t{ir::kSwizzledAlignment / 16} << 32;
    return b.CreateOr(b.CreateZExt(low, b.getInt64Ty()), kHigh);
  }
};

}  // namespace

const gpu::Warpgroups& hopper() {
  static const Hopper& instance = *new Hopper;
  return instance;
}

}  // namespace kiln::cuda
