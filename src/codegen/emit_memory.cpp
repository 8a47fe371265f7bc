#include "codegen/emit_memory.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include <utility>

#include "codegen/emit_scalar.h"

namespace kiln::codegen {

using llvm::Value;

namespace {

constexpr int kBytesAhead = 16384;  // about what a task reads

bool is_one(const Value* stride) {
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(stride);
  return constant && constant->isOne();
}

// The number of lanes that are on, if that is known and they come first.
std::optional<int> known_prefix(Value* mask) {
  auto* constant = llvm::dyn_cast_or_null<llvm::Constant>(mask);
  if (!constant || lanes_of(mask) == 1) return std::nullopt;
  int count = 0;
  for (int lane = 0; lane < lanes_of(mask); ++lane) {
    const llvm::Constant* bit = constant->getAggregateElement(lane);
    if (!bit || (bit->isOneValue() && lane != count++)) return std::nullopt;
  }
  return count;
}

llvm::Align alignment(DType element) { return llvm::Align(size_of(element)); }

// An empty assembly statement hides what LLVM knows of a value, at no cost.
Value* hide(llvm::IRBuilder<>& b, Value* value, const char* constraints) {
  auto* type = llvm::FunctionType::get(value->getType(), {value->getType()}, false);
  llvm::CallInst* hidden = b.CreateCall(llvm::InlineAsm::get(type, "", constraints, false), value);
  hidden->setDoesNotAccessMemory();
  hidden->setDoesNotThrow();
  return hidden;
}

// When LLVM 22 finds that an AVX-512 store has one lane on, it makes a scalar store of it, and
// loses any narrowing that it had merged into the store. A mask register has at least 8 lanes.
Value* hide_store_mask(llvm::IRBuilder<>& b, Value* mask) {
  const int lanes = lanes_of(mask);
  if (known_prefix(mask).value_or(1) % lanes == 0) return mask;
  const auto padded = llvm::createSequentialMask(0, lanes, std::max(8 - lanes, 0));
  return b.CreateShuffleVector(hide(b, b.CreateShuffleVector(mask, padded), "=^Yk,0"),
                               llvm::createSequentialMask(0, lanes, 0));
}

}  // namespace

// LLVM would pack a vector of i1 into bits.
llvm::Type* MemoryEmitter::stored_type(DType element, int lanes) {
  return llvm_type(b.getContext(), element == i1 ? i8 : element, lanes);
}

Value* MemoryEmitter::from_stored(DType element, Value* value) {
  return element == i1 ? b.CreateIsNotNull(value) : value;
}

Value* MemoryEmitter::to_stored(DType element, Value* value) {
  return element == i1 ? b.CreateZExt(value, stored_type(element, lanes_of(value))) : value;
}

Value* MemoryEmitter::address(DType element, Value* base, Value* offset) {
  return b.CreateGEP(stored_type(element, 1), base, offset);
}

bool MemoryEmitter::has_masked_access(DType element) const {
  return features_.masked_access_bytes > 0 && size_of(element) >= features_.masked_access_bytes;
}

// A guarded load needs no branch: it reads a block of zeros instead.
Value* MemoryEmitter::or_zeros(Value* guard, Value* address) {
  if (!guard) return address;
  llvm::Module& module = *b.GetInsertBlock()->getModule();
  llvm::GlobalVariable* zeros = module.getNamedGlobal("zeros");
  if (!zeros) {
    auto* type = llvm::ArrayType::get(b.getInt8Ty(), kZeroBytes);
    zeros = new llvm::GlobalVariable(module, type, true, llvm::GlobalValue::PrivateLinkage,
                                     llvm::Constant::getNullValue(type), "zeros");
    zeros->setAlignment(llvm::Align(64));
  }
  return b.CreateSelect(guard, address, zeros);
}

llvm::AllocaInst* MemoryEmitter::temporary(llvm::Type* type) {
  llvm::BasicBlock& entry = b.GetInsertBlock()->getParent()->getEntryBlock();
  return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
}

void MemoryEmitter::branch(Value* condition, Emit if_true, Emit if_false) {
  const auto block = [&] {
    return llvm::BasicBlock::Create(b.getContext(), "", b.GetInsertBlock()->getParent());
  };
  const std::pair<llvm::BasicBlock*, Emit> arms[] = {{block(), if_true}, {block(), if_false}};
  llvm::BasicBlock* after = block();
  b.CreateCondBr(condition, arms[0].first, arms[1].first);
  for (const auto& [start, emit] : arms) {
    b.SetInsertPoint(start);
    emit();
    b.CreateBr(after);
  }
  b.SetInsertPoint(after);
}

// A loop over the lanes that are on. LLVM's own expansion, a branch per lane, is slow to compile.
void MemoryEmitter::copy_lanes(DType element, Value* mask, LaneAddress from, LaneAddress to) {
  Value* bits = b.CreateZExt(b.CreateBitCast(mask, b.getIntNTy(lanes_of(mask))), b.getInt64Ty());
  llvm::BasicBlock* before = b.GetInsertBlock();
  auto* loop = llvm::BasicBlock::Create(b.getContext(), "lane", before->getParent());
  auto* after = llvm::BasicBlock::Create(b.getContext(), "", before->getParent());
  b.CreateCondBr(b.CreateIsNull(bits), after, loop);

  b.SetInsertPoint(loop);
  llvm::PHINode* left = b.CreatePHI(bits->getType(), 2);
  Value* lane = b.CreateBinaryIntrinsic(llvm::Intrinsic::cttz, left, b.getTrue());
  b.CreateAlignedStore(b.CreateAlignedLoad(stored_type(element, 1), from(lane), alignment(element)),
                       to(lane), alignment(element));
  Value* rest = b.CreateAnd(left, b.CreateSub(left, b.getInt64(1)));
  left->addIncoming(bits, before);
  left->addIncoming(rest, loop);
  b.CreateCondBr(b.CreateIsNull(rest), after, loop);
  b.SetInsertPoint(after);
}

// When LLVM 22 splits an AVX2 masked access and finds that half of the mask is off, it can turn
// that half into an unmasked one.
Value* MemoryEmitter::opaque(Value* mask) {
  if (llvm::isa<llvm::Constant>(mask) || features_.masked_access_bytes == 1) return mask;
  const int lanes = lanes_of(mask);
  llvm::Type* type = llvm::FixedVectorType::get(
      b.getIntNTy(std::min(features_.instruction_bytes * 8 / lanes, 64)), lanes);
  return b.CreateIsNeg(hide(b, b.CreateSExt(mask, type), "=x,0"));
}

Value* MemoryEmitter::load_masked(DType element, Value* first, Value* mask) {
  llvm::Type* type = stored_type(element, lanes_of(mask));
  Value* zero = llvm::Constant::getNullValue(type);
  if (has_masked_access(element))
    return b.CreateMaskedLoad(type, first, alignment(element), opaque(mask), zero);

  Value* staged = temporary(type);
  Value* is_partial = b.CreateNot(b.CreateAndReduce(mask));
  branch(
      is_partial,
      [&] {
        b.CreateStore(zero, staged);
        copy_lanes(
            element, mask, [&](Value* lane) { return address(element, first, lane); },
            [&](Value* lane) { return address(element, staged, lane); });
      },
      [] {});
  return b.CreateAlignedLoad(type, b.CreateSelect(is_partial, staged, first), alignment(element));
}

Value* MemoryEmitter::load_each_lane(DType element, int lanes, LaneAddress address_of,
                                     Value* guard) {
  Value* vector = llvm::PoisonValue::get(stored_type(element, lanes));
  for (int lane = 0; lane < lanes; ++lane) {
    Value* is_on = guard && lanes_of(guard) > 1 ? b.CreateExtractElement(guard, lane) : guard;
    Value* at = or_zeros(is_on, address_of(b.getInt64(lane)));
    vector = b.CreateInsertElement(
        vector, b.CreateAlignedLoad(stored_type(element, 1), at, alignment(element)), lane);
  }
  return from_stored(element, vector);
}

Value* MemoryEmitter::load(DType element, int lanes, Value* first, Value* stride, Value* guard) {
  if (lanes > 1 && !is_one(stride)) {
    // One choice serves all the lanes, if they share a guard and fit the block of zeros.
    const auto* step = llvm::dyn_cast<llvm::ConstantInt>(stride);
    if (guard && lanes_of(guard) == 1 && step &&
        step->getValue().ule(kZeroBytes / lanes / size_of(element)))
      first = or_zeros(std::exchange(guard, nullptr), first);
    return load_each_lane(
        element, lanes,
        [&](Value* lane) { return address(element, first, b.CreateMul(stride, lane)); }, guard);
  }
  if (guard && lanes_of(guard) > 1) return from_stored(element, load_masked(element, first, guard));
  return from_stored(element, b.CreateAlignedLoad(stored_type(element, lanes),
                                                  or_zeros(guard, first), alignment(element)));
}

// The elements at `positions`, of which none is past `last_position` or past two registers.
Value* MemoryEmitter::load_and_permute(DType element, Value* first, Value* last_position,
                                       Value* positions) {
  const int lanes = lanes_of(positions);
  llvm::Type* words = llvm_type(b.getContext(), i32, lanes);
  const DType bits = ir::bits_type(element);
  Value* last = b.CreateVectorSplat(lanes, b.CreateTrunc(last_position, b.getInt32Ty()));
  // Masked loads do not set off the processor's own prefetching.
  prefetch(b.CreatePtrAdd(first, b.getInt64(kBytesAhead)));
  Value* halves[2];
  for (const int half : {0, 1}) {
    Value* numbers =
        b.CreateAdd(b.CreateStepVector(words), llvm::ConstantInt::get(words, half * lanes));
    Value* at = address(element, first, b.getInt64(half * lanes));
    halves[half] = b.CreateZExt(load_masked(bits, at, b.CreateICmpSLE(numbers, last)), words);
  }
  const auto call = [&](const char* name, llvm::ArrayRef<Value*> arguments) {
    return b.CreateIntrinsic(llvm::Intrinsic::lookupIntrinsicID(name), arguments);
  };
  Value* picks = b.CreateTrunc(positions, words);
  Value* picked = lanes == 16
                      ? call("llvm.x86.avx512.vpermi2var.d.512", {halves[0], picks, halves[1]})
                      : b.CreateSelect(b.CreateICmpSLT(picks, llvm::ConstantInt::get(words, lanes)),
                                       call("llvm.x86.avx2.permd", {halves[0], picks}),
                                       call("llvm.x86.avx2.permd", {halves[1], picks}));
  return b.CreateBitCast(b.CreateTrunc(picked, stored_type(bits, lanes)),
                         stored_type(element, lanes));
}

// Resizing, mirroring and warping read elements that lie close together, between those of the first
// and the last lane. Testing for that costs a fraction of a load for each lane.
Value* MemoryEmitter::gather(DType element, Value* base, Value* offsets, Value* guard) {
  const int lanes = lanes_of(offsets);
  if (!has_masked_access(element) || element == i1 || size_of(element) > 4 ||
      4 * lanes != features_.instruction_bytes)
    return gather_anywhere(element, base, offsets, guard);
  Value* front = b.CreateExtractElement(offsets, std::uint64_t{0});
  Value* back = b.CreateExtractElement(offsets, lanes - 1);
  Value* lowest = b.CreateBinaryIntrinsic(llvm::Intrinsic::smin, front, back);
  Value* distance =
      b.CreateSub(b.CreateBinaryIntrinsic(llvm::Intrinsic::smax, front, back), lowest);
  Value* last = b.CreateBinaryIntrinsic(llvm::Intrinsic::umin, distance, b.getInt64(2 * lanes - 1));
  Value* positions = b.CreateSub(offsets, b.CreateVectorSplat(lanes, lowest));
  Value* are_near = b.CreateICmpULE(positions, b.CreateVectorSplat(lanes, last));
  if (guard)
    are_near =
        b.CreateAnd(are_near, lanes_of(guard) == 1 ? b.CreateVectorSplat(lanes, guard) : guard);

  std::vector<std::pair<Value*, llvm::BasicBlock*>> arms;
  const auto give = [&](Value* loaded) { arms.emplace_back(loaded, b.GetInsertBlock()); };
  branch(
      b.CreateAndReduce(are_near),
      [&] { give(load_and_permute(element, address(element, base, lowest), last, positions)); },
      [&] { give(gather_anywhere(element, base, offsets, guard)); });
  llvm::PHINode* result = b.CreatePHI(stored_type(element, lanes), 2);
  for (const auto& [loaded, block] : arms) result->addIncoming(loaded, block);
  return result;
}

Value* MemoryEmitter::gather_anywhere(DType element, Value* base, Value* offsets, Value* guard) {
  const int lanes = lanes_of(offsets);
  if (features_.has_gather && size_of(element) >= 4) {
    llvm::Type* type = stored_type(element, lanes);
    Value* mask = guard && lanes_of(guard) == 1 ? b.CreateVectorSplat(lanes, guard) : guard;
    return b.CreateMaskedGather(type, address(element, base, offsets), alignment(element), mask,
                                llvm::Constant::getNullValue(type));
  }
  // Choosing the addresses as a vector takes fewer instructions than choosing each.
  Value* addresses = address(element, base, offsets);
  if (guard) {
    Value* zeros = b.CreateVectorSplat(
        lanes, or_zeros(b.getFalse(), llvm::Constant::getNullValue(b.getPtrTy())));
    addresses = b.CreateSelect(guard, addresses, zeros);
  }
  return load_each_lane(
      element, lanes, [&](Value* lane) { return b.CreateExtractElement(addresses, lane); },
      nullptr);
}

void MemoryEmitter::store(DType element, Value* value, Value* first, Value* stride, Value* guard) {
  const int lanes = lanes_of(value);
  const bool is_contiguous = lanes == 1 || is_one(stride);
  value = to_stored(element, value);
  const auto target = [&](Value* lane) {
    return address(element, first, b.CreateMul(stride, lane));
  };
  const auto store_all = [&] {
    if (is_contiguous) b.CreateAlignedStore(value, first, alignment(element));
    for (int lane = 0; lane < lanes && !is_contiguous; ++lane) {
      b.CreateAlignedStore(b.CreateExtractElement(value, lane), target(b.getInt64(lane)),
                           alignment(element));
    }
  };
  const auto store_masked = [&] {
    b.CreateMaskedStore(value, first, alignment(element), opaque(guard));
  };
  const auto store_some = [&] {
    Value* staged = temporary(value->getType());
    b.CreateStore(value, staged);
    copy_lanes(element, guard, [&](Value* lane) { return address(element, staged, lane); }, target);
  };

  if (!guard) {
    store_all();
  } else if (lanes == 1) {
    branch(guard, store_all, [] {});
  } else if (const auto count = known_prefix(guard);
             count && is_contiguous && features_.masked_access_bytes != 1) {
    for (int lane = 0, piece = lanes; lane < *count; lane += piece) {
      while (piece > *count - lane) piece /= 2;
      b.CreateAlignedStore(b.CreateShuffleVector(value, llvm::createSequentialMask(lane, piece, 0)),
                           target(b.getInt64(lane)), alignment(element));
    }
  } else if (!is_contiguous) {
    store_some();
  } else if (features_.masked_access_bytes == 1) {
    b.CreateMaskedStore(value, first, alignment(element), hide_store_mask(b, guard));
  } else {
    // Without mask registers, even a masked store that exists takes many cycles.
    branch(b.CreateAndReduce(guard), store_all,
           has_masked_access(element) ? Emit(store_masked) : Emit(store_some));
  }
}

void MemoryEmitter::store_streaming(DType element, llvm::ArrayRef<Value*> vectors, Value* first,
                                    Value* wanted) {
  const int lanes = lanes_of(vectors[0]);
  const int bytes = std::min(lanes * size_of(element), features_.vector_bytes);
  llvm::MDNode* hint =
      llvm::MDNode::get(b.getContext(), llvm::ConstantAsMetadata::get(b.getInt32(1)));
  const auto store_all = [&](bool streams) {
    for (std::size_t k = 0; k < vectors.size(); ++k) {
      auto* store = b.CreateAlignedStore(to_stored(element, vectors[k]),
                                         address(element, first, b.getInt64(k * lanes)),
                                         streams ? llvm::Align(bytes) : alignment(element));
      if (streams) store->setMetadata(llvm::LLVMContext::MD_nontemporal, hint);
    }
  };
  if (!features_.is_x86 || bytes < 16) {
    store_all(false);
    return;
  }
  // One test: when streaming is not wanted, no address counts as aligned.
  Value* low_bits = b.CreateSelect(wanted, b.getInt64(bytes - 1), b.getInt64(~std::uint64_t{0}));
  branch(
      b.CreateIsNull(b.CreateAnd(b.CreatePtrToInt(first, b.getInt64Ty()), low_bits)),
      [&] { store_all(true); }, [&] { store_all(false); });
  has_streamed_ = true;
}

void MemoryEmitter::prefetch(Value* address) {
  constexpr int kRead = 0;
  constexpr int kAllLevels = 3;
  constexpr int kData = 1;
  b.CreateIntrinsic(llvm::Intrinsic::prefetch, {b.getPtrTy()},
                    {address, b.getInt32(kRead), b.getInt32(kAllLevels), b.getInt32(kData)});
}

void MemoryEmitter::finish() {
  if (has_streamed_)
    b.CreateIntrinsic(llvm::Intrinsic::lookupIntrinsicID("llvm.x86.sse.sfence"), {});
}

}  // namespace kiln::codegen
