// The tensor dialect. Every view is a generic that reads through index expressions.
#include <fmt/core.h>

#include <algorithm>

#include "frontend/mlir/importer.h"
#include "frontend/mlir/ops.h"
#include "ir/bounds.h"
#include "ir/places.h"

namespace kiln::mlir {
namespace {

using ir::Builder;
using ir::Relation;
using ir::Shape;

// A list of sizes, in which each `kDynamic` stands for the next operand.
Shape mixed_sizes(Importer& importer, const Operation& op, const std::vector<std::int64_t>& list,
                  std::size_t& next) {
  Shape sizes;
  for (const std::int64_t size : list)
    sizes.push_back(size == kDynamic ? importer.size(op, next++) : Expr(size));
  return sizes;
}

// For an op whose operands from `first` on are the dynamic sizes of its result.
Shape declared_shape(Importer& importer, const Operation& op, std::size_t first) {
  const std::vector<std::int64_t>& sizes = op.result_type().shape;
  op.expect_operands(first + std::ranges::count(sizes, kDynamic));
  return importer.result_shape(op, mixed_sizes(importer, op, sizes, first));
}

// An attribute with one entry for each axis of `tensor`.
std::vector<std::int64_t> per_axis(const Operation& op, std::string_view name, std::size_t rank) {
  std::vector<std::int64_t> list = op.attribute(name).integers();
  if (list.size() != rank)
    op.fail(fmt::format("has a list of {} entries for a tensor of rank {}", list.size(), rank));
  return list;
}

std::vector<Expr> subscripts(Importer& importer, const Operation& op, std::size_t tensor) {
  const int rank = importer.tensor(op, tensor)->type.rank();
  if (op.operands.size() != tensor + 1 + rank) {
    op.fail(fmt::format("has {} subscripts for {}", op.operands.size() - tensor - 1,
                        op.operand(tensor).type.text()));
  }
  std::vector<Expr> point;
  for (int axis = 0; axis < rank; ++axis)
    point.push_back(importer.subscript(op, tensor + 1 + axis));
  return point;
}

Val read(Builder& b, Val tensor, Point point) {
  return b.read(tensor, {point.begin(), point.end()});
}

Val both(Builder& b, Val x, Val y) { return b.scalar(Opcode::bit_and, {x, y}); }

// `choice(position)`, for a position in [0, count).
Val pick(Builder& b, const Expr& position, int count, const std::function<Val(int)>& choice) {
  Val picked = choice(count - 1);
  for (int i = count - 2; i >= 0; --i)
    picked = b.select(b.scalar(Opcode::eq, {b.index(position), b.index(i)}), choice(i), picked);
  return picked;
}

// ---- Sizes and elements ----

Vals dim(Importer& importer, const Operation& op) {
  const Shape& shape = importer.tensor(op, 0)->type.shape;
  const int rank = static_cast<int>(shape.size());
  const Expr axis = importer.subscript(op, 1);
  const auto known = importer.scalar(op, 1)->as_constant();
  if (rank == 0 || (known && known->bits >= shape.size())) {
    op.fail(fmt::format("asks for axis {} of {}", known ? known->as_signed() : 0,
                        op.operand(0).type.text()));
  }
  if (known) return {importer.b.index(shape[known->bits])};
  importer.check(
      [&] { return importer.b.in_range(importer.subscript(op, 1), rank); },
      fmt::format("'tensor.dim' asks for an axis that '{}' does not have: its rank is {}",
                  op.operand(0).name, rank));
  return {pick(importer.b, axis, rank, [&](int i) { return importer.b.index(shape[i]); })};
}

Vals rank(Importer& importer, const Operation& op) {
  return {importer.b.index(importer.tensor(op, 0)->type.rank())};
}

Vals extract(Importer& importer, const Operation& op) {
  return {
      importer.b.read(importer.tensor(op, 0), subscripts(importer, op, 0), /*is_checked=*/true)};
}

// An insertion is a view, which fuses with its readers, unless it can write to the caller's memory.
bool is_in_place(Builder& b, Val destination) {
  return destination->is(Opcode::scatter) || ir::is_aliased(b.function(), destination);
}

Vals as_values(Builder& b, Point subscripts) {
  Vals values;
  for (const Expr& subscript : subscripts) values.push_back(b.index(subscript));
  return values;
}

// Whether the place of a `tensor.insert` neither comes from data nor is always outside.
bool has_plain_place(Importer& importer, const Operation& op) {
  const Shape& shape = importer.tensor(op, 1)->type.shape;
  bool is_plain = true;
  importer.view({}, [&](Point) {
    const std::vector<Expr> place = subscripts(importer, op, 1);
    is_plain = std::ranges::equal(place, shape, [](const Expr& at, const Expr& size) {
      return range(at).is_bounded() && range(at).high >= 0 && range(at - size).low < 0;
    });
    return importer.b.index(0);
  });
  return is_plain;
}

Vals insert(Importer& importer, const Operation& op) {
  Builder& b = importer.b;
  const Val destination = importer.tensor(op, 1);
  if (op.operand(0).type != op.operand(1).type.element_type())
    op.fail(
        fmt::format("cannot put {} into {}", op.operand(0).type.text(), op.operand(1).type.text()));
  if (is_in_place(b, destination) || !has_plain_place(importer, op)) {
    return {b.scatter(
        destination, {},
        [&](std::span<const Val>) { return as_values(b, subscripts(importer, op, 1)); },
        [&](std::span<const Val>, Val) { return importer.scalar(op, 0); }, /*is_checked=*/true)};
  }
  return {importer.view(destination->type.shape, [&](Point point) {
    const std::vector<Expr> target = subscripts(importer, op, 1);
    Val here = b.integer(i1, 1);
    for (std::size_t axis = 0; axis < point.size(); ++axis)
      here = both(b, here, b.scalar(Opcode::eq, {b.index(point[axis]), b.index(target[axis])}));
    return b.select(here, importer.scalar(op, 0), read(b, destination, point));
  })};
}

// ---- New tensors ----

Vals empty(Importer& importer, const Operation& op) {
  return {importer.b.fill(declared_shape(importer, op, 0), {op.result_type().element})};
}

Vals splat(Importer& importer, const Operation& op) {
  return {importer.view(declared_shape(importer, op, 1),
                        [&](Point) { return importer.scalar(op, 0); })};
}

Val run_at(Importer& importer, const Operation& op, Point point, Val guard = nullptr) {
  return importer.run_region(op, op.region(), as_values(importer.b, point),
                             {op.result_type().element}, guard)[0];
}

Vals generate(Importer& importer, const Operation& op) {
  return importer.generate(declared_shape(importer, op, 0), 1, [&](Point point, const Vals&) {
    return Vals{run_at(importer, op, point)};
  });
}

Vals from_elements(Importer& importer, const Operation& op) {
  const Type& type = op.result_type();
  const Shape shape(type.shape.begin(), type.shape.end());
  if (std::ranges::count(type.shape, kDynamic) > 0 || product(shape) != std::ssize(op.operands))
    op.fail(fmt::format("has {} elements for {}", op.operands.size(), type.text()));
  if (op.operands.empty()) return {importer.b.fill(shape, {type.element})};
  return {importer.view(shape, [&](Point point) {
    return pick(importer.b, linearize(point, shape), static_cast<int>(op.operands.size()),
                [&](int i) { return importer.scalar(op, i); });
  })};
}

// ---- Reshapes ----

Vals tensor_cast(Importer& importer, const Operation& op) {
  const Val source = importer.tensor(op, 0);
  const Shape shape = importer.result_shape(op, source->type.shape);
  if (shape == source->type.shape) return {source};
  return {importer.view(shape, [&](Point point) { return read(importer.b, source, point); })};
}

// Appends the subscripts of the row-major element `offset`.
void delinearize(const Expr& offset, std::span<const Expr> shape, std::vector<Expr>& subscripts) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Expr above = floordiv(offset, product(shape.subspan(axis + 1)));
    subscripts.push_back(axis == 0 ? above : mod(above, shape[axis]));
  }
}

// Consecutive axes of the longer shape that make one axis of the shorter.
struct Group {
  std::size_t first;
  std::size_t count;

  template <typename Axes>
  Point of(const Axes& axes) const {
    return Point(axes).subspan(first, count);
  }
};

std::vector<Group> reassociation(const Operation& op, int long_rank, int short_rank) {
  std::vector<Group> groups;
  std::int64_t next = 0;
  bool valid = true;
  for (const Attribute& list : op.attribute("reassociation").elements()) {
    const std::vector<std::int64_t> axes = list.integers();
    groups.push_back({static_cast<std::size_t>(next), axes.size()});
    valid &= !axes.empty();
    for (const std::int64_t axis : axes) valid &= axis == next++;
  }
  if (!valid || std::ssize(groups) != short_rank || (next != long_rank && short_rank > 0))
    op.fail(fmt::format("must divide {} axes into {} groups, in order", long_rank, short_rank));
  return groups;
}

void keep_count(Importer& importer, const Operation& op, Point before, Point after) {
  importer.require_equal(product(after), product(before), [&] {
    return fmt::format("'{}' must keep the number of elements of '{}'", op.info->name,
                       op.operand(0).name);
  });
}

Vals collapse_shape(Importer& importer, const Operation& op) {
  const Val source = importer.tensor(op, 0);
  const Shape& from = source->type.shape;
  const std::vector<Group> groups = reassociation(op, source->type.rank(), op.result_type().rank());
  if (groups.empty()) keep_count(importer, op, from, {});
  Shape shape;
  for (const Group& group : groups) shape.push_back(product(group.of(from)));
  return {importer.view(importer.result_shape(op, shape), [&](Point point) {
    std::vector<Expr> at;
    for (std::size_t axis = 0; axis < groups.size(); ++axis)
      delinearize(point[axis], groups[axis].of(from), at);
    at.resize(from.size());
    return importer.b.read(source, at);
  })};
}

// Before MLIR 19 there was no `output_shape`, and a group had at most one dynamic size.
Shape infer_expanded(const Operation& op, const Shape& from, const std::vector<Group>& groups) {
  const std::vector<std::int64_t>& written = op.result_type().shape;
  Shape shape;
  for (const std::int64_t size : written) shape.push_back(size == kDynamic ? 1 : size);
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const auto sizes = std::span(written).subspan(groups[i].first, groups[i].count);
    if (std::ranges::count(sizes, kDynamic) > 1) op.fail("needs an 'output_shape'");
    if (const auto open = std::ranges::find(sizes, kDynamic); open != sizes.end())
      shape[groups[i].first + (open - sizes.begin())] =
          floordiv(from[i], product(groups[i].of(shape)));
  }
  return shape;
}

Vals expand_shape(Importer& importer, const Operation& op) {
  const Val source = importer.tensor(op, 0);
  const Shape& from = source->type.shape;
  const int rank = op.result_type().rank();
  const std::vector<Group> groups = reassociation(op, rank, source->type.rank());
  std::size_t next = 1;
  const Shape shape = importer.result_shape(
      op, op.find_attribute("static_output_shape")
              ? mixed_sizes(importer, op, per_axis(op, "static_output_shape", rank), next)
              : infer_expanded(op, from, groups));
  if (groups.empty()) keep_count(importer, op, {}, shape);
  for (std::size_t axis = 0; axis < groups.size(); ++axis)
    keep_count(importer, op, {&from[axis], 1}, groups[axis].of(shape));
  return {importer.view(shape, [&](Point point) {
    std::vector<Expr> at;
    for (const Group& group : groups) at.push_back(linearize(group.of(point), group.of(shape)));
    return importer.b.read(source, at);
  })};
}

Vals reshape(Importer& importer, const Operation& op) {
  const Val source = importer.tensor(op, 0);
  const Val sizes = importer.tensor(op, 1);
  const int rank = op.result_type().rank();
  if (sizes->type.shape != Shape{rank} || is_float(sizes->element()))
    op.fail(fmt::format("needs {} integer sizes, but got {}", rank, op.operand(1).type.text()));
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) shape.push_back(importer.sizes.read_size(sizes, {axis}));
  shape = importer.result_shape(op, shape);
  keep_count(importer, op, source->type.shape, shape);
  return {importer.view(shape, [&](Point point) {
    std::vector<Expr> at;
    delinearize(linearize(point, shape), source->type.shape, at);
    return importer.b.read(source, at);
  })};
}

// ---- Slices ----

// The part of the operand `whole` that the lists and operands after it describe.
class Slice {
 public:
  Slice(Importer& importer, const Operation& op, std::size_t whole, const Type& part)
      : importer_(importer), op_(op) {
    const Shape& shape = importer.tensor(op, whole)->type.shape;
    std::size_t next = whole + 1;
    for (const std::int64_t offset : per_axis(op, "static_offsets", shape.size())) {
      offsets_.push_back(offset == kDynamic ? Offset{importer.known(op, next), next}
                                            : Offset{offset});
      if (offset == kDynamic) ++next;
    }
    const std::vector<std::int64_t> written = per_axis(op, "static_sizes", shape.size());
    sizes = mixed_sizes(importer, op, written, next);
    strides = mixed_sizes(importer, op, per_axis(op, "static_strides", shape.size()), next);
    find_kept_axes(written, part);
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      require_inside(axis, shape[axis], op.operand(whole).name);
  }

  // In the open body, since an offset may be a kernel's result.
  Expr offset(std::size_t axis) const {
    const auto& [known, operand] = offsets_[axis];
    return known ? *known : importer_.subscript(op_, operand);
  }

  // Where an element of the part lies in the whole.
  std::vector<Expr> locate(Point point) const {
    std::vector<Expr> at;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) at.push_back(offset(axis));
    for (std::size_t i = 0; i < point.size(); ++i)
      at[kept[i]] = at[kept[i]] + point[i] * strides[kept[i]];
    return at;
  }

  Shape sizes;
  Shape strides;
  std::vector<std::size_t> kept;  // the axes that the part has; it may lack some of size 1

 private:
  struct Offset {
    std::optional<Expr> known;
    std::size_t operand = 0;
  };

  void find_kept_axes(const std::vector<std::int64_t>& written, const Type& part) {
    std::size_t to_drop = written.size() - std::min(written.size(), part.shape.size());
    for (std::size_t axis = 0; axis < written.size(); ++axis) {
      const bool matches =
          kept.size() < part.shape.size() && part.shape[kept.size()] == written[axis];
      if (!matches && written[axis] == 1 && to_drop > 0) {
        --to_drop;
      } else {
        kept.push_back(axis);
      }
    }
    if (kept.size() != part.shape.size())
      op_.fail(fmt::format("has sizes that do not fit {}", part.text()));
  }

  void require_inside(std::size_t axis, const Expr& limit, std::string_view name) {
    Builder& b = importer_.b;
    const auto must = [&](std::string_view what) {
      return fmt::format("the slice must {} axis {} of '{}'", what, axis, name);
    };
    const Expr& size = sizes[axis];
    b.require(Relation::at_most, 0, size, must("not have a negative size along"));
    const Expr span = (size - 1) * strides[axis];
    const std::optional<Expr>& first = offsets_[axis].known;
    if (!first) {
      const auto is_inside = [&] {
        const Val ends =
            both(b, b.in_range(offset(axis), limit), b.in_range(offset(axis) + span, limit));
        return b.scalar(Opcode::bit_or, {ends, b.scalar(Opcode::eq, {b.index(size), b.index(0)})});
      };
      importer_.check(is_inside, must("lie inside"));
    } else if (strides[axis].as_constant() > 0) {
      b.require(Relation::at_most, 0, *first, must("start inside"));
      // Settles the start by itself, where a huge one would make the end wrap.
      if (!range(*first).is_bounded())
        b.require(Relation::at_most, *first, limit, must("start inside"));
      if (!range(size).is_bounded()) b.require(Relation::at_most, size, limit, must("end inside"));
      b.require(Relation::at_most, *first + span + 1, limit, must("end inside"));
    } else {
      const Expr used = min(size, 1);
      for (const Expr& end : {*first, *first + span}) {
        b.require(Relation::at_most, 0, end * used, must("lie inside"));
        b.require(Relation::at_most, (end + 1) * used, limit, must("lie inside"));
      }
    }
  }

  Importer& importer_;
  const Operation& op_;
  std::vector<Offset> offsets_;
};

Vals extract_slice(Importer& importer, const Operation& op) {
  const Slice slice(importer, op, 0, op.result_type());
  Shape shape;
  for (const std::size_t axis : slice.kept) shape.push_back(slice.sizes[axis]);
  return {importer.view(importer.result_shape(op, shape), [&](Point point) {
    return importer.b.read(importer.tensor(op, 0), slice.locate(point));
  })};
}

Vals insert_slice(Importer& importer, const Operation& op) {
  Builder& b = importer.b;
  const Val part = importer.tensor(op, 0);
  const Val whole = importer.tensor(op, 1);
  const Slice slice(importer, op, 1, op.operand(0).type);
  for (std::size_t i = 0; i < slice.kept.size(); ++i) {
    importer.require_equal(part->type.shape[i], slice.sizes[slice.kept[i]], [&] {
      return fmt::format("axis {} of '{}' must be as long as the slice that it fills", i,
                         op.operand(0).name);
    });
  }
  for (const Expr& stride : slice.strides) {
    if (range(stride).high >= 0)
      b.require(Relation::at_most, 1, stride, "the stride of an insertion must be positive");
  }
  if (part->element() == whole->element() && is_in_place(b, whole)) {
    return {b.scatter(
        whole, part->type.shape,
        [&](std::span<const Val> at) { return as_values(b, slice.locate(ir::as_exprs(at))); },
        [&](std::span<const Val> at, Val) { return b.read(part, ir::as_exprs(at)); })};
  }
  return {importer.view(whole->type.shape, [&](Point point) {
    Val inside = b.integer(i1, 1);
    std::vector<Expr> steps;
    for (std::size_t axis = 0; axis < point.size(); ++axis) {
      const int sign = range(slice.strides[axis]).high < 0 ? -1 : 1;
      const Expr distance = sign * (point[axis] - slice.offset(axis));
      const Expr stride = sign * slice.strides[axis];
      steps.push_back(floordiv(distance, stride));
      inside = both(b, inside, b.in_range(steps.back(), slice.sizes[axis]));
      inside = both(b, inside, b.scalar(Opcode::eq, {b.index(mod(distance, stride)), b.index(0)}));
    }
    std::vector<Expr> at;
    for (const std::size_t axis : slice.kept) at.push_back(steps[axis]);
    return b.select(inside, b.read(part, at), read(b, whole, point));
  })};
}

Vals pad(Importer& importer, const Operation& op) {
  Builder& b = importer.b;
  const Val source = importer.tensor(op, 0);
  const Shape& from = source->type.shape;
  std::size_t next = 1;
  const Shape low = mixed_sizes(importer, op, per_axis(op, "static_low", from.size()), next);
  Shape shape = mixed_sizes(importer, op, per_axis(op, "static_high", from.size()), next);
  for (std::size_t axis = 0; axis < from.size(); ++axis)
    shape[axis] = low[axis] + from[axis] + shape[axis];
  return importer.generate(importer.result_shape(op, shape), 1, [&](Point point, const Vals&) {
    Val inside = b.integer(i1, 1);
    std::vector<Expr> at;
    for (std::size_t axis = 0; axis < from.size(); ++axis) {
      at.push_back(point[axis] - low[axis]);
      if (low[axis] != 0 || shape[axis] != from[axis])
        inside = both(b, inside, b.in_range(at.back(), from[axis]));
    }
    const Val padding = run_at(importer, op, point, b.logical_not(inside));
    return Vals{b.select(inside, b.read(source, at), padding)};
  });
}

Expr total_length(std::span<const Val> parts, int axis) {
  std::vector<Expr> lengths;
  for (const Val part : parts) lengths.push_back(part->type.shape[axis]);
  return sum_of(std::move(lengths));
}

// An element tests every part, and a part's start is a sum over all before it. So many parts are
// joined a few at a time, which keeps both from growing with their number.
Val join(Importer& importer, std::span<const Val> all, int axis, const Shape& shape) {
  constexpr std::size_t kMostParts = 16;
  Builder& b = importer.b;
  std::size_t each = 1;
  while (each * kMostParts < all.size()) each *= kMostParts;
  Vals parts;
  for (std::size_t first = 0; first < all.size(); first += each) {
    const std::span<const Val> run = all.subspan(first, std::min(each, all.size() - first));
    Shape own = shape;
    own[axis] = total_length(run, axis);
    parts.push_back(run.size() == 1 ? run[0] : join(importer, run, axis, own));
  }
  return importer.view(shape, [&](Point point) {
    Val element = nullptr;
    Expr start;
    std::vector<Expr> at(point.begin(), point.end());
    for (const Val part : parts) {
      at[axis] = point[axis] - start;
      const Val own = b.read(part, at);
      const Val reached = b.scalar(Opcode::sge, {b.index(point[axis]), b.index(start)});
      element = element ? b.select(reached, own, element) : own;
      start = start + part->type.shape[axis];
    }
    return element;
  });
}

Vals concat(Importer& importer, const Operation& op) {
  Shape shape = importer.tensor(op, 0)->type.shape;
  const std::int64_t joined = op.attribute("dim").value().integer();
  if (joined < 0 || joined >= std::ssize(shape))
    op.fail(fmt::format("joins axis {} of {}", joined, op.operand(0).type.text()));
  Vals parts{importer.tensor(op, 0)};
  for (std::size_t i = 1; i < op.operands.size(); ++i) {
    const Shape& own = parts.emplace_back(importer.tensor(op, i))->type.shape;
    if (own.size() != shape.size())
      op.fail(fmt::format("mixes {} and {}", op.operand(0).type.text(), op.operand(i).type.text()));
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (axis == joined) continue;
      importer.require_equal(shape[axis], own[axis], [&] {
        return fmt::format("'{}' and '{}' are joined along axis {}, so axis {} must have one size",
                           op.operand(0).name, op.operand(i).name, joined, axis);
      });
    }
  }
  shape[joined] = total_length(parts, joined);
  return {join(importer, parts, joined, importer.result_shape(op, shape))};
}

constexpr OpInfo kTensorOps[] = {
    {"tensor.dim", "% , % : $0 =index", Level::scalar, dim},
    {"tensor.rank", "% : $0 =index", Level::scalar, rank},
    {"tensor.extract", "% [ %... ] : $0 =element", Level::scalar, extract},
    {"tensor.insert", "% into % [ %... ] : $1 =1", Level::tensor, insert},
    {"tensor.empty", "( %... ) : $result", Level::tensor, empty},
    {"tensor.splat", "% [? %... ] ; : $result", Level::tensor, splat},
    {"tensor.generate", "%... {} : $result", Level::tensor, generate},
    {"tensor.from_elements", "%... : $result", Level::tensor, from_elements},
    {"tensor.cast", "% : $0 to $result", Level::tensor, tensor_cast},
    {"tensor.collapse_shape", "% @reassociation : $0 into $result", Level::tensor, collapse_shape},
    {"tensor.expand_shape",
     "% @reassociation output_shape? [static_output_shape] ; : $0 into $result", Level::tensor,
     expand_shape},
    {"tensor.reshape", "% ( % ) : $function", Level::tensor, reshape},
    {"tensor.extract_slice", "% [static_offsets] [static_sizes] [static_strides] : $0 to $result",
     Level::tensor, extract_slice},
    {"tensor.insert_slice",
     "% into % [static_offsets] [static_sizes] [static_strides] : $0 into $1 =1", Level::tensor,
     insert_slice},
    {"tensor.pad", "% nofold? ; low [static_low] high [static_high] {} : $0 to $result",
     Level::tensor, pad},
    {"tensor.concat", "dim ( @dim ) %... : $function", Level::tensor, concat},
};

}  // namespace

std::span<const OpInfo> tensor_ops() { return kTensorOps; }

}  // namespace kiln::mlir
