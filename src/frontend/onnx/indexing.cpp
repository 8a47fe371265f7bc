// Operators whose subscripts, or whose result's size, come from data.
#include <fmt/core.h>

#include <cmath>

#include "kiln/control.h"
#include "onnx/operators.h"

namespace kiln::onnx {
namespace {

using Place = std::vector<Scalar>;

// A negative index counts from the end. One that is out of range keeps its value, for the message.
Scalar from_start(const Scalar& index, const Index& size) {
  const Scalar wide = cast(index, i64);
  return select(wide < 0 && wide >= -size, wide + size, wide);
}

const Tensor& indices_of(const Node& node, int input) {
  if (is_float(node[input].type())) fail("the indices must be integers");
  return node[input];
}

Place place_along(const Tensor& x, const Tensor& indices, int axis, Indices loops) {
  Place place(loops.begin(), loops.end());
  place[axis] = from_start(indices(loops), x.size(axis));
  return place;
}

// The last axis of `indices` holds subscripts of `x`, after the batch axes that the two share.
struct Tuples {
  Tuples(const Tensor& x, const Tensor& indices, int batch) : x(x), indices(indices), batch(batch) {
    const std::int64_t count = indices.size(-1).as_constant().value_or(-1);
    if (batch < 0 || batch >= indices.rank() || count < 0 || batch + count > x.rank())
      fail("the indices' last axis must be static, and no longer than the data has axes");
    length = static_cast<int>(count);
    shape = indices.shape();
    shape.pop_back();
    for (int axis = 0; axis < batch; ++axis)
      require(shape[axis] == x.size(axis), "the data and the indices must have one batch");
    for (int axis = batch + length; axis < x.rank(); ++axis) shape.push_back(x.size(axis));
  }

  Place place(Indices loops) const {
    const Indices outer = loops.first(indices.rank() - 1);
    Place subscripts(loops.begin(), loops.begin() + batch);
    for (int k = 0; k < length; ++k)
      subscripts.push_back(from_start(indices(ops::joined(outer, Shape{k})), x.size(batch + k)));
    subscripts.insert(subscripts.end(), loops.begin() + std::ssize(outer), loops.end());
    return subscripts;
  }

  Tensor x;
  Tensor indices;
  int batch;
  int length = 0;
  Shape shape;  // of the slices together
};

// Puts input 2, whose shape must be `shape`, into input 0.
Tensor scatter_updates(const Node& node, const Shape& shape,
                       const std::function<Place(Indices)>& place) {
  if (node.value(0).type != node.value(2).type) fail("the data and the updates must have one type");
  const Tensor& updates = node.ranked(2, static_cast<int>(shape.size()));
  for (int axis = 0; axis < updates.rank(); ++axis)
    require(updates.size(axis) == shape[axis],
            "the updates must have the shape that the indices give");
  const auto combine = [&](const Tensor& x, const Tensor& values, std::string_view how) {
    return scatter(x, shape, place, [&](const Scalar& old, Indices loops) {
      const Scalar value = values(loops);
      const bool is_boolean = value.type() == i1;
      if (how == "max" || (how == "add" && is_boolean)) return maximum(old, value);
      if (how == "min" || (how == "mul" && is_boolean)) return minimum(old, value);
      return how == "add" ? old + value : how == "mul" ? old * value : value;
    });
  };
  const Type type = node.value(0).type;
  const std::string_view how = node.word("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (how == "max" || how == "min")
    return ordered(combine(ordered(node[0], type), ordered(updates, type), how), type);
  if (how != "mean") return combine(node[0], updates, how);
  const Type wide = type_for(is_float(updates.type()) ? f64 : i64);
  const Tensor counts = combine(fill(node[0].shape(), 1, i64), fill(shape, 1, i64), "add");
  const Tensor sums = combine(convert(node.value(0), wide), convert(node.value(2), wide), "add");
  return cast(sums / cast(counts, sums.type()), updates.type());
}

}  // namespace

Tensor gather_from_either_end(const Tensor& x, const Tensor& indices, int axis) {
  const auto place = [&](Indices loops) { return from_start(indices(loops), x.size(axis)); };
  return gather(x, generic(indices.shape(), place), axis);
}

Values import_gather(const Node& node) {
  const Tensor& x = node[0];
  const Tensor& indices = indices_of(node, 1);
  const int axis = node.axis(0, x.rank());
  const Index size = x.size(axis);
  // One known index is a slice, which needs no check in a kernel.
  if (const auto index = node.known(1); index && indices.rank() <= 1 && std::abs(*index) < 0x1p48) {
    const Index place = static_cast<std::int64_t>(*index) + (*index < 0 ? size : 0);
    const std::string reason = fmt::format("the index {} must lie inside axis {}", *index, axis);
    require(place >= 0, reason);
    require(place < size, reason);
    const Tensor part = slice(x, axis, place, place + 1);
    return {indices.rank() == 0 ? ops::squeeze(part, {axis}) : part};
  }
  return {gather_from_either_end(x, indices, axis)};
}

Values import_gather_elements(const Node& node) {
  const Tensor& x = node[0];
  const int axis = node.axis(0, x.rank());
  const Tensor& indices = indices_of(node, 1);
  ops::expect_rank(indices, x.rank(), "indices");
  for (int k = 0; k < x.rank(); ++k) {
    if (k != axis) require(indices.size(k) <= x.size(k), "the indices must fit in the data");
  }
  const auto place = [&](Indices loops) { return place_along(x, indices, axis, loops); };
  if (node.op != "GatherElements") return {scatter_updates(node, indices.shape(), place)};
  return {generic(indices.shape(), [&](Indices loops) { return x(place(loops)); })};
}

Values import_gather_nd(const Node& node) {
  const Tuples tuples(node[0], indices_of(node, 1), node.integer("batch_dims", 0));
  const auto place = [&](Indices loops) { return tuples.place(loops); };
  if (node.op == "ScatterND") return {scatter_updates(node, tuples.shape, place)};
  return {generic(tuples.shape, [&](Indices loops) { return node[0](place(loops)); })};
}

Values import_tensor_scatter(const Node& node) {
  const Tensor& cache = node[0];
  const Tensor& update = node.ranked(1, cache.rank());
  const int axis = node.axis(-2, cache.rank());
  if (axis == 0) fail("the axis must not be the batch");
  const bool wraps = node.word("mode", {"linear", "circular"}) == "circular";
  for (int k = 0; k < cache.rank(); ++k) {
    require(k == axis ? update.size(k) <= cache.size(k) : update.size(k) == cache.size(k),
            "the update must fit the cache");
  }
  const Tensor starts = node.has(2) ? broadcast_to(node[2], {cache.size(0)}) : Tensor();
  const auto place = [&](Indices loops) {
    Place subscripts(loops.begin(), loops.end());
    if (node.has(2)) subscripts[axis] += cast(starts(loops[0]), i64);
    if (wraps) subscripts[axis] = subscripts[axis] % cache.size(axis);
    return subscripts;
  };
  return {scatter(cache, update.shape(), place,
                  [&](const Scalar&, Indices loops) { return update(loops); })};
}

Values import_one_hot(const Node& node) {
  const Tensor indices = convert(node.value(0), Type::int64);
  const Index depth = node.size(1);
  const Tensor values = reshape(node[2], {2});
  const int axis = node.axis(-1, indices.rank() + 1);
  const Tensor spread = ops::unsqueeze(indices, {axis});
  return {{generic(ops::replaced(spread.shape(), axis, depth),
                   [&](Indices loops) {
                     const Scalar index = spread(ops::replaced(loops, axis, 0));
                     const Scalar place = node.version < 11 ? index : from_start(index, depth);
                     return select(place == loops[axis], values(1), values(0));
                   }),
           node.value(2).type}};
}

Values import_trilu(const Node& node) {
  const Tensor& x = node[0];
  resolve_axis(-2, x.rank());
  const Scalar diagonal = node.has(1) ? node.scalar(1) : Scalar(Index(0));
  return {generic(x.shape(), [&](Indices loops) {
    const Index above = loops.end()[-1] - loops.end()[-2];
    return select(node.flag("upper", true) ? above >= diagonal : above <= diagonal, x(loops), 0);
  })};
}

Values import_reverse_sequence(const Node& node) {
  const Tensor& x = node[0];
  const int time = resolve_axis(node.integer("time_axis", 0), x.rank());
  const int batch = resolve_axis(node.integer("batch_axis", 1), x.rank());
  const Tensor lengths = broadcast_to(indices_of(node, 1), {x.size(batch)});
  return {generic(x.shape(), [&](Indices loops) {
    const Scalar length = cast(lengths(loops[batch]), i64);
    Place place(loops.begin(), loops.end());
    place[time] = select(loops[time] < length, length - 1 - loops[time], loops[time]);
    return x(place);
  })};
}

Values import_non_zero(const Node& node) {
  return {{ops::nonzero(node.builder(), node[0]), Type::int64}};
}

Values import_compress(const Node& node) {
  const Tensor x = node.has("axis") ? node[0] : flattened(node[0]);
  return {gather(x, ops::positions_of(node.builder(), node[1]), node.axis(0, x.rank()))};
}

Values import_unique(const Node& node) {
  const Tensor x = node.has("axis") ? node[0] : flattened(node[0]);
  const int axis = node.axis(0, x.rank());
  const Tensor rows = as_matrix(move_axis(ordered(x, node.value(0).type), axis, 0), 1);
  const ops::Unique unique = ops::unique_rows(node.builder(), rows, node.flag("sorted", true));
  return {gather(x, unique.first, axis),
          {unique.first, Type::int64},
          {unique.inverse, Type::int64},
          {unique.counts, Type::int64}};
}

Values import_top_k(const Node& node) {
  const Index count = node.has("k") ? node.integer("k") : node.size(1);
  const auto [values, indices] = top_k(ordered(node.value(0)), count, node.axis(-1, node[0].rank()),
                                       node.flag("largest", true));
  return {ordered(values, node.value(0).type), {indices, Type::int64}};
}

Values import_non_max_suppression(const Node& node) {
  Tensor boxes = node.ranked(0, 3);
  if (node.flag("center_point_box")) {
    const Tensor centers = slice(boxes, 2, 0, 2);
    const Tensor halves = slice(boxes, 2, 2, 4) / 2;
    boxes = ops::concat({centers - halves, centers + halves}, 2);
  }
  const Tensor scores =
      node.has(4) ? select(node[1] > node.scalar(4), node[1], -INFINITY) : node[1];
  return {{ops::non_max_suppression(node.builder(), boxes, scores, node.has(2) ? node.size(2) : 0,
                                    node.has(3) ? node.scalar(3) : cast(0, f32)),
           Type::int64}};
}

}  // namespace kiln::onnx
