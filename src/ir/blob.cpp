#include "ir/blob.h"

#include <algorithm>

namespace kiln::ir {

void Blob::copy_to(std::byte* destination) const {
  if (make_) return make_({destination, size_});
  std::ranges::copy(bytes_, destination);
}

const Blob::Bytes& Blob::bytes() const {
  const std::scoped_lock lock(making_);
  if (bytes_.size() != size_) {
    Bytes made(size_);
    make_(made);
    bytes_ = std::move(made);
  }
  return bytes_;
}

}  // namespace kiln::ir
