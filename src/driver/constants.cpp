#include "driver/constants.h"

#include <algorithm>

namespace kiln::driver {

Constants::Memory Constants::borrow(const Blob& blob) const {
  if (const auto found = kept_.find(blob); found != kept_.end()) return found->second;
  auto memory = std::make_shared<const runtime::Buffer>(blob->size(), "a constant");
  blob->copy_to(memory->data());
  return memory;
}

Constants::Blob Constants::adopt(const Memory& memory) {
  const std::span bytes(memory->data(), memory->size());
  Blob blob =
      bytes.size() < ir::Blob::kDeferredFrom
          ? std::make_shared<const ir::Blob>(ir::Blob::Bytes(bytes.begin(), bytes.end()))
          : std::make_shared<const ir::Blob>(
                bytes.size(),
                [memory](auto copy) { std::copy_n(memory->data(), copy.size(), copy.begin()); });
  kept_[blob] = memory;
  return blob;
}

}  // namespace kiln::driver
