// Operators that give or change a shape, and those that make a tensor from one.
#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "ir/limits.h"
#include "onnx/operators.h"

namespace kiln::onnx {
namespace {

// 1 if the size is positive, and otherwise 0. Where its sign is known, this is a constant.
Index is_positive(const Index& size) { return smaller(larger(size, 0), 1); }

bool is_from_data(const Index& size) {
  bool found = false;
  frontend::node_of(size)->size->for_each_value(
      [&](ir::Val value) { found |= value->role == ir::Role::element; });
  return found;
}

Value size_tensor(const Shape& sizes, const Shape& shape) {
  Elements elements;
  for (const Index& size : sizes) {
    const std::optional<std::int64_t> number = size.as_constant();
    elements.push_back(number ? Element(ir::Scalar::integer(i64, *number)) : Element(size));
  }
  return {tensor_of(elements, shape, i64), Type::int64};
}

// A bound of a slice, counted from the start of an axis of that size.
Index slice_bound(Index bound, const Index& size) {
  if (bound.as_constant() >= ir::kMaxDimension) return size;
  if (bound.as_constant().value_or(0) <= -ir::kMaxDimension) return -1;
  if (is_from_data(bound)) bound = clamp(bound, -ir::kMaxDimension, ir::kMaxDimension);
  return bound + is_positive(-bound) * size;
}

void check_length(std::size_t length, std::size_t wanted, std::string_view name) {
  if (length != wanted)
    fail(fmt::format("'{}' must have {} entries, but has {}", name, wanted, length));
}

}  // namespace

Axes resolve_axes(std::optional<Axes> axes, int rank) {
  if (!axes) return axes_from(0, rank);
  frontend::mark_axes(*axes, rank);
  for (int& axis : *axes) axis = resolve_axis(axis, rank);
  return *axes;
}

Tensor as_matrix(const Tensor& x, int axis) {
  const Shape shape = x.shape();
  return reshape(x, {count_elements({shape.begin(), shape.begin() + axis}),
                     count_elements({shape.begin() + axis, shape.end()})});
}

std::vector<Tensor> split_into(const Tensor& x, int axis, const Shape& sizes) {
  std::vector<Tensor> parts;
  Index start = 0;
  for (const Index& size : sizes) {
    parts.push_back(slice(x, axis, start, start + size));
    start += size;
  }
  require(start == x.size(axis), "the sizes of the parts must add up to that of the axis");
  return parts;
}

Values import_identity(const Node& node) { return {node.any(0)}; }

Values import_constant(const Node& node) {
  if (node.has("value")) return {node.tensor("value")};
  for (const std::string_view name : {"value_float", "value_floats", "value_int", "value_ints"}) {
    if (!node.has(name)) continue;
    const proto::Attribute& list = node.attribute(name);
    const std::vector<float> reals(list.reals.begin(), list.reals.end());
    const bool is_real = name.starts_with("value_f");
    const Shape shape{is_real ? reals.size() : list.integers.size()};
    const auto bytes =
        is_real ? std::as_bytes(std::span(reals)) : std::as_bytes(std::span(list.integers));
    return {folded({constant(name.ends_with('s') ? shape : Shape(), bytes, is_real ? f32 : i64),
                    is_real ? Type::float32 : Type::int64})};
  }
  fail("it has no value");
}

Values import_shape(const Node& node) {
  const Shape shape = node[0].shape();
  if (node.op == "Size") return {size_tensor({count_elements(shape)}, {})};
  const int rank = node[0].rank();
  const auto bound = [&](std::string_view name, int usual) {
    const std::int64_t axis = node.has(name) ? node.wide_integer(name) : usual;
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const std::int64_t start = bound("start", 0);
  const Shape part(shape.begin() + start, shape.begin() + std::max(start, bound("end", rank)));
  return {size_tensor(part, {part.size()})};
}

Values import_reshape(const Node& node) {
  const Tensor& x = node[0];
  Shape shape = node.sizes(1);
  // 0 keeps the input's size, and -1 takes what is left. For a size from data, these are sums.
  Shape is_inferred;
  Index others = 1;
  int constants = 0;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    Index& size = shape[axis];
    // What is computed from dimensions alone is meant as a size.
    const bool is_plain =
        !size.as_constant() && (node.value(1).origin.can_evaluate() || !is_from_data(size));
    require(size >= (is_plain ? 0 : -1), "a size must not be negative, unless it is -1");
    const Index is_negative = is_inferred.emplace_back(is_plain ? 0 : is_positive(-size));
    constants += is_negative.as_constant() == 1;
    if (!node.flag("allowzero") && size.as_constant() == 0) {
      size = x.size(axis);
    } else if (!node.flag("allowzero") && !is_negative.as_constant() && axis < x.rank()) {
      size = larger(size, (1 - is_positive(size) - is_negative) * x.size(axis));
    }
    if (is_plain && !node.flag("allowzero") && axis < x.rank()) {
      require(smaller(x.size(axis), 1) <= size,
              "a dynamic size must not be 0, which would stand for the input's");
    }
    if (!is_plain) size = larger(size, 0);
    others *= is_negative.as_constant() ? size + is_negative : larger(size, is_negative);
  }
  if (constants > 1) fail("only one size may be -1");
  if (constants == 1 && others.as_constant() == 0) fail("-1 is ambiguous beside a size of 0");
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_inferred[axis].as_constant() == 0) continue;
    const Index rest = count_elements(x.shape()) / others;
    shape[axis] =
        is_inferred[axis].as_constant() ? rest : larger(shape[axis], is_inferred[axis] * rest);
  }
  return {reshape(x, shape)};
}

Values import_flatten(const Node& node) {
  const int rank = node[0].rank();
  return {as_matrix(node[0], node.integer("axis", 1) == rank ? rank : node.axis(1, rank))};
}

Values import_squeeze(const Node& node) {
  const Tensor& x = node[0];
  std::optional<Axes> axes = node.axes(1);
  if (node.op == "Unsqueeze") {
    if (!axes) fail("it has no axes");
    return {ops::unsqueeze(x, *axes)};
  }
  if (axes && !axes->empty()) return {ops::squeeze(x, *axes)};
  axes.emplace();
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool is_one =
        x.size(axis).as_constant() != 0 && maximum(x.size(axis), 1).as_constant() == 1;
    if (is_one) axes->push_back(axis);
    if (is_one || x.size(axis).as_constant()) continue;
    require((x.size(axis) - 1) % larger(x.size(axis), 2) >= 1,
            fmt::format("with no axes given, the dynamic axis {} must not have size 1", axis));
  }
  return {ops::squeeze(x, *axes)};
}

Values import_transpose(const Node& node) {
  const Integers order = node.integers("perm");
  Axes axes(order.begin(), order.end());
  for (int axis = node[0].rank() - 1; axis >= 0 && order.empty(); --axis) axes.push_back(axis);
  return {transpose(node[0], axes)};
}

Values import_expand(const Node& node) {
  const Tensor& x = node[0];
  Shape shape = node.sizes(1);
  if (std::ssize(shape) < x.rank()) shape.insert(shape.begin(), x.rank() - shape.size(), 1);
  const std::size_t added = shape.size() - x.rank();
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Index own = x.size(axis);
    Index& wanted = shape[added + axis];
    if (own.as_constant() == 1 || ops::is_same(own, wanted)) continue;
    // The side that is static or 1 says which one stretches.
    const bool keeps = own.as_constant() || wanted.as_constant() == 1;
    require(((keeps ? wanted : own) - 1) * (wanted - own) == 0,
            fmt::format("axis {} must broadcast to the shape", axis));
    if (keeps) wanted = own;
  }
  return {generic(shape, [&](Indices loops) {
    Shape subscripts;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Index& loop = loops[added + axis];
      const bool is_kept = ops::is_same(x.size(axis), shape[added + axis]);
      subscripts.push_back(is_kept ? loop
                           : x.size(axis).as_constant() == 1
                               ? 0
                               : loop * is_positive(x.size(axis) - 1));
    }
    return x(subscripts);
  })};
}

Values import_tile(const Node& node) {
  const Tensor& x = node[0];
  const Shape repeats = node.sizes(1);
  check_length(repeats.size(), x.rank(), "repeats");
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) shape[axis] *= repeats[axis];
  if (count_elements(shape).as_constant() == 0) return {fill(shape, 0, x.type())};
  return {generic(shape, [&](Indices loops) {
    Shape subscripts;
    for (int axis = 0; axis < x.rank(); ++axis)
      subscripts.push_back(repeats[axis].as_constant() == 1 ? loops[axis]
                                                            : loops[axis] % x.size(axis));
    return x(subscripts);
  })};
}

Values import_concat(const Node& node) {
  check_same_types(node, 0, node.count());
  std::vector<Tensor> parts;
  for (int k = 0; k < node.count(); ++k) parts.push_back(node[k]);
  return {ops::concat(parts, node.integer("axis"))};
}

Values import_split(const Node& node) {
  const Tensor& x = node[0];
  const int axis = node.axis(0, x.rank());
  const Index total = x.size(axis);
  const int count = node.outputs();
  if (count < 1 || node.integer("num_outputs", count) != count)
    fail("it must have as many outputs as 'num_outputs' says, and at least one");
  Shape sizes = node.sizes("split", 1).value_or(Shape());
  if (sizes.empty()) {
    const Index each = node.has("num_outputs") ? (total + (count - 1)) / count : total / count;
    sizes.assign(count, each);
    if (node.has("num_outputs")) sizes.back() = total - each * (count - 1);
  }
  check_length(sizes.size(), count, "split");
  const std::vector<Tensor> parts = split_into(x, axis, sizes);
  return {parts.begin(), parts.end()};
}

Values import_slice(const Node& node) {
  const Tensor& x = node[0];
  const std::optional<Shape> starts = node.sizes("starts", 1);
  const std::optional<Shape> ends = node.sizes("ends", 2);
  if (!starts || !ends) fail("it needs starts and ends");
  const std::optional<Axes> given = node.axes(3);
  const Axes axes = resolve_axes(given, given ? x.rank() : std::min<int>(starts->size(), x.rank()));
  const Integers steps = node.has(4) ? node.constants(4) : Integers(axes.size(), 1);
  check_length(starts->size(), axes.size(), "starts");
  check_length(ends->size(), axes.size(), "ends");
  check_length(steps.size(), axes.size(), "steps");

  Shape shape = x.shape();
  Shape first(x.rank(), 0);
  Integers strides(x.rank(), 1);
  for (std::size_t k = 0; k < axes.size(); ++k) {
    const int axis = axes[k];
    const Index size = x.size(axis);
    const std::int64_t step = std::clamp(steps[k], -ir::kMaxDimension, ir::kMaxDimension);
    if (step == 0) fail("a step must not be 0");
    // A slice whose bounds cross is empty, so each bound needs clamping on one side only.
    first[axis] = larger(slice_bound((*starts)[k], size), 0);
    if (step < 0) first[axis] = smaller(first[axis], size - 1);
    const Index bound = slice_bound((*ends)[k], size);
    const Index end = step > 0 ? smaller(bound, size) : larger(bound, -1);
    const Index distance = larger(step > 0 ? end - first[axis] : first[axis] - end, 0);
    shape[axis] = (distance + (std::abs(step) - 1)) / std::abs(step);
    strides[axis] = step;
  }
  return {generic(shape, [&](Indices loops) {
    Shape subscripts;
    for (int axis = 0; axis < x.rank(); ++axis)
      subscripts.push_back(first[axis] + loops[axis] * strides[axis]);
    return x(subscripts);
  })};
}

Values import_pad(const Node& node) {
  const Tensor& x = node[0];
  const Shape pads = node.sizes("pads", 1).value_or(Shape());
  const Axes axes = resolve_axes(node.axes(3), x.rank());
  check_length(pads.size(), 2 * axes.size(), "pads");
  Shape before(x.rank(), 0);
  Shape after = before;
  for (std::size_t k = 0; k < axes.size(); ++k) {
    before[axes[k]] = pads[k];
    after[axes[k]] = pads[axes.size() + k];
  }
  const std::string_view mode = node.word("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode != "constant") {
    using enum ops::Border;
    return {ops::pad(x, before, after, mode == "edge" ? edge : mode == "wrap" ? wrap : reflect)};
  }
  const bool has_value = node.has(2) && count_elements(node[2].shape()).as_constant() != 0;
  return {ops::pad(x, before, after,
                   has_value ? node.scalar(2) : cast(cast(node.real("value", 0), f32), x.type()))};
}

Values import_center_crop_pad(const Node& node) {
  const Tensor& x = node[0];
  const Shape sizes = node.sizes(1);
  const Axes axes = resolve_axes(node.axes(2), x.rank());
  check_length(sizes.size(), axes.size(), "shape");
  Shape before(x.rank(), 0);
  Shape after = before;
  for (std::size_t k = 0; k < axes.size(); ++k) {
    const Index added = sizes[k] - x.size(axes[k]);
    before[axes[k]] = larger(added, 0) / 2 - larger(-added, 0) / 2;
    after[axes[k]] = added - before[axes[k]];
  }
  return {ops::pad(x, before, after, 0)};
}

Values import_depth_to_space(const Node& node) {
  const Tensor& x = node.ranked(0, 4);
  const std::int64_t side = node.integer("blocksize");
  if (side < 1) fail("'blocksize' must be positive");
  const bool is_channel_first = node.word("mode", {"DCR", "CRD"}) == "CRD";
  const Shape in = x.shape();
  if (node.op == "SpaceToDepth") {
    const Tensor blocks = reshape(x, {in[0], in[1], in[2] / side, side, in[3] / side, side});
    const Axes order = is_channel_first ? Axes{0, 1, 3, 5, 2, 4} : Axes{0, 3, 5, 1, 2, 4};
    return {reshape(transpose(blocks, order),
                    {in[0], in[1] * side * side, in[2] / side, in[3] / side})};
  }
  const Index channels = in[1] / (side * side);
  const Tensor blocks =
      is_channel_first
          ? transpose(reshape(x, {in[0], channels, side, side, in[2], in[3]}), {0, 1, 4, 2, 5, 3})
          : transpose(reshape(x, {in[0], side, side, channels, in[2], in[3]}), {0, 3, 4, 1, 5, 2});
  return {reshape(blocks, {in[0], channels, in[2] * side, in[3] * side})};
}

Values import_constant_of_shape(const Node& node) {
  const Value value =
      node.has("value") ? node.tensor("value") : Value(fill({}, 0, f32), Type::float32);
  return {{broadcast_to(reshape(value.tensor, {}), node.sizes(0)), value.type}};
}

Values import_eye_like(const Node& node) {
  const Type type = node.type("dtype", node.value(0).type);
  return {{generic(node.ranked(0, 2).shape(),
                   [&](Index i, Index j) { return j == i + node.integer("k", 0); }),
           type}};
}

Values import_range(const Node& node) {
  check_same_types(node, 0, 2);
  const Scalar start = node.scalar(0);
  const Scalar delta = node.scalar(2);
  const std::optional<double> step = node.known(2);
  if (step == 0) fail("the step must not be 0");
  if (!is_float(start.type()) && step && std::abs(*step) < 0x1p31) {
    const Index first = node.size(0);
    const auto by = static_cast<std::int64_t>(*step);
    const Index distance = by > 0 ? node.size(1) - first : first - node.size(1);
    return {generic({(larger(distance, 0) + (std::abs(by) - 1)) / std::abs(by)},
                    [&](Index i) { return cast(first + i * by, start.type()); })};
  }
  const Scalar count = is_float(start.type())
                           ? ceil((cast(node.scalar(1), f64) - cast(start, f64)) / cast(delta, f64))
                           : -((cast(start, i64) - cast(node.scalar(1), i64)) / cast(delta, i64));
  const Index size = node.sizes(node.derived(fill({}, count, count.type())))[0];
  return {
      generic({larger(size, 0)}, [&](Index i) { return start + cast(i, start.type()) * delta; })};
}

}  // namespace kiln::onnx
