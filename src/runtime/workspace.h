// Sizes that may have overflowed, and the layout of a call's temporaries. For every executor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/frame.h"

namespace kiln::runtime {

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
