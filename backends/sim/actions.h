// The steps that are not arithmetic: accesses, synchronization, and what lanes do together.
#pragma once

#include <string_view>

#include "sim/kernel.h"

namespace kiln::sim {

void set_constant(const Step& step, Warp& warp);  // to `immediate`
void set_argument(const Step& step, Warp& warp);  // to the argument number `immediate`
void move_active_lanes(const Step& step, Warp& warp);
void load_value(const Step& step, Warp& warp);   // in: the address
void store_value(const Step& step, Warp& warp);  // in: the address, then the value
void release_fence(const Step& step, Warp& warp);
void reach_unreachable(const Step& step, Warp& warp);

// The action of a vendor's intrinsic, named without its types; null if there is none. Its step's
// inputs are all the arguments in order.
Action find_intrinsic(std::string_view name);

// The same for a matrix instruction, whose step takes the factors as elements of `factor_bits`.
struct MatrixInstruction {
  Action run = nullptr;
  int factor_bits = 0;
};
MatrixInstruction find_matrix_instruction(std::string_view name, std::string_view chip);

// The bits of a sum as an i32, which wraps, or as an f32.
std::uint32_t accumulator_bits(double sum, bool is_integer);

// An input that is the same in every lane.
Word uniform(const Step& step, Warp& warp, int input);

void check_alignment(Word address, int alignment);

// Throws unless every lane is active, as it must be for `what`.
void require_whole_warp(Warp& warp, const char* what);

}  // namespace kiln::sim
