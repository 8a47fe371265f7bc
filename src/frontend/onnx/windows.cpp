// Convolution, pooling, and the other operators on the windows of an image.
#include <fmt/core.h>

#include "onnx/operators.h"

namespace kiln::onnx {
namespace {

Shape spatial_shape(const Tensor& x) {
  const Shape shape = x.shape();
  if (shape.size() < 3) fail("it needs a tensor with at least three axes");
  return {shape.begin() + 2, shape.end()};
}

Shape channels_of(const Tensor& x) { return {x.size(0), x.size(1)}; }

std::string_view auto_pad(const Node& node) {
  const std::string_view mode =
      node.word("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
  return mode.empty() ? "NOTSET" : mode;
}

ops::Window explicit_window(const Node& node, int axes) {
  const Integers pads = auto_pad(node) == "NOTSET" ? node.integers("pads") : Integers();
  const auto middle = pads.begin() + std::ssize(pads) / 2;
  return ops::complete({node.integers("strides"), node.integers("dilations"),
                        Shape(pads.begin(), middle), Shape(middle, pads.end())},
                       axes);
}

void share_padding(const Node& node, ops::Window& window, int axis, const Index& total) {
  const Index half = total / 2;
  window.before[axis] = auto_pad(node) == "SAME_UPPER" ? half : total - half;
  window.after[axis] = total - window.before[axis];
}

ops::Window window_of(const Node& node, const Tensor& x, const Shape& taps) {
  const Shape sizes = spatial_shape(x);
  if (taps.size() != sizes.size()) fail("the kernel must have as many spatial axes as the input");
  ops::Window window = explicit_window(node, static_cast<int>(sizes.size()));
  for (int axis = 0; axis < std::ssize(sizes) && auto_pad(node).starts_with("SAME"); ++axis) {
    const Index span = ops::span_of(window, axis, taps[axis]);
    share_padding(node, window, axis,
                  maximum(span - 1 - (sizes[axis] - 1) % window.strides[axis], 0));
  }
  return window;
}

Shape taps_of(const Node& node, const Tensor& weight) {
  const Shape taps = spatial_shape(weight);
  const Integers stated = node.integers("kernel_shape");
  if (stated.empty()) return taps;
  const char* const problem = "'kernel_shape' must be that of the weight";
  if (stated.size() != taps.size()) fail(problem);
  for (std::size_t axis = 0; axis < taps.size(); ++axis)
    require(taps[axis] == stated[axis], problem);
  return taps;
}

ops::PoolOptions pool_options(const Node& node) {
  const Integers taps = node.integers("kernel_shape");
  return {taps, window_of(node, node[0], {taps.begin(), taps.end()}),
          node.flag("ceil_mode") && auto_pad(node) == "NOTSET"};
}

Tensor powered(const Tensor& x, int power) {
  if (power < 1) fail("'p' must be positive");
  return power == 1 ? abs(x) : power == 2 ? x * x : pow(abs(x), power);
}

Tensor rooted(const Tensor& x, int power) {
  return power == 1 ? x : power == 2 ? sqrt(x) : pow(x, 1.0 / power);
}

}  // namespace

ops::ConvolutionOptions convolution_options(const Node& node, const Tensor& x,
                                            const Tensor& weight) {
  return {window_of(node, x, taps_of(node, weight)), node.integer("group", 1)};
}

Values import_conv(const Node& node) {
  check_same_types(node, 0, 2);
  ops::ConvolutionOptions options = convolution_options(node, node[0], node[1]);
  const auto x = integer_operand(node.value(0), std::nullopt);
  const auto weight = integer_operand(node.value(1), 0);
  if (!x || !weight || !fits_in_i32(as_matrix(node[1], 1).size(1))) {
    options.bias = node.optional(2);
    return {ops::convolution(node[0], node[1], options)};
  }
  const Tensor sums = ops::integer_convolution(x->offset, weight->offset, options);
  const auto per_filter = [&](const Tensor& vector) { return ops::along(vector, 1, sums.rank()); };
  const Tensor y = cast(sums, node[0].type()) * per_filter(flattened(x->scale * weight->scale));
  return {node.has(2) ? y + per_filter(node[2]) : y};
}

Values import_conv_transpose(const Node& node) {
  check_same_types(node, 0, 2);
  const Shape sizes = spatial_shape(node[0]);
  const Shape taps = taps_of(node, node.ranked(1, node[0].rank()));
  const int axes = static_cast<int>(sizes.size());
  ops::Window window = explicit_window(node, axes);
  Integers extra = node.integers("output_padding");
  Integers wanted = node.integers("output_shape");
  if (extra.empty()) extra.resize(axes);
  if (std::ssize(wanted) == axes + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (std::ssize(extra) != axes || (!wanted.empty() && std::ssize(wanted) != axes))
    fail("'output_padding' and 'output_shape' must have an entry for each spatial axis");
  for (int axis = 0; axis < axes; ++axis) {
    const std::int64_t stride = window.strides[axis];
    if (!wanted.empty() || auto_pad(node).starts_with("SAME")) {
      const Index whole =
          (sizes[axis] - 1) * stride + ops::span_of(window, axis, taps[axis]) + extra[axis];
      const Index total = whole - (wanted.empty() ? sizes[axis] * stride : wanted[axis]);
      share_padding(node, window, axis, maximum(total, 0));
      window.after[axis] += minimum(total, 0);
    }
    window.after[axis] -= extra[axis];
  }
  return {ops::transposed_convolution(node[0], node[1],
                                      {window, node.integer("group", 1), node.optional(2)})};
}

Values import_deform_conv(const Node& node) {
  const Tensor& x = node[0];
  const Tensor& weight = node.ranked(1, x.rank());
  const Shape taps = taps_of(node, weight);
  const ops::Window window = window_of(node, x, taps);
  const Shape places = ops::count_windows(x, window, taps, false);
  const int sets = node.integer("offset_group", 1);
  if (sets < 1) fail("'offset_group' must be positive");
  require(x.size(1) % sets == 0, "'offset_group' must divide the channels");
  const Index count = count_elements(taps);
  const int axes = static_cast<int>(taps.size());
  const auto per_tap = [&](int input, int each) {
    return broadcast_to(node[input], ops::joined(Shape{x.size(0), count * sets * each}, places));
  };
  const Tensor offsets = per_tap(2, axes);
  const Tensor mask = node.has(4) ? per_tap(4, 1) : Tensor();

  // With each tap's samples as a channel, what is left is a convolution of one tap.
  const Tensor samples =
      generic(ops::joined(Shape{x.size(0), x.size(1) * count}, places), [&](Indices loops) {
        const Index channel = loops[1] / count;
        const Index tap = channel / (x.size(1) / sets) * count + loops[1] % count;
        std::vector<Scalar> position;
        for (const Index& whole :
             ops::tap_position(window, loops.subspan(2), ops::unravel(loops[1] % count, taps))) {
          position.push_back(cast(whole, x.type()) +
                             offsets(ops::replaced(loops, 1, tap * axes + position.size())));
        }
        const Scalar value =
            ops::interpolate(x, {loops[0], channel}, position, ops::Filter::linear);
        return node.has(4) ? value * mask(ops::replaced(loops, 1, tap)) : value;
      });
  const Tensor filters = reshape(weight, ops::joined(as_matrix(weight, 1).shape(), Shape(axes, 1)));
  return {ops::convolution(samples, filters, {{}, node.integer("group", 1), node.optional(3)})};
}

Values import_causal_conv(const Node& node) {
  const Tensor& x = node.ranked(0, 3);
  const Tensor& weight = node.ranked(1, 3);
  const int dilation = node.integer("dilation", 1);
  const Shape kept{x.size(0), x.size(1), (weight.size(2) - 1) * dilation};
  const Tensor whole =
      ops::concat({node.has(3) ? broadcast_to(node[3], kept) : fill(kept, 0, x.type()), x}, 2);
  const Tensor filters = broadcast_to(weight, {x.size(1), 1, weight.size(2)});
  Tensor y =
      reduce(Combiner::add, x.shape(), {weight.size(2)}, [&](Index b, Index c, Index t, Index j) {
        return whole(b, c, t + j * dilation) * filters(c, 0, j);
      });
  if (node.has(2)) y += ops::along(node[2], 1, 3);
  if (node.word("activation", {"none", "silu", "swish"}) != "none") y = silu(y);
  return {y, slice(whole, 2, x.size(2), whole.size(2))};
}

Values import_pool(const Node& node) {
  const ops::PoolOptions options = pool_options(node);
  if (node.op == "AveragePool")
    return {ops::average_pool(node[0], options, node.flag("count_include_pad"))};
  const int power = node.integer("p", 2);
  return {rooted(ops::sum_pool(powered(node[0], power), options), power)};
}

Values import_max_pool(const Node& node) {
  const ops::PoolOptions options = pool_options(node);
  const Tensor x = ordered(node.value(0));
  const Tensor y = ordered(ops::max_pool(x, options), node.value(0).type);
  if (!node.wants(1)) return {y};
  const std::vector<Tensor> places = ops::max_pool_places(x, options);
  const int axes = x.rank() - 2;
  const Tensor offsets = generic(y.shape(), [&](Indices loops) {
    Scalar offset = loops[0] * x.size(1) + loops[1];
    for (int k = 0; k < axes; ++k) {
      const int axis = node.flag("storage_order") ? axes - 1 - k : k;
      offset = offset * x.size(axis + 2) + places[axis](loops);
    }
    return offset;
  });
  return {y, {offsets, Type::int64}};
}

Values import_global_pool(const Node& node) {
  const Tensor& x = node[0];
  const Axes axes = axes_from(2, x.rank());
  if (node.op == "GlobalAveragePool") return {mean(x, axes, true)};
  if (node.op == "GlobalMaxPool") return {max(x, axes, true)};
  const int power = node.integer("p", 2);
  return {rooted(sum(powered(x, power), axes, true), power)};
}

Values import_max_unpool(const Node& node) {
  const Tensor& x = node[0];
  const ops::PoolOptions options = pool_options(node);
  Shape shape = channels_of(x);
  for (int axis = 0; axis + 2 < x.rank(); ++axis) {
    const ops::Window& window = options.window;
    shape.push_back((x.size(axis + 2) - 1) * window.strides[axis] + options.taps[axis] -
                    window.before[axis] - window.after[axis]);
  }
  if (node.has(2)) shape = node.sizes(2);
  const Tensor zeros = fill({count_elements(shape)}, 0, x.type());
  return {
      reshape(scatter(zeros, flattened(broadcast_to(node[1], x.shape())), flattened(x), 0), shape)};
}

Values import_col2im(const Node& node) {
  const Tensor& x = node.ranked(0, 3);
  const Shape taps = node.sizes(2);
  const Index count = count_elements(taps);
  require(count >= 1, "a block must not be empty");
  const Shape shape = ops::joined(Shape{x.size(0), x.size(1) / count}, node.sizes(1));
  const Tensor image = fill(shape, 0, x.type());
  const ops::Window window = window_of(node, image, taps);
  const Shape places = ops::count_windows(image, window, taps, false);
  require(x.size(1) % count == 0, "axis 1 must hold a block for each channel");
  require(x.size(2) == count_elements(places), "axis 2 must have an entry for each block");
  return {reduce(Combiner::add, shape, taps, [&](Indices loops) {
    const Indices tap = loops.last(taps.size());
    Shape place;
    Scalar is_inside = cast(true, i1);
    for (std::size_t axis = 0; axis < taps.size(); ++axis) {
      const Index start =
          loops[axis + 2] + window.before[axis] - tap[axis] * window.dilations[axis];
      place.push_back(start / window.strides[axis]);
      is_inside = is_inside && start % window.strides[axis] == 0 && start >= 0 &&
                  place.back() < places[axis];
    }
    return select(
        is_inside,
        x.at_or({loops[0], loops[1] * count + ops::ravel(tap, taps), ops::ravel(place, places)}, 0),
        0);
  })};
}

}  // namespace kiln::onnx
