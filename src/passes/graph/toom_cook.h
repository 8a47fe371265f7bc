// The three linear maps by which Winograd's method correlates `taps` numbers with a signal:
//
//   outputs = finish(transform_filter(filter) * transform_input(signal)), point by point
//
// They evaluate and interpolate polynomials at 0, at pairs of opposite points, and at infinity.
// The two points of a pair share most of their arithmetic.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/builder.h"

namespace kiln::passes {

class ToomCook {
 public:
  // With one pair of points, or two. For integers every coefficient is whole.
  ToomCook(int taps, int pairs, bool is_integer);

  int taps() const { return taps_; }
  int points() const { return 2 * static_cast<int>(pairs_.size()) + 2; }
  int outputs() const { return points() + 1 - taps_; }

  // The outputs come multiplied by this. It is 1 for floats.
  std::int64_t scale() const { return scale_; }

  // The most that each transform can multiply the largest magnitude by.
  double input_growth() const;
  double filter_growth() const;

  double filter_coefficient(int point, int tap) const;
  ir::Vals transform_input(ir::Builder& b, const ir::Vals& signal, bool has_fma) const;
  ir::Vals finish(ir::Builder& b, const ir::Vals& products, bool has_fma) const;

 private:
  using Polynomial = std::vector<double>;  // lowest power first

  // With a root at both points of each pair, but `skipped`.
  Polynomial vanishing(int skipped = -1) const;

  // What interpolation divides by at a point.
  double weight(int point) const;

  int taps_;
  std::vector<double> pairs_;
  bool is_integer_;
  std::int64_t scale_ = 1;
};

}  // namespace kiln::passes
