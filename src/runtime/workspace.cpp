#include "runtime/workspace.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <utility>

namespace kiln::runtime {
namespace {

constexpr std::int64_t kWorkspaceAlignment = 64;

}  // namespace

void Workspace::trim() noexcept {
  touched_ = std::max(touched_, needed_);
  recent_[calls_++ % recent_.size()] = std::exchange(needed_, 0);
  if (touched_ <= kAlwaysKept) return;
  auto largest = recent_;
  std::ranges::nth_element(largest, largest.begin() + 1, std::greater());
  const std::int64_t kept = std::max(largest[1], kAlwaysKept);
  // The margin spares a sequence that lengthens on every call.
  if (touched_ - kept <= kept / 8) return;
  buffer_.drop_pages_after(kept);
  touched_ = kept;
}

std::int64_t estimate(std::int64_t value) {
  return value == kOverflow ? std::numeric_limits<std::int64_t>::max() : value;
}

std::int64_t checked(std::int64_t size, const Plan& plan, const char* what) {
  if (size != kOverflow) return size;
  throw Error(Error::Kind::resource,
              plan.name + ": " + what + " is too large: it overflows 64 bits");
}

std::int64_t slot_bytes(const Plan& plan, const Frame& frame) {
  std::int64_t bytes = 0;
  for (const Slot& slot : plan.slots)
    bytes = evaluate(Instruction::Code::add, bytes, frame[slot.bytes]);
  return checked(bytes, plan, "the size of the workspace");
}

void place_slots(const Plan& plan, Frame& frame, std::byte* memory) {
  for (const Slot& slot : plan.slots) {
    frame.set_address(slot.address, memory);
    memory += frame[slot.bytes];
  }
}

std::int64_t with_room_to_align(const Plan& plan, std::int64_t bytes) {
  if (bytes == 0) return 0;
  return checked(evaluate(Instruction::Code::add, bytes, kWorkspaceAlignment - 1), plan,
                 "the size of the workspace");
}

std::byte* fit_workspace(const Plan& plan, std::span<std::byte> given, std::int64_t bytes) {
  const std::int64_t needed = with_room_to_align(plan, bytes);
  if (needed > std::ssize(given)) {
    throw Error(Error::Kind::argument,
                fmt::format("{}: the workspace has {} bytes, but this call needs {}", plan.name,
                            given.size(), needed));
  }
  if (needed == 0) return given.data();
  return given.data() + -reinterpret_cast<std::uintptr_t>(given.data()) % kWorkspaceAlignment;
}

}  // namespace kiln::runtime
