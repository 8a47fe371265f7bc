// Reductions, running sums, softmax and losses.
#include <cmath>

#include "onnx/operators.h"

namespace kiln::onnx {
namespace {

Tensor product_over(const Tensor& x, const Axes& axes, bool keeps) {
  const std::vector<bool> is_reduced = frontend::mark_axes(axes, x.rank());
  Axes order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!is_reduced[axis]) order.push_back(axis);
  }
  const auto kept = std::ssize(order);
  order.insert(order.end(), axes.begin(), axes.end());
  const Tensor moved = transpose(x, order);
  const Shape shape = moved.shape();
  const Tensor result =
      reduce(Combiner::mul, {shape.begin(), shape.begin() + kept},
             {shape.begin() + kept, shape.end()}, [&](Indices loops) { return moved(loops); });
  return keeps ? ops::unsqueeze(result, axes) : result;
}

// What can be subtracted from the arguments of exponentials that have this maximum.
template <class T>
T finite_or_zero(const T& largest) {
  return select(abs(largest) < INFINITY, largest, 0);
}

// The reductions that are defined on real numbers.
Tensor reduce_reals(std::string_view op, const Tensor& x, const Axes& axes, bool keeps) {
  if (op == "ReduceMean") return mean(x, axes, keeps);
  if (op == "ReduceL2") return sqrt(sum(x * x, axes, keeps));
  if (op == "ReduceLogSum") return log(sum(x, axes, keeps));
  const Tensor shift = finite_or_zero(max(x, axes, true));
  return log(sum(exp(x - shift), axes, keeps)) + (keeps ? shift : ops::squeeze(shift, axes));
}

Tensor hardmax(const Tensor& x, int axis) {
  const Tensor positions = ops::along(iota(x.size(axis)), axis, x.rank());
  return cast(argmax(x, axis, true) == positions, x.type());
}

}  // namespace

Values import_reduce(const Node& node) {
  const Value& value = node.value(0);
  const Tensor& x = value.tensor;
  std::optional<Axes> given = node.axes(1);
  if (!given || given->empty())
    given = node.flag("noop_with_empty_axes") ? std::optional(Axes()) : std::nullopt;
  const Axes axes = resolve_axes(given, x.rank());
  const bool keeps = node.flag("keepdims", true);
  const std::string_view op = node.op;
  if (op == "ReduceSum") return {sum(x, axes, keeps)};
  if (op == "ReduceSumSquare") return {sum(x * x, axes, keeps)};
  if (op == "ReduceL1") return {sum(value.is_unsigned() ? x : abs(x), axes, keeps)};
  if (op == "ReduceProd") return {product_over(x, axes, keeps)};
  if (op == "ReduceMax") return {ordered(max(ordered(value), axes, keeps), value.type)};
  if (op == "ReduceMin") return {ordered(min(ordered(value), axes, keeps), value.type)};
  if (is_float(x.type())) return {reduce_reals(op, x, axes, keeps)};
  const Type real = type_for(f64);
  return {{convert({reduce_reals(op, convert(value, real), axes, keeps), real}, value.type),
           value.type}};
}

Values import_arg_max(const Node& node) {
  const int axis = node.axis(0, node[0].rank());
  const bool is_last = node.flag("select_last_index");
  const Tensor x = is_last ? ops::flip(ordered(node.value(0)), axis) : ordered(node.value(0));
  const bool keeps = node.flag("keepdims", true);
  const Tensor first = node.op == "ArgMax" ? argmax(x, axis, keeps) : argmin(x, axis, keeps);
  return {{is_last ? x.size(axis) - 1 - first : first, Type::int64}};
}

Values import_cum_sum(const Node& node) {
  const int axis = resolve_axis(static_cast<int>(node.constant(1)), node[0].rank());
  const bool adds = node.op == "CumSum";
  Tensor x = node.flag("reverse") ? ops::flip(node[0], axis) : node[0];
  if (node.flag("exclusive")) {
    const Shape none(x.rank(), 0);
    x = ops::pad(x, ops::replaced(none, axis, 1), ops::replaced(none, axis, -1), adds ? 0 : 1);
  }
  const Tensor totals =
      adds ? cumsum(x, axis)
           : scan(x.shape(), axis, cast(1, x.type()),
                  [&](const Scalar& total, Indices loops) { return total * x(loops); });
  return {node.flag("reverse") ? ops::flip(totals, axis) : totals};
}

Values import_log_cum_sum_exp(const Node& node) {
  const Tensor& x = node[0];
  return {scan(x.shape(), node.axis(0, x.rank()), cast(-INFINITY, x.type()),
               [&](const Scalar& total, Indices loops) {
                 const Scalar larger = maximum(total, x(loops));
                 const Scalar rest = log1p(exp(minimum(total, x(loops)) - larger));
                 return select(abs(larger) == INFINITY, larger, larger + rest);
               })};
}

// Before opset 13, these take all the axes from `axis` on as one.
Values import_softmax(const Node& node) {
  const int rank = node[0].rank();
  int axis = node.axis(node.version < 13 ? 1 : -1, rank);
  const bool merges = node.version < 13 && axis != rank - 1;
  const Tensor x = merges ? as_matrix(node[0], std::exchange(axis, 1)) : node[0];
  const Tensor y = node.op == "Softmax"      ? softmax(x, axis)
                   : node.op == "LogSoftmax" ? log_softmax(x, axis)
                                             : hardmax(x, axis);
  return {merges ? reshape(y, node[0].shape()) : y};
}

Values import_loss(const Node& node) {
  const Tensor scores = node.op == "SoftmaxCrossEntropyLoss" ? log_softmax(node[0], 1) : node[0];
  Shape shape = scores.shape();
  const Index classes = scores.size(1);
  shape.erase(shape.begin() + 1);
  const Tensor labels = broadcast_to(cast(node.ranked(1, scores.rank() - 1), i64), shape);
  const Tensor weights = node.has(2) ? broadcast_to(node[2], {classes}) : Tensor();
  const auto unless_ignored = [&](const std::function<Scalar(Indices, const Scalar&)>& element) {
    return generic(shape, [&](Indices loops) {
      Scalar value = element(loops, labels(loops));
      if (!node.has("ignore_index")) return value;
      return select(labels(loops) == node.wide_integer("ignore_index"), 0, value);
    });
  };
  const auto weight_of = [&](Indices, const Scalar& label) {
    return node.has(2) ? weights(label) : cast(1, scores.type());
  };
  const Tensor losses = unless_ignored([&](Indices loops, const Scalar& label) {
    std::vector<Scalar> place(loops.begin(), loops.end());
    place.insert(place.begin() + 1, label);
    return -scores(place) * weight_of(loops, label);
  });
  const std::string_view reduction = node.word("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return {losses, scores};
  const Axes all = axes_from(0, losses.rank());
  const Tensor total = sum(losses, all);
  return {reduction == "sum" ? total : total / sum(unless_ignored(weight_of), all), scores};
}

}  // namespace kiln::onnx
