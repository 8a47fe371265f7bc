#include "passes/graph/word_format.h"

#include <algorithm>
#include <bit>

#include "analysis/value_ranges.h"

namespace kiln::passes {

using namespace ir;

namespace {

// `bits` of `value` from `from` on, moved to `to`; `repeats` has a 1 wherever that is done.
Val moved_bits(Builder& b, Val value, int from, int to, int bits, std::int64_t repeats = 1) {
  const Val moved = b.scalar(from > to ? Opcode::lshr : Opcode::shl,
                             {value, b.integer(i32, std::abs(from - to))});
  return b.scalar(Opcode::bit_and, {moved, b.integer(i32, repeats * ((1 << bits) - 1) << to)});
}

}  // namespace

std::optional<WordFormat> WordFormat::choose(Interval rows, Interval columns, std::int64_t steps,
                                             const Target& target) {
  if (!analysis::fits(rows, i16) || !analysis::fits(columns, i32) ||
      columns.high - columns.low > UINT8_MAX)
    return std::nullopt;
  WordFormat format;
  format.offset_ = columns.low;
  const auto most =
      static_cast<std::uint64_t>(std::max<std::int64_t>(columns.high - columns.low, 1));
  const int bits = std::bit_width(most) == 7 ? 8 : static_cast<int>(std::bit_width(most));
  const std::int64_t largest_pair =
      2 * static_cast<std::int64_t>(most) * std::max({-rows.low, rows.high, std::int64_t{1}});
  format.words_in_16_bits_ = static_cast<int>(INT16_MAX / largest_pair);
  if (analysis::fits(rows, i8) && steps % 4 == 0) {
    if (target.has_dot_pairs && format.words_in_16_bits_ >= 2) format.code_ = Opcode::dot_pairs;
    if (target.has_dot_i8) format.code_ = Opcode::dot_i8;
    if (target.has_dot_u8i8) format.code_ = Opcode::dot_u8i8;
  }
  if (format.code_ == Opcode::dot_i16 && (!target.has_dot_i16 || steps % 2 != 0))
    return std::nullopt;
  if (format.code_ == Opcode::dot_i8 && bits == 8) format.offset_ -= INT8_MIN;
  format.parts_ = format.code_ == Opcode::dot_i16 ? 2 : 4;
  format.words_ = static_cast<int>(steps) / format.parts_;
  for (int first = 0, width = 8; width > 0; width /= 2) {
    if ((bits & width) == 0) continue;
    format.planes_.push_back({first, width, (format.words_ * width - 1) / format.field_bits() + 1});
    first += width;
  }
  return format;
}

Val WordFormat::join_row(Builder& b, const Expr& word, const StepValue& value) const {
  Val joined = b.integer(i32, 0);
  for (int part = 0; part < parts_; ++part) {
    const Val own =
        moved_bits(b, value(word * parts_ + part), 0, part * field_bits(), field_bits());
    joined = b.scalar(Opcode::bit_or, {joined, own});
  }
  return joined;
}

Val WordFormat::join_plane(Builder& b, const Plane& plane, const Expr& word,
                           const StepValue& value) const {
  const int layers = field_bits() / plane.bits;  // the instruction's words in one of the plane
  Val joined = b.integer(i32, 0);
  for (int layer = 0; layer < layers; ++layer) {
    for (int part = 0; part < parts_; ++part) {
      const Val stored = b.scalar(
          Opcode::sub, {value((word * layers + layer) * parts_ + part), b.integer(i32, offset_)});
      const int place = part * field_bits() + layer * plane.bits;
      joined = b.scalar(Opcode::bit_or,
                        {joined, moved_bits(b, stored, plane.first_bit, place, plane.bits)});
    }
  }
  return joined;
}

Val WordFormat::multiply(Builder& b, Val sum, const std::function<Val(int word)>& row,
                         const std::function<Val(int plane, int word)>& column) const {
  const std::int64_t in_each_field = parts_ == 4 ? 0x01010101 : 0x00010001;
  const Val zero = b.integer(i32, 0);
  Val pairs = zero;
  for (int word = 0; word < words_; ++word) {
    Val fields = zero;
    for (int k = 0; k < std::ssize(planes_); ++k) {
      const auto [first_bit, bits, count] = planes_[k];
      const int layers = field_bits() / bits;
      const Val own = moved_bits(b, column(k, word / layers), word % layers * bits, first_bit, bits,
                                 in_each_field);
      fields = b.scalar(Opcode::bit_or, {fields, own});
    }
    if (code_ != Opcode::dot_pairs) {
      sum = b.scalar(code_, {sum, fields, row(word)});
      continue;
    }
    pairs = b.scalar(code_, {pairs, fields, row(word)});
    if ((word + 1) % words_in_16_bits_ != 0 && word + 1 < words_) continue;
    sum = b.scalar(Opcode::dot_i16, {sum, std::exchange(pairs, zero), b.integer(i32, 0x00010001)});
  }
  return sum;
}

}  // namespace kiln::passes
