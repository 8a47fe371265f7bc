// Sees through the index expressions of reshapes, repeats and small strides, for the vectorizer.
#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"

namespace kiln::analysis {

// An expression as a part that all lanes share, and a fixed amount for each lane. With 8 lanes,
// k / 2 is 4 * trip + lane / 2, and all of k / 32 is shared.
struct LanePattern {
  ir::Val trip;  // the number of the vector
  ir::Val lane;
  ir::Expr shared;
  ir::Expr own;                       // over `lane` alone
  std::vector<std::int64_t> amounts;  // its values

  // Whether the lanes read a few runs of nearly consecutive elements.
  bool is_compact() const;
};

// For a loop over `index` that is run `lanes` at a time.
std::optional<LanePattern> lane_pattern(ir::Builder& b, const ir::Expr& expr, ir::Val index,
                                        int lanes);

// Whether there is such a pattern, and it is compact.
bool has_compact_lanes(const ir::Expr& expr, ir::Val index, int lanes);

// Whether a few loads, of at most as many elements as there are amounts, cover them.
bool is_one_run(std::span<const std::int64_t> amounts);

// The shuffles that each vector takes when `count` interleaved sequences are parted, or joined.
int shuffles_to_interleave(int count);

}  // namespace kiln::analysis
