#include "ir/packing.h"

#include <fmt/core.h>

#include <algorithm>

namespace kiln::ir {
namespace {

std::optional<std::string> axes_error(const std::vector<std::int64_t>& axes, int rank,
                                      std::string_view list) {
  for (const std::int64_t axis : axes) {
    if (axis < 0 || axis >= rank)
      return fmt::format("{} has axis {} of a tensor of rank {}", list, axis, rank);
    if (std::ranges::count(axes, axis) > 1) return fmt::format("{} has axis {} twice", list, axis);
  }
  return std::nullopt;
}

std::size_t plain_axis(const Packing& packing, std::size_t outer) {
  return packing.outer_order.empty() ? outer : packing.outer_order[outer];
}

// For each plain axis. One that is not tiled has tiles of 1.
Shape tile_by_axis(const Packing& packing, std::size_t rank) {
  Shape tiles(rank, 1);
  for (std::size_t k = 0; k < packing.tiles.size(); ++k)
    tiles[packing.tiled_axes[k]] = packing.tiles[k];
  return tiles;
}

// The two shapes of a pack or an unpack, and what lies between them.
struct Tiled {
  explicit Tiled(const Op& op) : plain(op.operands[0]->type.shape), packed(extents(op.loops)) {
    if (op.code == Opcode::unpack) std::swap(plain, packed);
    tiles.assign(plain.size(), 1);
    for (std::size_t k = plain.size(); k < packed.size(); ++k) tiles[op.plain_axes[k]] = packed[k];
  }

  Shape plain;
  Shape packed;
  Shape tiles;  // for each plain axis
};

void require_sizes(Builder& b, const Packing& packing, const Shape& plain, const Shape& packed,
                   bool is_padded) {
  for (const Requirement& needed : packing_requirements(packing, plain, packed, is_padded))
    b.require(needed.relation, needed.lhs, needed.rhs, needed.reason);
}

}  // namespace

std::optional<std::string> packing_error(const Packing& packing, int plain_rank) {
  const auto& [axes, tiles, order] = packing;
  if (axes.size() != tiles.size())
    return fmt::format("there are {} tile sizes for {} tiled axes", tiles.size(), axes.size());
  if (!order.empty() && std::ssize(order) != plain_rank)
    return fmt::format("the outer order has {} of {} axes", order.size(), plain_rank);
  if (plain_rank + std::ssize(axes) > kMaxRank) {
    return fmt::format("the packed tensor would have rank {}, but the limit is {}",
                       plain_rank + axes.size(), kMaxRank);
  }
  for (const Expr& tile : tiles) {
    if (const auto size = tile.as_constant(); size && (*size < 1 || *size > kMaxDimension))
      return fmt::format("a tile size must be from 1 to 2^48, but is {}", *size);
  }
  if (auto error = axes_error(axes, plain_rank, "the list of tiled axes")) return error;
  return axes_error(order, plain_rank, "the outer order");
}

std::vector<int> plain_axes(const Packing& packing, std::size_t plain_rank) {
  std::vector<int> axes;
  while (axes.size() < plain_rank)
    axes.push_back(static_cast<int>(plain_axis(packing, axes.size())));
  axes.insert(axes.end(), packing.tiled_axes.begin(), packing.tiled_axes.end());
  return axes;
}

Shape packed_shape(const Packing& packing, const Shape& plain, bool is_padded) {
  const Shape tiles = tile_by_axis(packing, plain.size());
  Shape shape;
  for (std::size_t outer = 0; outer < plain.size(); ++outer) {
    const std::size_t axis = plain_axis(packing, outer);
    shape.push_back((is_padded ? ceildiv : floordiv)(plain[axis], tiles[axis]));
  }
  shape.insert(shape.end(), packing.tiles.begin(), packing.tiles.end());
  return shape;
}

std::vector<Requirement> packing_requirements(const Packing& packing, const Shape& plain,
                                              const Shape& packed, bool is_padded) {
  std::vector<Requirement> all;
  for (std::size_t k = 0; k < packing.tiles.size(); ++k) {
    const Expr& tile = packing.tiles[k];
    const std::int64_t axis = packing.tiled_axes[k];
    const auto must = [&](std::string_view what) {
      return fmt::format("the tile size along axis {} must {}", axis, what);
    };
    all.push_back({Relation::at_most, 1, tile, must("be positive")});
    if (range(tile).high > kMaxDimension)  // or counting the tiles could wrap
      all.push_back({Relation::at_most, tile, kMaxDimension, must("be at most 2^48")});
    all.push_back({Relation::equal, packed[plain.size() + k], tile,
                   fmt::format("packed axis {} must be as long as a tile", plain.size() + k)});
    if (!is_padded) {
      all.push_back({Relation::multiple_of, plain[axis], tile,
                     must("divide it, since there is no padding value")});
    }
  }
  const Shape expected = packed_shape(packing, plain, is_padded);
  for (std::size_t outer = 0; outer < plain.size(); ++outer) {
    const std::size_t axis = plain_axis(packing, outer);
    const bool is_tiled = std::ranges::count(packing.tiled_axes, axis) > 0;
    all.push_back({Relation::equal, packed[outer], expected[outer],
                   fmt::format("packed axis {} must count the {} along plain axis {}", outer,
                               is_tiled ? "tiles" : "elements", axis)});
  }
  return all;
}

Val pack(Builder& b, Val plain, const Packing& packing, const Shape& shape,
         const std::function<Val()>& padding) {
  require_sizes(b, packing, plain->type.shape, shape, padding != nullptr);
  Vals operands{plain};
  if (padding) operands.push_back(b.generic({}, [&](std::span<const Val>) { return padding(); }));
  return b.packing(Opcode::pack, operands, plain_axes(packing, plain->type.rank()), shape);
}

Val unpack(Builder& b, Val packed, const Packing& packing, const Shape& shape) {
  require_sizes(b, packing, shape, packed->type.shape, true);
  return b.packing(Opcode::unpack, {packed}, plain_axes(packing, shape.size()), shape);
}

std::vector<Expr> packed_subscripts(const Op& op, const std::vector<Expr>& at) {
  const Shape tiles = Tiled(op).tiles;
  std::vector<Expr> packed;
  for (const int axis : op.plain_axes)
    packed.push_back((packed.size() < at.size() ? floordiv : mod)(at[axis], tiles[axis]));
  return packed;
}

std::vector<Expr> source_subscripts(const Op& op) {
  if (op.code == Opcode::unpack) return packed_subscripts(op, as_exprs(op.loops));
  std::vector<Expr> at(op.operands[0]->type.rank());
  for (int k = 0; k < op.rank; ++k)
    at[op.plain_axes[k]] = at[op.plain_axes[k]] * op.loops[k]->end + op.loops[k];
  return at;
}

Fit fit_of(const Op& op, const Prover& prover) {
  const auto [plain, packed, tiles] = Tiled(op);
  Fit fit = Fit::exact;
  for (std::size_t outer = 0; outer < plain.size(); ++outer) {
    const Expr& size = plain[op.plain_axes[outer]];
    const Expr& tile = tiles[op.plain_axes[outer]];
    if (packed[outer] * tile == size) continue;
    if (!prover.non_negative(tile - 1)) return Fit::unknown;
    const bool divides = mod(size, tile) == 0;
    if (packed[outer] != ceildiv(size, tile) && !(divides && packed[outer] == floordiv(size, tile)))
      return Fit::unknown;
    if (!divides) fit = Fit::padded;
  }
  return fit;
}

bool is_transform(Val tensor) {
  constexpr std::size_t kFewestReads = 3;
  if (!tensor->is(Opcode::generic)) return false;
  Vals sources;
  for (const Op* op : tensor->def->body().ops) {
    if (op->code == Opcode::read) sources.push_back(op->operands[0]);
  }
  return sources.size() >= kFewestReads &&
         std::ranges::count(sources, sources[0]) == std::ssize(sources);
}

const Op* packed_view(const Op& op) {
  if (op.code == Opcode::pack && is_transform(op.operands[0])) return op.operands[0]->def;
  if (op.code != Opcode::pack || !op.operands[0]->is(Opcode::generic)) return nullptr;
  const Region& body = op.operands[0]->def->body();
  return body.ops.size() == 1 && body.yields[0]->is(Opcode::read) ? op.operands[0]->def : nullptr;
}

}  // namespace kiln::ir
