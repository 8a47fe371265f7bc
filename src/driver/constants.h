// The memory of a module's constants. Each is held once, however many functions use it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>

#include "ir/blob.h"
#include "ir/ir.h"
#include "runtime/memory.h"

namespace kiln::driver {

class Constants {
 public:
  using Blob = std::shared_ptr<const ir::Blob>;
  using Memory = std::shared_ptr<const runtime::Buffer>;

  // Expects about as many bytes as the constants of `sources` have.
  explicit Constants(std::span<const ir::Function> sources = {});

  Memory keep(const Blob& blob);

  // Unless the blob is kept, this is a copy that goes with its last user.
  Memory borrow(const Blob& blob) const;

  // What the module will keep lies end to end.
  Memory allocate(std::int64_t bytes, bool will_stay);

  // A blob that is kept in `memory`.
  Blob adopt(const Memory& memory);

 private:
  runtime::Slab slab_;
  std::map<Blob, Memory> kept_;
};

}  // namespace kiln::driver
