// Pack and Unpack: codes as a stream of bits in words, the lowest bit first.
#include <bit>

#include "onnx/operators.h"

namespace kiln::onnx {
namespace {

// Each `group` of codes is one number of `width` bits, whose digits in base `radix` they are.
struct Code {
  explicit Code(const Node& node) {
    const int bits = node.integer("bits", 1);
    if (node.has("bits") == node.has("radix") || bits < 1 || bits > 8)
      fail("it needs either 'bits' from 1 to 8, or 'radix' and 'group_size'");
    radix = node.integer("radix", 1 << bits);
    const int count = node.has("bits") ? 1 : node.integer("group_size");
    std::int64_t power = 1;
    while (std::ssize(powers) < count) {
      powers.push_back(power);
      if (radix < 2 || radix > 256 || __builtin_mul_overflow(power, radix, &power))
        fail("'radix' must be 2 to 256, and a group must fit in 63 bits");
    }
    if (powers.empty()) fail("'group_size' must be positive");
    width = std::bit_width(static_cast<std::uint64_t>(power - 1));
  }

  Index groups(const Index& codes) const { return (codes + (group() - 1)) / group(); }
  std::int64_t group() const { return std::ssize(powers); }
  Tensor weights() const { return constant({group()}, std::as_bytes(std::span(powers)), i64); }

  std::int64_t radix = 2;
  Integers powers;
  int width = 0;
};

// Cuts a stream of i64 pieces of `from` bits, along an axis, into `count` pieces of `to` bits.
Tensor recut(const Tensor& pieces, int axis, int from, int to, const Index& count) {
  return reduce(
      Combiner::bit_or, ops::replaced(pieces.shape(), axis, count), {to}, [&](Indices loops) {
        const Index bit = loops[axis] * to + loops.back();
        const Shape place = ops::replaced(loops.first(pieces.rank()), axis, bit / from);
        return (pieces.at_or({place.begin(), place.end()}, 0) >> bit % from & 1) << loops.back();
      });
}

}  // namespace

Values import_pack(const Node& node) {
  const Code code(node);
  const Tensor codes = cast_unsigned(node[0], i64);
  const int axis = node.axis(-1, codes.rank());
  const Type type = node.type("output_type", Type::uint8);
  const Index groups = code.groups(codes.size(axis));
  const Tensor weights = code.weights();
  const Tensor numbers =
      reduce(Combiner::add, ops::replaced(codes.shape(), axis, groups), {code.group()},
             [&](Indices loops) {
               const Shape place = ops::replaced(loops.first(codes.rank()), axis,
                                                 loops[axis] * code.group() + loops.back());
               return codes.at_or({place.begin(), place.end()}, 0) * weights(loops.back());
             });
  const int word = bits_of(type);
  return {
      {recut(numbers, axis, code.width, word, (groups * code.width + (word - 1)) / word), type}};
}

Values import_unpack(const Node& node) {
  const Code code(node);
  const int axis = node.axis(-1, node[0].rank());
  const int word = bits_of(node.value(0).type);
  const Index count = node.size(1);
  const Index groups = code.groups(count);
  require(node[0].size(axis) == (groups * code.width + (word - 1)) / word,
          "the axis must have as many words as the codes take");
  const Tensor numbers = recut(cast_unsigned(node[0], i64), axis, word, code.width, groups);
  const Tensor weights = code.weights();
  return {{generic(ops::replaced(numbers.shape(), axis, count),
                   [&](Indices loops) {
                     const Scalar number =
                         numbers(ops::replaced(loops, axis, loops[axis] / code.group()));
                     return number / weights(loops[axis] % code.group()) % code.radix;
                   }),
           Type::uint8}};
}

}  // namespace kiln::onnx
