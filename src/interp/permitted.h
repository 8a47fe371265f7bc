// The set of values that docs/numerics.md permits for one scalar, and arithmetic on such sets.
//
// A set is a single value for as long as the rules leave no choice, so most results are checked bit
// for bit. A float that a liberty has touched is a range. An integer is one value, or any.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>

#include "ir/ir.h"

namespace kiln::interp {

// The first read behind a value that was out of range.
struct StrayRead {
  const ir::Op* op = nullptr;
  std::int64_t subscript = 0;
  std::int64_t size : 56 = 0;
  std::int64_t axis : 8 = 0;
};

// How a float stands to a contraction of bf16 numbers, which hardware may compute with every
// subnormal factor and partial sum flushed to zero.
enum class Flushing : std::uint8_t {
  none,
  factor,   // a bf16, perhaps widened
  product,  // of two such, neither of them subnormal
  subnormal_product,
};

struct Permitted {
  DType type = i64;
  bool is_single = true;  // the one value is `bits`; never a NaN, whose bits are unspecified
  bool may_be_nan = false;
  // The value depends on a choice that even an exact pass may make: the sign of a zero from maxnum,
  // an unspecified integer, the bits of a NaN, or a power computed as a product.
  bool is_open = false;
  Flushing flushing = Flushing::none;
  std::uint64_t bits = 0;

  // The numbers that a float may be, with -0 below +0. There are none if `low > high`.
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();
  double slack = 0;  // the rounding of a product, which the sum that takes it may skip

  StrayRead stray;
  const ir::Op* origin = nullptr;  // of a NaN or an infinity; null if that came from an argument

  static Permitted just(ir::Scalar value);
  static Permitted anything(DType type);
  static Permitted between(DType type, double low, double high);  // rounds both

  bool has_numbers() const { return low <= high; }
  bool is_nan() const { return may_be_nan && !has_numbers(); }
  bool is_finite() const;
  bool is_unbounded() const;  // so that comparing with it says next to nothing
  bool contains(ir::Scalar value) const;
  bool has_same_values(const Permitted& other) const;

  void join(const Permitted& other);

  // Takes over the doubts and faults of a value that this one was computed from.
  void inherit(const Permitted& source);
  // If this is not finite and no operand explains that, `op` is the origin.
  void trace(const ir::Op& op, std::span<const Permitted* const> operands);
};

// "1.5", "1.4999999 to 1.5000001 or nan", "any value"
std::string describe(const Permitted& permitted);
std::string describe(ir::Scalar value);

// Which of the default liberties apply.
struct Liberties {
  bool reorders = false;  // sums and products, in a wider type if theirs is small
  bool inverts = false;   // the sum of a softmax
};

Permitted apply(ir::Opcode code, std::span<const Permitted* const> operands, DType result,
                Liberties liberties);

inline Permitted apply(ir::Opcode code, std::initializer_list<const Permitted*> operands,
                       DType result, Liberties liberties = {}) {
  return apply(code, std::span(operands), result, liberties);
}

// The limits of f32 and f64.
struct FloatLimits {
  double largest;
  double least_normal;
  double least;
  double rounding;  // the most that one rounding changes a normal number, relatively
};

const FloatLimits& limits_of(DType type);

}  // namespace kiln::interp
