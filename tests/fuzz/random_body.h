// Random scalar code. Its results are fully specified: it never looks at the bits of a NaN, and
// never converts a float that does not fit.
#pragma once

#include "fuzz/random.h"
#include "ir/builder.h"

namespace kiln::fuzz {

// What the bodies of one program are made of.
struct Palette {
  std::vector<DType> types;
  bool has_math = false;           // functions that are only accurate to a few ULP
  bool has_exact_sums = true;      // float sums and products come out the same in any order
  bool has_zero_products = false;  // a contraction adds only -0, so that any padding would show
  bool checks_indices = false;     // one from data that is out of range ends the call
};

Palette random_palette(Random& random);

// Mostly small, and now and then an edge of the type.
ir::Scalar random_scalar(Random& random, DType type);

class RandomBody {
 public:
  RandomBody(ir::Builder& builder, Random& random, const Palette& palette)
      : b(builder), random_(random), palette_(palette) {}

  // A value of type `type` that is computed from all of `inputs`.
  ir::Val mix(ir::Vals inputs, DType type);

  ir::Val convert(ir::Val value, DType type);

  // `value`, changed so that the order in which `combiner` meets such values does not matter.
  ir::Val order_free(ir::Val value, ir::Opcode combiner);

  // `value` as a factor of a contraction.
  ir::Val factor(ir::Val value, DType type);

  // `value` as the initial value of a contraction.
  ir::Val start_of_products(ir::Val value, DType type);

  // The product in `type` of two factors that are `narrow` first.
  ir::Val product(ir::Val x, ir::Val y, DType narrow, DType type);

  ir::Opcode combiner(DType type);

 private:
  ir::Val apply_any_op(ir::Val value, const ir::Vals& others);
  ir::Val apply(ir::Opcode code, ir::Val value, const ir::Vals& others);
  ir::Val control_flow(ir::Val value, const ir::Vals& others);
  ir::Val operand(const ir::Vals& others, DType type);
  ir::Val without_nan(ir::Val value);
  ir::Val small_integer(ir::Val value, int limit);
  DType any_type(bool wants_float);

  ir::Builder& b;
  Random& random_;
  const Palette& palette_;
};

}  // namespace kiln::fuzz
