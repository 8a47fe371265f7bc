// The library's `pack` and `unpack`, which ir/packing.h builds.
#include "ir/packing.h"

#include <fmt/core.h>

#include "frontend/builder/axes.h"
#include "frontend/builder/emitter.h"
#include "kiln/library.h"

namespace kiln {

using namespace frontend;

namespace {

ir::Packing packing_of(const Tiling& tiling, int plain_rank) {
  ir::Packing packing{.tiles = exprs_of(sizes_of(tiling.tiles))};
  for (const int axis : tiling.axes) packing.tiled_axes.push_back(resolve_axis(axis, plain_rank));
  for (const int axis : tiling.order) packing.outer_order.push_back(resolve_axis(axis, plain_rank));
  if (const auto error = packing_error(packing, plain_rank)) fail(*error);
  return packing;
}

// A tensor that depends on `operands` and the tile sizes. Its requirements are stated at once.
Tensor make_tensor(Nodes operands, const Tiling& tiling, const ir::Shape& shape,
                   const std::vector<ir::Requirement>& requirements, Emit emit) {
  for (const Index& tile : tiling.tiles) operands.push_back(node_of(tile));
  const DType type = operands[0]->type;
  const auto tensor = make_node(Kind::tensor, type, std::move(operands), std::move(emit));
  for (const ir::Expr& size : shape) tensor->shape.push_back(make_size(size, tensor->draft));
  for (const ir::Requirement& needed : requirements) {
    require_sizes(needed.relation, make_size(needed.lhs, tensor->draft),
                  make_size(needed.rhs, tensor->draft), needed.reason);
  }
  return Tensor(tensor);
}

Tensor make_pack(const Tensor& x, const Tiling& tiling, const NodeRef& padding) {
  const NodeRef source = node_of(x);
  const ir::Packing packing = packing_of(tiling, x.rank());
  const ir::Shape plain = exprs_of(source->shape);
  const bool is_padded = padding != nullptr;
  const ir::Shape shape = located([&] { return packed_shape(packing, plain, is_padded); });
  return make_tensor(is_padded ? Nodes{source, padding} : Nodes{source}, tiling, shape,
                     packing_requirements(packing, plain, shape, is_padded),
                     [=](Emitter& out, const ir::Vals&) {
                       std::function<ir::Val()> build;
                       if (padding) build = [&] { return out.body({padding}, {}, {})[0]; };
                       return ir::pack(out.ir, out.tensor(source), packing, shape, build);
                     });
}

}  // namespace

Tensor pack(const Tensor& x, const Tiling& tiling, Caller at) {
  const Call call("pack", at);
  return make_pack(x, tiling, nullptr);
}

Tensor pack(const Tensor& x, const Tiling& tiling, const Operand& padding) {
  const Call call("pack", padding.at);
  const NodeRef value = node_as(padding, x.type());
  if (value->kind == Kind::tensor) fail("the padding must be a number or a scalar, not a tensor");
  check_scope(*value, nullptr);
  return make_pack(x, tiling, value);
}

Tensor unpack(const Tensor& packed, const Tiling& tiling, const Shape& shape, Caller at) {
  const Call call("unpack", at);
  const NodeRef source = node_of(packed);
  Nodes operands = sizes_of(shape);
  const ir::Shape plain = exprs_of(operands);
  const ir::Packing packing = packing_of(tiling, static_cast<int>(plain.size()));
  if (const auto rank = plain.size() + packing.tiles.size(); source->shape.size() != rank) {
    fail(fmt::format("in tiles, the shape {} has rank {}, but the tensor has the shape {}",
                     describe_shape(operands), rank, describe_shape(source->shape)));
  }
  operands.insert(operands.begin(), source);
  const auto requirements =
      located([&] { return packing_requirements(packing, plain, exprs_of(source->shape), true); });
  return make_tensor(operands, tiling, plain, requirements, [=](Emitter& out, const ir::Vals&) {
    return ir::unpack(out.ir, out.tensor(source), packing, plain);
  });
}

}  // namespace kiln
