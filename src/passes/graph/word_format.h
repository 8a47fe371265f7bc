// How the two operands of a short integer sum lie in 32-bit words, for a dot-product instruction.
//
// A row's word holds the next two or four steps. A column is stored less an offset, in as many bits
// as its range needs. Those are cut into planes of 8, 4, 2 or 1, so that a shift and a mask of a
// plane's word give each step's bits in its place.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "analysis/target.h"
#include "ir/bounds.h"
#include "ir/builder.h"

namespace kiln::passes {

using StepValue = std::function<ir::Val(const ir::Expr& step)>;  // an i32

class WordFormat {
 public:
  struct Plane {
    int first_bit = 0;
    int bits = 0;
    int words = 0;
  };

  // Nothing if the target has no instruction for operands in these ranges.
  static std::optional<WordFormat> choose(ir::Interval rows, ir::Interval columns,
                                          std::int64_t steps, const Target& target);

  int words() const { return words_; }  // of a row
  std::int64_t offset() const { return offset_; }
  const std::vector<Plane>& planes() const { return planes_; }

  ir::Val join_row(ir::Builder& b, const ir::Expr& word, const StepValue& value) const;
  ir::Val join_plane(ir::Builder& b, const Plane& plane, const ir::Expr& word,
                     const StepValue& value) const;

  // `sum`, plus the products of the row and the column less its offset.
  ir::Val multiply(ir::Builder& b, ir::Val sum, const std::function<ir::Val(int word)>& row,
                   const std::function<ir::Val(int plane, int word)>& column) const;

 private:
  int field_bits() const { return 32 / parts_; }

  ir::Opcode code_ = ir::Opcode::dot_i16;
  int parts_ = 2;  // the steps in a word that the instruction takes
  int words_ = 0;
  int words_in_16_bits_ = 0;  // that `dot_pairs` can add up
  std::int64_t offset_ = 0;
  std::vector<Plane> planes_;
};

}  // namespace kiln::passes
