// Loads and stores of one scalar or one register. Only the alignment of an element is assumed.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "codegen/features.h"
#include "kiln/dtype.h"

namespace kiln::codegen {

class MemoryEmitter {
 public:
  MemoryEmitter(llvm::IRBuilder<>& builder, const Features& features)
      : b(builder), features_(features) {}

  llvm::Value* address(DType element, llvm::Value* base, llvm::Value* offset);

  // A guard is null, a scalar, or one i1 per lane. `stride` is in elements.
  llvm::Value* load(DType element, int lanes, llvm::Value* first, llvm::Value* stride,
                    llvm::Value* guard);
  llvm::Value* gather(DType element, llvm::Value* base, llvm::Value* offsets, llvm::Value* guard);
  void store(DType element, llvm::Value* value, llvm::Value* first, llvm::Value* stride,
             llvm::Value* guard);

  // Stores consecutive vectors, past the caches if `wanted` holds and the address allows it.
  void store_streaming(DType element, llvm::ArrayRef<llvm::Value*> vectors, llvm::Value* first,
                       llvm::Value* wanted);

  void prefetch(llvm::Value* address);

  // Streaming stores must be complete before another thread is told that the kernel has finished.
  void finish();

  // `address`, or where the scalar `guard` is false, a block of so many zeros: a page of a cache.
  static constexpr int kZeroBytes = 8192;
  llvm::Value* or_zeros(llvm::Value* guard, llvm::Value* address);

 private:
  using Emit = llvm::function_ref<void()>;
  using LaneAddress = llvm::function_ref<llvm::Value*(llvm::Value* lane)>;

  llvm::Type* stored_type(DType element, int lanes);
  llvm::Value* from_stored(DType element, llvm::Value* value);
  llvm::Value* to_stored(DType element, llvm::Value* value);
  bool has_masked_access(DType element) const;
  llvm::Value* load_each_lane(DType element, int lanes, LaneAddress address_of, llvm::Value* guard);
  llvm::Value* gather_anywhere(DType element, llvm::Value* base, llvm::Value* offsets,
                               llvm::Value* guard);
  llvm::Value* load_and_permute(DType element, llvm::Value* first, llvm::Value* last_position,
                                llvm::Value* positions);
  llvm::Value* opaque(llvm::Value* mask);
  llvm::Value* load_masked(DType element, llvm::Value* first, llvm::Value* mask);
  llvm::AllocaInst* temporary(llvm::Type* type);
  void copy_lanes(DType element, llvm::Value* mask, LaneAddress from, LaneAddress to);
  void branch(llvm::Value* condition, Emit if_true, Emit if_false);

  llvm::IRBuilder<>& b;
  Features features_;
  bool has_streamed_ = false;
};

}  // namespace kiln::codegen
