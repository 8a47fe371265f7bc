// Block-quantized matrices. A format only says where its integers and scales lie: the pass
// `block-products` repacks them, and picks the instructions.
#include <fmt/core.h>

#include "kiln/serving.h"
#include "ops/common.h"

namespace kiln::ops {
namespace {

// The bytes of one group.
class Group {
 public:
  Group(const Tensor& bytes, Shape at, std::int64_t size) : bytes_(bytes), at_(std::move(at)) {
    at_.back() = at_.back() * size;
  }

  Scalar byte(const Index& offset) const {
    return bytes_(replaced(at_, bytes_.rank() - 1, at_.back() + offset));
  }

  // `count` bits of a byte, from bit `first` on.
  Scalar bits(const Index& offset, const Index& first, int count) const {
    return cast_unsigned(byte(offset), i32) >> cast(first, i32) & ((1 << count) - 1);
  }

  Scalar half(std::int64_t offset) const {
    return bitcast(cast_unsigned(byte(offset), i16) | cast_unsigned(byte(offset + 1), i16) << 8,
                   f16);
  }

  // Q4_K and Q5_K keep eight scales and eight minima of six bits in twelve bytes.
  Scalar six_bits(const Index& block, int is_minimum) const {
    const Index own = 4 + 4 * is_minimum + block % 4;
    return select(block < 4, bits(own, 0, 6),
                  bits(12 + block % 4, 4 * is_minimum, 4) | bits(own, 6, 2) << 4);
  }

 private:
  const Tensor& bytes_;
  Shape at_;
};

Scalar integer_of(BlockFormat format, const Group& g, const Index& block, const Index& l) {
  const Index k = 16 * block + l;
  switch (format) {
    case BlockFormat::q4_0: return g.bits(2 + l % 16, l / 16 * 4, 4) - 8;
    case BlockFormat::q5_0:
      return (g.bits(6 + l % 16, l / 16 * 4, 4) | g.bits(2 + l / 8, l % 8, 1) << 4) - 16;
    case BlockFormat::q8_0: return g.byte(2 + l);
    case BlockFormat::q4_k: return g.bits(16 + block / 2 * 32 + l, block % 2 * 4, 4);
    case BlockFormat::q5_k:
      return g.bits(48 + block / 2 * 32 + l, block % 2 * 4, 4) | g.bits(16 + l, block, 1) << 4;
    default:
      return (g.bits(k / 128 * 64 + k % 64, block / 4 % 2 * 4, 4) |
              g.bits(128 + k / 128 * 32 + k % 32, block / 2 % 4 * 2, 2) << 4) -
             32;
  }
}

// The product of `factors` at a block.
Scalar product_at(const std::vector<Tensor>& factors, Indices block) {
  std::optional<Scalar> product;
  for (const Tensor& factor : factors) {
    Shape at(block.end() - factor.rank(), block.end());
    for (int axis = 0; axis < factor.rank(); ++axis) {
      if (factor.size(axis).as_constant() == 1) at[axis] = 0;
    }
    product = product ? *product * cast(factor(at), f32) : cast(factor(at), f32);
  }
  return product.value_or(cast(1, f32));
}

void check_matrix(const BlockMatrix& matrix) {
  const Tensor& integers = matrix.integers;
  if (integers.type() != i8 || integers.rank() < 4)
    fail("the integers must be i8 [..., rows, groups, blocks, length]");
  Shape blocks = integers.shape();
  blocks.pop_back();
  for (const auto* factors : {&matrix.scale, &matrix.minimum}) {
    for (const Tensor& factor : *factors) broadcast_to(factor, blocks);
  }
}

}  // namespace

std::optional<BlockSize> block_size(BlockFormat format) {
  switch (format) {
    case BlockFormat::q4_0: return BlockSize{32, 18};
    case BlockFormat::q5_0: return BlockSize{32, 22};
    case BlockFormat::q8_0: return BlockSize{32, 34};
    case BlockFormat::q4_k: return BlockSize{256, 144};
    case BlockFormat::q5_k: return BlockSize{256, 176};
    case BlockFormat::q6_k: return BlockSize{256, 210};
  }
  return std::nullopt;
}

BlockMatrix decode_blocks(const Tensor& bytes, BlockFormat format, Caller at) {
  const Call call("decode_blocks", at);
  const std::optional<BlockSize> size = block_size(format);
  if (!size) fail(fmt::format("there is no format number {}", static_cast<int>(format)));
  if (bytes.type() != i8 || bytes.rank() < 2) fail("the bytes must be i8 [..., rows, bytes]");
  require(bytes.size(-1) % size->bytes == 0, "a row must hold whole blocks");
  const std::int64_t length = format == BlockFormat::q6_k ? 16 : 32;
  const Shape groups = replaced(bytes.shape(), bytes.rank() - 1, bytes.size(-1) / size->bytes);
  const auto each = [&](const Shape& inner, const auto& element) {
    return generic(joined(groups, inner), [&](Indices loops) {
      const Group group(bytes, {loops.begin(), loops.begin() + bytes.rank()}, size->bytes);
      return element(group, loops.subspan(bytes.rank()));
    });
  };
  const auto halves = [&](std::int64_t offset) {
    return each({1}, [&](const Group& g, Indices) { return g.half(offset); });
  };
  const auto six_bits = [&](int is_minimum) {
    return each(
        {8}, [&](const Group& g, Indices own) { return cast(g.six_bits(own[0], is_minimum), i8); });
  };
  const Tensor integers = each({size->weights / length, length}, [&](const Group& g, Indices own) {
    return cast(integer_of(format, g, own[0], own[1]), i8);
  });
  if (size->weights == length) return {integers, {halves(0)}};
  if (format != BlockFormat::q6_k)
    return {integers, {halves(0), six_bits(0)}, {halves(2), six_bits(1)}};
  return {
      integers,
      {halves(208), each({16}, [](const Group& g, Indices own) { return g.byte(192 + own[0]); })}};
}

BlockMatrix quantize_blocks(const Tensor& x, std::int64_t length, Caller at) {
  const Call call("quantize_blocks", at);
  expect_floats(x, "input");
  if (length < 1 || x.rank() < 2) fail("it takes a matrix, and a positive length");
  require(x.size(-1) % length == 0, "a row must hold whole blocks");
  const Shape groups = replaced(x.shape(), x.rank() - 1, x.size(-1) / length);
  const Tensor blocks = reshape(cast(x, f32), joined(groups, Shape{1, length}));
  const Tensor scales = max(abs(blocks), {-1}) / 127;
  // The least normal number keeps the inverse finite. A NaN or an infinity stays in the scale.
  const Tensor inverses = unsqueeze(1 / maximum(scales, 0x1p-126), {-1});
  return {cast(roundeven(blocks * inverses), i8), {scales}};
}

Tensor dequantize(const BlockMatrix& matrix, Caller at) {
  const Call call("dequantize", at);
  check_matrix(matrix);
  const Shape shape = matrix.integers.shape();
  const Tensor weights = generic(shape, [&](Indices loops) {
    const Indices block = loops.first(loops.size() - 1);
    const Scalar scaled = cast(matrix.integers(loops), f32) * product_at(matrix.scale, block);
    return matrix.minimum.empty() ? scaled : scaled - product_at(matrix.minimum, block);
  });
  const Shape row(shape.end() - 3, shape.end());
  return reshape(weights,
                 joined(Indices(shape).first(shape.size() - 3), Shape{count_elements(row)}));
}

Tensor block_linear(const Tensor& x, const BlockMatrix& matrix,
                    const std::optional<Tensor>& experts, Caller at) {
  const Call call("block_linear", at);
  check_matrix(matrix);
  expect_rank(x, 2, "input");
  expect_rank(matrix.integers, experts ? 5 : 4, "matrix's integers");
  const Tensor& w = matrix.integers;
  const Index blocks = w.size(-2);
  const std::optional<std::int64_t> length = w.size(-1).as_constant();
  if (!length) fail("the length of a block must be static");
  require(x.size(1) == w.size(-3) * blocks * *length, "the input must have the matrix's columns");
  std::optional<Tensor> choices;  // checked once, and so known to be in range
  if (experts) {
    choices = gather(iota(w.size(0)), *experts, 0);
    expect_rank(*experts, 1, "experts");
    require(experts->size(0) == x.size(0), "each token must pick one expert");
  }
  const BlockMatrix rounded = quantize_blocks(x, *length);
  const Tensor scaled_sums = cast(sum(cast(rounded.integers, i32), {-1}), f32) * rounded.scale[0];

  // The loops are the token, the row, the group and the block.
  const auto of_token = [&](const Tensor& tensor, Indices loops) {
    return tensor(joined(Shape{loops[0], loops[2] * blocks + loops[3], 0}, loops.subspan(4)));
  };
  const auto of_matrix = [&](const Tensor& tensor, Indices loops) {
    std::vector<Scalar> place(loops.end() - tensor.rank(), loops.end());
    if (tensor.rank() == std::ssize(loops)) place[0] = (*choices)(loops[0]);
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      if (tensor.size(axis).as_constant() == 1 && (axis > 0 || &tensor != &w))
        place[axis] = cast(0, i64);
    }
    return tensor(place);
  };
  const auto product = [&](const std::vector<Tensor>& factors, Indices loops) {
    Scalar all = factors.empty() ? cast(1, f32) : cast(of_matrix(factors[0], loops), f32);
    for (std::size_t k = 1; k < factors.size(); ++k) all *= cast(of_matrix(factors[k], loops), f32);
    return all;
  };
  const Shape results{x.size(0), w.size(-4)};
  const Shape steps{w.size(-3), blocks};
  const Tensor dots = reduce(Combiner::add, joined(results, steps), {*length}, [&](Indices loops) {
    return cast(of_token(rounded.integers, loops), i32) * cast(of_matrix(w, loops), i32);
  });
  return reduce(Combiner::add, results, steps, [&](Indices loops) {
    const Scalar scaled = cast(dots(loops), f32) * product(matrix.scale, loops);
    if (matrix.minimum.empty()) return scaled * of_token(rounded.scale[0], loops);
    return fma(scaled, of_token(rounded.scale[0], loops),
               -product(matrix.minimum, loops) * of_token(scaled_sums, loops));
  });
}

}  // namespace kiln::ops
