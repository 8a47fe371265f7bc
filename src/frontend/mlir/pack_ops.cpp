// `pack` and `unpack`, which moved from the tensor dialect to linalg in MLIR 21.
#include <fmt/core.h>

#include <algorithm>

#include "frontend/mlir/importer.h"
#include "frontend/mlir/ops.h"
#include "ir/packing.h"

namespace kiln::mlir {
namespace {

// The generic form lists the source, the destination, any padding value, then the dynamic tile
// sizes. The custom form has the destination last.
struct Operands {
  std::size_t destination;
  std::optional<std::size_t> padding;
  ir::Packing packing;
};

Operands read_operands(Importer& importer, const Operation& op, bool is_pack) {
  const std::vector<std::int64_t> tiles = op.attribute("static_inner_tiles").integers();
  const std::size_t least = 2 + std::ranges::count(tiles, kDynamic);
  const bool is_padded = is_pack && op.operands.size() > least;
  op.expect_operands(least + is_padded);

  const bool is_generic = op.operand(1).type.is_tensor;
  std::size_t next = is_generic ? 2 : 1;
  Operands operands{is_generic ? 1 : op.operands.size() - 1};
  if (is_padded) operands.padding = next++;
  ir::Packing& packing = operands.packing;
  for (const std::int64_t tile : tiles)
    packing.tiles.push_back(tile == kDynamic ? importer.size(op, next++) : ir::Expr(tile));
  packing.tiled_axes = op.attribute("inner_dims_pos").integers();
  if (const Attribute* order = op.find_attribute("outer_dims_perm"))
    packing.outer_order = order->integers();
  return operands;
}

Vals move_tiles(Importer& importer, const Operation& op) {
  const bool is_pack = op.info->detail == "pack";
  const Operands operands = read_operands(importer, op, is_pack);
  const ir::Packing& packing = operands.packing;
  const Val source = importer.tensor(op, 0);
  const Val destination = importer.tensor(op, operands.destination);
  const int plain_rank = (is_pack ? source : destination)->type.rank();
  const int packed_rank = (is_pack ? destination : source)->type.rank();
  if (const auto error = packing_error(packing, plain_rank)) op.fail("is invalid: " + *error);
  if (packed_rank != plain_rank + std::ssize(packing.tiles) ||
      source->element() != destination->element()) {
    op.fail(fmt::format("with {} tiled axes cannot turn {} into {}", packing.tiles.size(),
                        op.operand(0).type.text(), op.operand(operands.destination).type.text()));
  }

  const ir::Shape shape = importer.result_shape(op, destination->type.shape);
  if (!is_pack) return {unpack(importer.b, source, packing, shape)};
  if (!operands.padding) return {pack(importer.b, source, packing, shape)};
  const Type& padding = op.operand(*operands.padding).type;
  if (padding != op.operand(0).type.element_type())
    op.fail(fmt::format("cannot pad {} with {}", op.operand(0).type.text(), padding.text()));
  return {pack(importer.b, source, packing, shape,
               [&] { return importer.scalar(op, *operands.padding); })};
}

constexpr OpInfo row(std::string_view name) {
  return {name,
          "% padding_value? ( % : $1 ) ; outer_dims_perm? = @outer_dims_perm ; "
          "inner_dims_pos = @inner_dims_pos inner_tiles = [static_inner_tiles] "
          "into % : $0 -> $result",
          Level::tensor,
          move_tiles,
          {},
          name.substr(name.find('.') + 1)};
}

constexpr OpInfo kPackOps[] = {row("linalg.pack"), row("linalg.unpack"), row("tensor.pack"),
                               row("tensor.unpack")};

}  // namespace

std::span<const OpInfo> pack_ops() { return kPackOps; }

}  // namespace kiln::mlir
