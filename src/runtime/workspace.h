// The memory and the layout of a call's temporaries, whose sizes may have overflowed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "runtime/frame.h"
#include "runtime/memory.h"

namespace kiln::runtime {

// Temporary memory on the host that a context keeps between calls. It keeps its addresses, so that
// no warm call allocates, but hands back the pages that recent calls have not needed twice.
class Workspace {
 public:
  // At least `bytes`, for the current call.
  std::byte* reserve(std::int64_t bytes, std::string_view purpose) {
    needed_ = bytes;
    return buffer_.reserve(bytes, purpose);
  }

  void end_call() noexcept {
    if (buffer_.size() > kAlwaysKept) trim();
  }

 private:
  static constexpr std::int64_t kAlwaysKept = std::int64_t{64} << 20;

  void trim() noexcept;

  Buffer buffer_;
  std::int64_t needed_ = 0;
  std::int64_t touched_ = 0;               // the bytes after these have no pages
  std::array<std::int64_t, 64> recent_{};  // the needs of the latest calls, as a ring
  std::size_t calls_ = 0;
};

// An estimate that overflows is only very large, but a size that does is a resource error.
std::int64_t estimate(std::int64_t value);
std::int64_t checked(std::int64_t size, const Plan& plan, const char* what);

std::int64_t slot_bytes(const Plan& plan, const Frame& frame);

// Gives the slots their addresses, from `memory` on.
void place_slots(const Plan& plan, Frame& frame, std::byte* memory);

// What a workspace that the caller gives must have, in order to hold `bytes`.
std::int64_t with_room_to_align(const Plan& plan, std::int64_t bytes);

// The aligned start of `bytes` in the caller's workspace. Throws if that is too small.
std::byte* fit_workspace(const Plan& plan, std::span<std::byte> given, std::int64_t bytes);

}  // namespace kiln::runtime
