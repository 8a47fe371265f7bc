#include "driver/constants.h"

#include <algorithm>
#include <string_view>

namespace kiln::driver {
namespace {

constexpr std::string_view kConstantPurpose = "a constant";

std::int64_t constant_bytes(std::span<const ir::Function> functions) {
  std::size_t bytes = 0;
  for (const ir::Function& function : functions) {
    for (const ir::Op* op : function.body.ops) bytes += op->data ? op->data->size() : 0;
  }
  return static_cast<std::int64_t>(bytes);
}

}  // namespace

Constants::Constants(std::span<const ir::Function> sources) : slab_(constant_bytes(sources)) {}

Constants::Memory Constants::allocate(std::int64_t bytes, bool will_stay) {
  return std::make_shared<const runtime::Buffer>(
      will_stay ? slab_.take(bytes, kConstantPurpose) : runtime::Buffer(bytes, kConstantPurpose));
}

Constants::Memory Constants::keep(const Blob& blob) {
  if (const auto found = kept_.find(blob); found != kept_.end()) return found->second;
  const Memory memory = allocate(static_cast<std::int64_t>(blob->size()), /*will_stay=*/true);
  blob->copy_to(memory->data());
  return kept_[blob] = memory;
}

Constants::Memory Constants::borrow(const Blob& blob) const {
  if (const auto found = kept_.find(blob); found != kept_.end()) return found->second;
  auto memory = std::make_shared<const runtime::Buffer>(blob->size(), kConstantPurpose);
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
