// Quantized tensors, and the operators on them.
#include <fmt/core.h>

#include "kiln/serving.h"
#include "onnx/operators.h"

namespace kiln::onnx {
namespace {

// Of the integers of `type`, whose scale and zero point are input `first` and the next.
ops::Quantization quantization_of(const Node& node, int first, Type type) {
  if (node.has(first + 1) && node.value(first + 1).type != type)
    fail(fmt::format("the zero point must be {}", name_of(type)));
  return {node[first], node.optional(first + 1), is_unsigned(type), node.integer("axis", 1),
          node.integer("block_size", 0)};
}

// One element, or a vector along `axis` of `x`, or already what broadcasts to `x`.
Tensor beside(const Tensor& parameter, const Tensor& x, int axis) {
  if (has_one_element(parameter)) return reshape(parameter, {});
  return parameter.rank() == 1 ? ops::along(parameter, axis, x.rank()) : parameter;
}

ops::Offset offset_of(const Node& node, int input, int zero, int axis) {
  ops::Offset offset{node[input], node.optional(zero), node.value(input).is_unsigned()};
  if (!offset.zero_point) return offset;
  if (node.value(zero).type != node.value(input).type)
    fail("a zero point must have its tensor's type");
  if (node.is_zero(zero)) return {offset.integers, std::nullopt, offset.is_unsigned};
  offset.zero_point = beside(*offset.zero_point, offset.integers, axis);
  return offset;
}

// The result of a QLinear operator, whose last scale and zero point are inputs 6 and 7.
Value requantized(const Node& node, const Tensor& sums, const Tensor& scale) {
  const Type type = node.value(7).type;
  const ops::Quantization unit{fill({}, 1, f32), reshape(node[7], {}), is_unsigned(type)};
  return {ops::quantize(cast(sums, f32) * (scale / node.scalar(6)), unit), type};
}

// ONNX Runtime packs numbers of fewer than 8 bits into bytes, a row at a time.
Tensor unpacked_rows(const Tensor& bytes, const Index& rows, const Index& columns, int bits) {
  if (bits != 2 && bits != 4 && bits != 8) fail("'bits' must be 2, 4 or 8");
  const Tensor matrix = reshape(bytes, {rows, (columns * bits + 7) / 8});
  return ops::unpack_bits(matrix, bits, columns, true);
}

// MatMulNBits on integers. `numbers` is [rows, blocks, 1, length], and `scales` [rows, blocks].
Tensor in_blocks(const Node& node, const Tensor& numbers, const Tensor& scales, int bits) {
  const auto centered = [&](const Tensor& x) {
    return cast(cast_unsigned(x, i32) - (1 << (bits - 1)), i8);
  };
  ops::BlockMatrix matrix{centered(numbers), {ops::unsqueeze(scales, {2})}};
  if (node.has(3)) {
    const Tensor zeros = unpacked_rows(node[3], scales.size(0), scales.size(1), bits);
    matrix.minimum = {matrix.scale[0], ops::unsqueeze(centered(zeros), {2})};
  }
  Shape shape = node[0].shape();
  const Index columns = std::exchange(shape.back(), 1);
  const Tensor rows = reshape(node[0], {ops::count_elements(shape), columns});
  shape.back() = scales.size(0);
  const Tensor product = reshape(block_linear(rows, matrix), shape);
  return cast(node.has(5) ? product + cast(node[5], f32) : product, node[0].type());
}

}  // namespace

bool fits_in_i32(const Index& terms) { return terms.as_constant().value_or(1 << 15) < 1 << 15; }

std::optional<IntegerOperand> integer_operand(const Value& value, std::optional<int> axis) {
  if (!value.dequantized) return std::nullopt;
  const auto& [integers, quantization] = *value.dequantized;
  const bool is_whole = has_one_element(quantization.scale);
  if (integers.type() != i8 || quantization.block != 0) return std::nullopt;
  if (!is_whole && resolve_axis(quantization.axis, integers.rank()) != axis) return std::nullopt;
  const auto spread = [&](const Tensor& x) { return beside(x, integers, quantization.axis); };
  IntegerOperand operand{{integers, std::nullopt, quantization.is_unsigned},
                         spread(ops::widen(quantization.scale))};
  if (quantization.zero_point) operand.offset.zero_point = spread(*quantization.zero_point);
  return operand;
}

Values import_quantize(const Node& node) {
  const Type type = node.type("output_dtype", node.has(2) ? node.value(2).type : Type::uint8);
  ops::Quantization quantization = quantization_of(node, 1, type);
  // The quotient is rounded to the precision that is asked for, before it is rounded to a step.
  const DType precision = dtype_of(node.type("precision", node.value(1).type));
  const DType wide = is_float(precision) ? precision : f32;
  const Tensor scales =
      ops::dequantize(fill(node[0].shape(), 1, i8),
                      {cast(node[1], wide), {}, false, quantization.axis, quantization.block});
  const Tensor steps = cast(node[0], wide) / scales;
  quantization.scale = fill(node[1].shape(), 1, f32);
  if (!is_float(dtype_of(type))) return {{ops::quantize(steps, quantization, bits_of(type)), type}};
  const Tensor shifted = -ops::dequantize(-ops::widen(steps), quantization);
  return {{saturated(node, shifted, dtype_of(type)), type}};
}

Values import_dequantize(const Node& node) {
  ops::Quantization quantization = quantization_of(node, 1, node.value(0).type);
  // Weights mostly have a zero point of 0, which should cost nothing.
  if (node.has(2) && node.is_zero(2)) quantization.zero_point.reset();
  quantization.scale = ops::widen(quantization.scale);
  Value result(ops::dequantize(node[0], quantization),
               node.type("output_dtype", node.value(1).type));
  if (result.type == Type::float32)
    result.dequantized = std::make_shared<Dequantized>(Dequantized{node[0], quantization});
  return {result};
}

Values import_dynamic_quantize(const Node& node) {
  const Tensor& x = node[0];
  const Axes all = axes_from(0, x.rank());
  const Tensor low = minimum(min(x, all), 0);
  const Tensor range = maximum(max(x, all), 0) - low;
  const Tensor scale = select(range == 0, 1, range / 255);
  const Tensor zero = ops::quantize(-low, {scale, {}, true});
  return {{ops::quantize(x, {scale, zero, true}), Type::uint8}, scale, {zero, Type::uint8}};
}

Values import_integer_matmul(const Node& node) {
  const bool is_linear = node.op == "QLinearMatMul";
  const int right = is_linear ? 3 : 1;
  const Tensor sums =
      ops::integer_matmul(offset_of(node, 0, 2, -2), offset_of(node, right, right + 2, -1));
  if (!is_linear) return {{sums, Type::int32}};
  Tensor scale = beside(node[1], node[0], -2) * beside(node[4], node[3], -1);
  // The product of a vector lacks its axis.
  if (scale.rank() > sums.rank()) scale = ops::squeeze(scale, {node[0].rank() == 1 ? -2 : -1});
  return {requantized(node, sums, scale)};
}

Values import_integer_conv(const Node& node) {
  const bool is_linear = node.op == "QLinearConv";
  const int weight = is_linear ? 3 : 1;
  ops::ConvolutionOptions options = convolution_options(node, node[0], node[weight]);
  options.bias = node.optional(8);
  const Tensor sums = ops::integer_convolution(offset_of(node, 0, 2, 1),
                                               offset_of(node, weight, weight + 2, 0), options);
  if (!is_linear) return {{sums, Type::int32}};
  return {requantized(node, sums, node.scalar(1) * beside(node[4], sums, 1))};
}

Values import_matmul_n_bits(const Node& node) {
  if (node.has(4)) fail("'g_idx' is not supported");
  const int bits = node.integer("bits", 4);
  const std::int64_t block = node.integer("block_size");
  const std::int64_t rows = node.integer("N");
  const std::int64_t columns = node.integer("K");
  if (block < 1) fail("'block_size' must be positive");
  const Index blocks = (columns + block - 1) / block;
  const Tensor numbers = unpacked_rows(node[1], rows, blocks * block, bits);
  const Tensor scales = reshape(node[2], {rows, blocks});
  // That level lets a product round its input to bytes.
  if (node.integer("accuracy_level", 0) == 4 && columns % block == 0 && block % 4 == 0 &&
      !(node.has(3) && is_float(node[3].type())))
    return {in_blocks(node, reshape(numbers, {rows, blocks, 1, block}), scales, bits)};
  Tensor zeros = fill(scales.shape(), 1 << (bits - 1), scales.type());
  if (node.has(3) && is_float(node[3].type())) {
    zeros = reshape(node[3], scales.shape());
  } else if (node.has(3)) {
    zeros = cast_unsigned(unpacked_rows(node[3], rows, blocks, bits), scales.type());
  }
  const Tensor weight = generic({rows, columns}, [&](Index n, Index k) {
    return (cast_unsigned(numbers(n, k), scales.type()) - zeros(n, k / block)) *
           scales(n, k / block);
  });
  return {node.has(5) ? linear(node[0], weight, node[5]) : linear(node[0], weight)};
}

Values import_gather_block_quantized(const Node& node) {
  const int rank = node[0].rank();
  ops::Quantization quantization{node[2], node.optional(3), node.value(0).is_unsigned(),
                                 resolve_axis(node.integer("quantize_axis", 1), rank),
                                 node.integer("block_size", 128)};
  Tensor numbers = node[0];
  if (node.value(0).type == Type::uint8) {
    const int bits = node.integer("bits", 4);
    if (bits != 2 && bits != 4 && bits != 8) fail("'bits' must be 2, 4 or 8");
    if (quantization.axis != rank - 1) fail("bytes must be quantized along their last axis");
    numbers = ops::unpack_bits(numbers, bits, numbers.size(-1) * (8 / bits), true);
    quantization.zero_point = node.has(3)
                                  ? ops::unpack_bits(node[3], bits, node[2].size(-1), true)
                                  : fill(node[2].shape(), cast_unsigned(1 << (bits - 1), i8), i8);
  }
  const int axis = resolve_axis(node.integer("gather_axis", 0), rank);
  const auto picked = [&](const Tensor& table) {
    return gather_from_either_end(table, node[1], axis);
  };
  if (axis == quantization.axis)
    return {{picked(ops::dequantize(numbers, quantization)), node.value(2).type}};
  // Only the rows that are picked are dequantized.
  quantization.scale = picked(quantization.scale);
  if (quantization.zero_point) quantization.zero_point = picked(*quantization.zero_point);
  if (quantization.axis > axis) quantization.axis += node[1].rank() - 1;
  return {{ops::dequantize(picked(numbers), quantization), node.value(2).type}};
}

}  // namespace kiln::onnx
