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

class Warpgroups;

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

  // Module passes that follow the common ones, each after a comma.
  virtual const char* last_passes() const { return ""; }

  virtual void mark_kernel(llvm::Function& kernel, int threads,
                           std::int64_t shared_bytes) const = 0;

  virtual llvm::Value* thread(Builder& b) const = 0;
  virtual llvm::Value* workgroup(Builder& b) const = 0;
  virtual llvm::Value* workgroups(Builder& /*b*/) const { return nullptr; }

  struct Barrier {
    std::optional<int> pending = {};
    int threads = 0;  // that take part, unless all do
    bool serves_warpgroups =
        false;  // whose instructions reach shared memory by a path of their own
  };
  virtual void barrier(Builder& b, const Barrier& barrier) const = 0;
  virtual llvm::Value* exchange(Builder& b, llvm::Value* word, int mask, int subgroup) const = 0;
  virtual llvm::Value* mma(Builder& b, const MatrixInstruction& instruction, llvm::Value* x,
                           llvm::Value* y, llvm::Value* accumulators) const = 0;

  // An f32 as a narrower float, in a way that LLVM cannot merge with the op that gave it.
  virtual llvm::Value* narrow(Builder& b, llvm::Value* x, llvm::Type* type) const = 0;

  // Between f32 and the chip's own types of fp8.
  virtual llvm::Value* widen_fp8(Builder& b, llvm::Value* x, DType type) const = 0;
  virtual llvm::Value* round_to_fp8(Builder& /*b*/, llvm::Value* /*x*/, DType /*type*/) const {
    return nullptr;
  }

  virtual llvm::Value* dot_i8(Builder& b, llvm::Value* sum, llvm::Value* x,
                              llvm::Value* y) const = 0;

  // As exp2, but 0 in place of a subnormal result.
  virtual llvm::Value* flushed_exp2(Builder& b, llvm::Value* x) const = 0;

  virtual const Warpgroups* warpgroups() const { return nullptr; }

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

// The ops from `producer` to `finish_mma`. A signal is its address in shared memory.
class Warpgroups {
 public:
  using Builder = Vendor::Builder;

  // The address of a swizzled tile or, with no rows, fragments.
  struct Operand {
    llvm::Value* value;
    int panel_rows;
    bool is_transposed;
  };

  Warpgroups() = default;
  Warpgroups(const Warpgroups&) = delete;
  Warpgroups& operator=(const Warpgroups&) = delete;
  virtual ~Warpgroups() = default;

  // The number of the thread's own, in a way that shows that its subgroup shares it.
  virtual llvm::Value* number(Builder& b, llvm::Value* thread) const = 0;
  virtual void prepare_signal(Builder& b, llvm::Value* signal, int arrivals) const = 0;
  // Moves registers from the producer's warpgroup to the others.
  virtual void take_role(Builder& b, int consumers, bool is_producer) const = 0;
  virtual void mark_tensor_map(llvm::Argument& parameter) const = 0;
  virtual void bulk_copy(Builder& b, llvm::Value* to, llvm::Value* signal, llvm::Value* tensor_map,
                         llvm::ArrayRef<llvm::Value*> coordinates) const = 0;
  virtual void arrive(Builder& b, llvm::Value* signal, llvm::Value* bytes) const = 0;  // or null
  virtual llvm::Value* has_left_phase(Builder& b, llvm::Value* signal,
                                      llvm::Value* parity) const = 0;
  virtual llvm::Value* start_mma(Builder& b, DType type, int steps, const Operand& x,
                                 const Operand& y, llvm::Value* accumulators) const = 0;
  virtual llvm::Value* finish_mma(Builder& b, int pending,
                                  llvm::Value* accumulators) const = 0;  // or null
};

}  // namespace kiln::gpu
