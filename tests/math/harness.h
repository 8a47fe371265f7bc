// Runs scalar programs over columns of inputs, before and after expand-math.
#pragma once

#include <string>
#include <vector>

#include "analysis/target.h"
#include "math/accuracy.h"

namespace kiln::test {

using Column = std::vector<ir::Scalar>;

struct Machine {
  std::string name;
  Target target;
};

// One for each set of instructions that a real processor has.
const std::vector<Machine>& machines();

// Those with the fewest and the most instructions, and the one that most processors are like.
const Machine& sse2();
const Machine& avx2();
const Machine& avx512();

inline const std::vector<DType> kSmallFloats = {f16,        bf16,   f8E4M3FN,
                                                f8E4M3FNUZ, f8E5M2, f8E5M2FNUZ};

// The verified result of the pass.
ir::Function expanded(const ir::Function& function, const Machine& machine);

// Requires the same bits before and after the pass, except that all NaNs are alike.
void check_exact(const Formula& formula, const std::vector<Column>& operands,
                 const Machine& machine);

// Requires the contract's accuracy, and exactly the right infinities, NaNs and signs of zeros.
void check_accurate(const Formula& formula, const std::vector<Column>& operands,
                    const Machine& machine);

Column reals(DType type, const std::vector<double>& values);
Column every_value(DType type);
Column random_bits(DType type, int count, unsigned seed = 1);
Column uniform(DType type, double low, double high, int count, unsigned seed = 1);

// Zero, the ends of the subnormal and normal ranges, small numbers, infinity and NaN, in both
// signs.
Column specials(DType type);

// Each value, with the bit patterns on either side of it.
Column with_neighbours(const Column& values);
Column join(const std::vector<Column>& parts);

// Columns that hold every way to pick one value from each of `choices`.
std::vector<Column> combinations(const std::vector<Column>& choices);

}  // namespace kiln::test
