// Integers that stand for real numbers, and products of them.
#include <fmt/core.h>

#include "ops/common.h"

namespace kiln::ops {
namespace {

// A scale or a zero point, as a tensor that broadcasts to `x`.
Tensor spread(const Tensor& parameter, const Tensor& x, const Quantization& quantization) {
  if (quantization.block < 0) fail("the block size must not be negative");
  if (quantization.block == 0 && has_one_element(parameter)) return reshape(parameter, {});
  const int axis = resolve_axis(quantization.axis, x.rank());
  if (quantization.block == 0) {
    expect_rank(parameter, 1, "scale or zero point");
    require(parameter.size(0) == x.size(axis),
            fmt::format("the scale and the zero point must be as long as axis {}", axis));
    return along(parameter, axis, x.rank());
  }
  const Index blocks = (x.size(axis) + (quantization.block - 1)) / quantization.block;
  expect_rank(parameter, x.rank(), "scale or zero point");
  const Tensor each = broadcast_to(parameter, replaced(x.shape(), axis, blocks));
  return generic(x.shape(), [&](Indices loops) {
    return each(replaced(loops, axis, loops[axis] / quantization.block));
  });
}

Tensor extend(const Tensor& integers, DType type, bool is_unsigned) {
  return is_unsigned ? cast_unsigned(integers, type) : cast(integers, type);
}

// An operand as signed bytes, which every dot-product instruction takes, and its i32 zero point.
struct Signed {
  explicit Signed(const Offset& operand) : bytes(operand.integers), zero(operand.zero_point) {
    if (bytes.type() != i8 || (zero && zero->type() != i8))
      fail("the operands and their zero points must be i8");
    if (zero) zero = extend(*zero, i32, operand.is_unsigned);
    if (!operand.is_unsigned) return;
    bytes = bytes ^ 0x80;
    zero = zero.value_or(fill({}, 0, i32)) - 128;
  }

  Tensor centered() const { return zero ? cast(bytes, i32) - *zero : cast(bytes, i32); }

  Tensor bytes;
  std::optional<Tensor> zero;
};

int numbers_in_a_byte(const Tensor& x, int bits) {
  if (x.type() != i8) fail(fmt::format("expected i8, but got {}", name_of(x.type())));
  if (bits < 1 || 8 % bits != 0) fail(fmt::format("the bits must divide 8, but are {}", bits));
  return 8 / bits;
}

}  // namespace

Tensor quantize(const Tensor& x, const Quantization& quantization, int bits, Caller at) {
  const Call call("quantize", at);
  expect_floats(x, "input");
  if (bits < 1 || bits > 16) fail(fmt::format("the bits must be 1 to 16, but are {}", bits));
  const DType type = wide_type(x.type());
  Tensor steps = roundeven(widen(x) / cast(spread(quantization.scale, x, quantization), type));
  if (const auto& zero = quantization.zero_point)
    steps += extend(spread(*zero, x, quantization), type, quantization.is_unsigned);
  const int low = quantization.is_unsigned ? 0 : -(1 << (bits - 1));
  // `fmax` gives a NaN the lowest value, where a conversion would give it any.
  return cast(cast(fmin(fmax(steps, low), low + (1 << bits) - 1), i32), bits <= 8 ? i8 : i16);
}

Tensor dequantize(const Tensor& integers, const Quantization& quantization, Caller at) {
  const Call call("dequantize", at);
  expect_floats(quantization.scale, "scale");
  const Tensor scale = widen(spread(quantization.scale, integers, quantization));
  Tensor steps = extend(integers, scale.type(), quantization.is_unsigned);
  if (const auto& zero = quantization.zero_point)
    steps -= extend(spread(*zero, integers, quantization), scale.type(), quantization.is_unsigned);
  return cast(steps * scale, quantization.scale.type());
}

// The zero points stay out of the sum of products, which so keeps its narrow operands:
//   sum (a - p)(b - q) = sum ab - q sum a - p sum (b - q)
Tensor integer_matmul(const Offset& a, const Offset& b, Caller at) {
  const Call call("integer_matmul", at);
  const Signed left(a);
  const Signed right(b);
  if (a.integers.rank() < 2 || b.integers.rank() < 2)
    return matmul(left.centered(), right.centered());
  Tensor sums = matmul(left.bytes, right.bytes);
  if (right.zero) sums -= *right.zero * sum(cast(left.bytes, i32), {-1}, true);
  if (left.zero) sums -= *left.zero * sum(right.centered(), {-2}, true);
  return sums;
}

// The same, with the image padded with its zero point.
Tensor integer_convolution(const Offset& x, const Offset& weight, const ConvolutionOptions& options,
                           Caller at) {
  const Call call("integer_convolution", at);
  Signed image(x);
  const Signed filters(weight);
  const int rank = x.integers.rank();
  std::optional<Tensor> padding;
  if (image.zero) padding = cast(*(image.zero = reshape(*image.zero, {})), i8);
  Tensor sums = padded_convolution(image.bytes, filters.bytes, options, padding);
  const Index count = sums.size(1);
  const auto per_filter = [&](const Tensor& all) { return along(reshape(all, {count}), 1, rank); };
  if (filters.zero) {
    const Tensor ones = fill(replaced(filters.bytes.shape(), 0, options.groups), 1, i8);
    const Tensor windows =
        padded_convolution(image.bytes, ones, {options.window, options.groups}, padding);
    sums -= per_filter(broadcast_to(*filters.zero, replaced(Shape(rank, 1), 0, count))) *
            generic(sums.shape(), [&](Indices loops) {
              return windows(replaced(loops, 1, loops[1] / maximum(count / options.groups, 1)));
            });
  }
  const Axes taps = axes_from(1, rank);
  return image.zero ? sums - *image.zero * per_filter(sum(filters.centered(), taps)) : sums;
}

Tensor pack_bits(const Tensor& numbers, int bits, Caller at) {
  const Call call("pack_bits", at);
  const int each = numbers_in_a_byte(numbers, bits);
  const int last = resolve_axis(-1, numbers.rank());
  const Shape shape = replaced(numbers.shape(), last, (numbers.size(last) + (each - 1)) / each);
  return generic(shape, [&](Indices loops) {
    Scalar byte = cast(0, i8);
    for (int k = 0; k < each; ++k) {
      const Shape place = replaced(loops, last, loops[last] * each + k);
      byte = byte | (numbers.at_or({place.begin(), place.end()}, 0) & ((1 << bits) - 1))
                        << k * bits;
    }
    return byte;
  });
}

Tensor unpack_bits(const Tensor& bytes, int bits, const Index& count, bool is_unsigned, Caller at) {
  const Call call("unpack_bits", at);
  const int each = numbers_in_a_byte(bytes, bits);
  const int last = resolve_axis(-1, bytes.rank());
  require(count <= bytes.size(last) * each, "the bytes must hold that many numbers");
  return generic(replaced(bytes.shape(), last, count), [&](Indices loops) {
    const Scalar byte = bytes(replaced(loops, last, loops[last] / each));
    const Scalar shift = cast(loops[last] % each * bits, i8);
    if (is_unsigned) return (byte >> shift) & ((1 << bits) - 1);
    return byte << (8 - bits - shift) >> (8 - bits);
  });
}

}  // namespace kiln::ops
