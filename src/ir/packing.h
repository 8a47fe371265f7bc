// Moves a tensor into tiles and back. A packed tensor has an outer axis for each plain axis, in any
// order, and then an inner one for each tile. `Op::plain_axes` lists the plain axis of each:
//
//   %p = pack %x along [1, 0, 0] into f32[N, (M + 7) / 8, 8]     // %p[j, o, i] is %x[8*o + i, j]
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ir/bounds.h"
#include "ir/builder.h"

namespace kiln::ir {

// As the frontends give it.
struct Packing {
  std::vector<std::int64_t> tiled_axes;
  Shape tiles;                            // one for each tiled axis
  std::vector<std::int64_t> outer_order;  // the plain axis of each outer one; empty keeps them
};

// What is wrong with packing a tensor of this rank so, if anything. The rest assumes nothing is.
std::optional<std::string> packing_error(const Packing& packing, int plain_rank);

std::vector<int> plain_axes(const Packing& packing, std::size_t plain_rank);
Shape packed_shape(const Packing& packing, const Shape& plain, bool is_padded);

// What `pack` and `unpack` require, for a frontend that wants to say so before it builds them.
std::vector<Requirement> packing_requirements(const Packing& packing, const Shape& plain,
                                              const Shape& packed, bool is_padded);

// `padding` builds a scalar in a body. Without it, the tiles must divide their axes.
Val pack(Builder& builder, Val plain, const Packing& packing, const Shape& shape,
         const std::function<Val()>& padding = {});

// Drops any padding.
Val unpack(Builder& builder, Val packed, const Packing& packing, const Shape& shape);

// ---- Of a pack or an unpack ----

// Where the packed tensor has the element that the plain one has `at`.
std::vector<Expr> packed_subscripts(const Op& op, const std::vector<Expr>& at);

// The element of its source that each point of its loops takes. It may be out of range.
std::vector<Expr> source_subscripts(const Op& op);

// How the tiles cover the plain tensor.
enum class Fit : std::uint8_t { exact, padded, unknown };
Fit fit_of(const Op& op, const Prover& prover);

// Whether `tensor` is a generic that computes each element from several of one other tensor, as
// the filter of Winograd's method is. It costs the same in any layout.
bool is_transform(Val tensor);

// If `op` is a pack of such a generic, or of one that only reads, that generic.
const Op* packed_view(const Op& op);

}  // namespace kiln::ir
