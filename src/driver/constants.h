// The memory of a module's constants. Each is held once, however many functions use it.
#pragma once

#include <map>
#include <memory>

#include "ir/blob.h"
#include "runtime/memory.h"

namespace kiln::driver {

class Constants {
 public:
  using Blob = std::shared_ptr<const ir::Blob>;
  using Memory = std::shared_ptr<const runtime::Buffer>;

  Memory keep(const Blob& blob) { return kept_[blob] = borrow(blob); }

  // Unless the blob is kept, this is a copy that goes with its last user.
  Memory borrow(const Blob& blob) const;

  // A blob that is kept in `memory`.
  Blob adopt(const Memory& memory);

 private:
  std::map<Blob, Memory> kept_;
};

}  // namespace kiln::driver
