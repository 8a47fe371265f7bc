// Range analysis over index expressions. It reasons about true integers, so a proof that an
// expression lies within a tensor also shows that wrapping arithmetic computes it exactly.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "ir/expr.h"

namespace kiln::ir {

struct Function;

// Both ends are included. The limits of `int64_t` stand for no bound.
struct Interval {
  std::int64_t low = std::numeric_limits<std::int64_t>::min();
  std::int64_t high = std::numeric_limits<std::int64_t>::max();

  bool is_bounded() const { return low != Interval().low && high != Interval().high; }
};

Interval operator+(Interval a, Interval b);
Interval operator*(Interval a, Interval b);

Interval range(const Expr& expr);

// Proves inequalities from the bounds of loops and, if given a function, from its requirements.
// `false` means "not proved".
class Prover {
 public:
  Prover() = default;
  explicit Prover(const Function& function);

  bool non_negative(const Expr& expr) const;
  bool within(const Expr& index, const Expr& size) const;  // 0 <= index < size

 private:
  std::vector<Expr> facts_;  // each is at least 0
};

}  // namespace kiln::ir
