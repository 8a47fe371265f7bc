// The sizes and values that a program is checked on when it is given none.
#pragma once

#include <cstdint>

#include "check/sizes.h"

namespace kiln::checking {

enum class Values : std::uint8_t {
  whole,     // small whole numbers, whose sums are exact in any order, so one lost term shows
  real,      // from -2 to 2, with all their bits, so a lost rounding shows
  positive,  // from 0 to 2, for logarithms and roots
};

struct Trial {
  Symbols sizes;
  Values values;
};

// Short rows first, then sizes around a vector's length, then each dimension long enough to be
// split, and last an empty one. Throws if no sizes are found that meet the requirements.
std::vector<Trial> plan_trials(const ir::Function& function, const Symbols& fixed);

// Integers that reach a subscript lie inside that axis. Every integer's magnitude is below `limit`.
std::vector<Array> random_arguments(const ir::Function& function, const Trial& trial,
                                    std::int64_t limit, std::uint64_t seed);

}  // namespace kiln::checking
