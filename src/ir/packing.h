// Moves a tensor into tiles and back. Each direction is a generic, so inlining fuses it with its
// neighbours and cancels a pair. With tiles of 8 along axis 0:
//
//   pack:    generic (o < ceildiv(M, 8), j < N, i < 8) { 8*o + i < M ? %x[8*o + i, j] : padding }
//   unpack:  generic (m < M, j < N) { %p[m / 8, j, m % 8] }
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ir/builder.h"

namespace kiln::ir {

// A packed tensor has an outer axis for each plain axis, and then an inner one for each tile.
struct Packing {
  std::vector<std::int64_t> tiled_axes;
  Shape tiles;                            // one for each tiled axis
  std::vector<std::int64_t> outer_order;  // the plain axis of each outer one; empty keeps them
};

// What is wrong with packing a tensor of this rank so, if anything. The rest assumes nothing is.
std::optional<std::string> packing_error(const Packing& packing, int plain_rank);

Shape packed_shape(const Packing& packing, const Shape& plain, bool is_padded);

// What `pack` and `unpack` require, for a frontend that wants to say so before it builds them.
std::vector<Requirement> packing_requirements(const Packing& packing, const Shape& plain,
                                              const Shape& packed, bool is_padded);

// `padding` builds a scalar in the generic's body. Without it, the tiles must divide their axes.
Val pack(Builder& builder, Val plain, const Packing& packing, const Shape& shape,
         const std::function<Val()>& padding = {});

// Drops any padding.
Val unpack(Builder& builder, Val packed, const Packing& packing, const Shape& shape);

}  // namespace kiln::ir
