// A chain is a group of groups. Each task computes one tile of the last, and of the others just
// what that tile needs, halo included, in scratch memory.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/ir.h"

namespace kiln::passes {

// The part of one parallel loop that a tile needs. If the tile spans [begin, end)
// along `source`, that is [begin * times / over + before, end * times / over + after).
struct Reach {
  int source = 0;  // a shared dimension of the last group
  std::int64_t times = 1;
  std::int64_t over = 1;
  std::int64_t before = 0;
  std::int64_t after = 0;

  std::int64_t size(std::int64_t tile) const { return tile * times / over + after - before; }
};

// By loop. A tile needs all of any other.
using Reaches = std::unordered_map<ir::Val, Reach>;

// For `groups`, which come after those that they read.
Reaches infer_reaches(std::span<const ir::Op* const> groups);

// What a tile must be a multiple of, along each shared dimension of the last group; 0 if it cannot
// be cut there.
std::vector<std::int64_t> tile_units(std::span<const ir::Op* const> groups, const Reaches& reaches);

ir::Shape shared_shape(const ir::Op& group);

}  // namespace kiln::passes
