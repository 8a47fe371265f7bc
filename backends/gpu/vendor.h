// What differs between the vendors when a thread's code becomes LLVM IR, and that an image.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <cstdint>
#include <optional>
#include <string>

#include "gpu/chip.h"
#include "kiln/dtype.h"

namespace kiln::gpu {

// Both vendors number their address spaces alike.
inline constexpr unsigned kGlobalSpace = 1;
inline constexpr unsigned kSharedSpace = 3;

// The ops are those of opcode.h. Small floats are integers of their width.
class Vendor {
 public:
  using Builder = llvm::IRBuilder<>;

  Vendor() = default;
  Vendor(const Vendor&) = delete;
  Vendor& operator=(const Vendor&) = delete;
  virtual ~Vendor() = default;

  // Also makes sure that LLVM's back end for it is ready.
  virtual const char* triple() const = 0;
  virtual const char* features() const { return ""; }

  // Module passes that follow the common ones, each after a comma.
  virtual const char* last_passes() const { return ""; }

  virtual void mark_kernel(llvm::Function& kernel, int threads,
                           std::int64_t shared_bytes) const = 0;

  virtual llvm::Value* thread(Builder& b) const = 0;
  virtual llvm::Value* workgroup(Builder& b) const = 0;
  virtual void barrier(Builder& b, std::optional<int> pending) const = 0;
  virtual llvm::Value* exchange(Builder& b, llvm::Value* word, int mask, int subgroup) const = 0;
  virtual llvm::Value* mma(Builder& b, DType type, llvm::Value* x, llvm::Value* y,
                           llvm::Value* accumulators) const = 0;

  // An f32 as a narrower float, in a way that LLVM cannot merge with the op that gave it.
  virtual llvm::Value* narrow(Builder& b, llvm::Value* x, llvm::Type* type) const = 0;

  // These two give null if the vendor has no such instruction. `guard` may be null.
  virtual llvm::Value* copy(Builder& /*b*/, llvm::Value* /*to*/, llvm::Value* /*from*/,
                            llvm::Value* /*guard*/) const {
    return nullptr;
  }
  virtual llvm::Value* load_matrices(Builder& /*b*/, llvm::Value* /*row*/,
                                     bool /*is_transposed*/) const {
    return nullptr;
  }

  // Whether the driver takes assembly text. If not, it takes what `link` makes of an object file.
  virtual bool loads_text() const = 0;
  virtual std::string link(std::string code) const { return code; }
};

}  // namespace kiln::gpu
