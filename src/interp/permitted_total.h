// The values that a reduction may give, whatever the order of its terms.
#pragma once

#include <cstdint>

#include "interp/permitted.h"

namespace kiln::interp {

class PermittedTotal {
 public:
  PermittedTotal(Liberties liberties, const ir::Op& op, ir::Opcode combiner,
                 const Permitted& initial);

  void take(const Permitted& element, std::int64_t position);
  Permitted value() const;
  const Permitted& position() const { return position_; }

 private:
  // Rounded addition is monotonic, so the least sum is a sum of the terms' least values, and
  // likewise the greatest.
  struct Sum {
    long double finite = -0.0L;
    long double positive = 0;
    long double negative = 0;  // as a magnitude
    std::int64_t count = 0;    // of the terms that are not zero
    int last_bit = 1 << 20;    // every term is a multiple of two to this power
    bool reaches_top = false;  // a term is infinite
    bool reaches_bottom = false;
    bool flushes = false;  // a subnormal partial sum may become zero

    void add(long double term);
    long double error(DType type) const;
  };

  struct Product {
    long double low = 1;
    long double high = 1;
    long double greatest = 1;  // of the magnitudes of partial products
    long double least = 1;
    long double significand = 1;  // the odd part
    std::int64_t count = 0;

    void multiply(const Permitted& factor);
  };

  void gather(const Permitted& term, double slack);
  Permitted sum(DType type) const;
  Permitted product(DType type) const;

  const ir::Op& op_;
  ir::Opcode combiner_;
  bool is_unordered_;
  Permitted value_;  // if unordered, only the doubts and faults
  Permitted position_ = Permitted::just(ir::Scalar::integer(i64, -1));

  Permitted suspect_;  // the first NaN among the terms, or else the first infinity
  bool has_nan_ = false;
  Sum lows_;
  Sum highs_;
  Product product_;
};

}  // namespace kiln::interp
