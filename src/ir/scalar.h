// Scalar values and what the scalar operations do to them: the reference for every target.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ir/opcode.h"
#include "kiln/dtype.h"

namespace kiln::ir {

constexpr int bit_width(DType type) { return type == i1 ? 1 : 8 * size_of(type); }
constexpr bool is_small_float(DType type) { return is_float(type) && size_of(type) < 4; }

// The integer type that is as wide as `type`.
DType bits_type(DType type);
std::optional<DType> dtype_named(std::string_view name);

struct Scalar {
  DType type = i64;
  std::uint64_t bits = 0;  // zero above the type's width

  static Scalar integer(DType type, std::int64_t value);  // wraps
  static Scalar real(DType type, double value);           // rounds once, to nearest even

  std::int64_t as_signed() const;
  double as_double() const;
  bool operator==(const Scalar&) const = default;
};

// The types that an operation takes and gives.
enum class TypeRule : std::uint8_t {
  numeric,
  floating,
  integer,  // operands and result have one type
  compare_floats,
  compare_integers,
  select,
  power,
  // Conversions, whose result type is written out.
  widen_integer,
  narrow_integer,
  float_to_float,
  integer_to_float,
  float_to_integer,
  same_width,
};

enum class Trait : std::uint8_t {
  plain,
  commutes,     // in its first two operands
  approximate,  // compiled code and the interpreter may differ in the last bits
  dot,          // its last two operands are narrow numbers, packed into 32 bits
};

struct ScalarOp {
  int arity;
  TypeRule types;
  Trait trait;
  int cost;
  std::string_view llvm_on_floats;
  std::string_view llvm_on_integers;

  bool is_conversion() const { return types >= TypeRule::widen_integer; }
  bool is_comparison() const {
    return types == TypeRule::compare_floats || types == TypeRule::compare_integers;
  }
};

const ScalarOp& scalar_op(Opcode code);

// These take any opcode.
bool is_commutative(Opcode code);
bool is_approximate(Opcode code);
bool is_dot(Opcode code);

// The result type of an operation that is not a conversion.
DType result_type(Opcode code, std::span<const DType> operands);

// What is wrong with these types, if anything.
std::optional<std::string> type_error(Opcode code, std::span<const DType> operands, DType result);

Scalar evaluate(Opcode code, std::span<const Scalar> operands, DType result);

}  // namespace kiln::ir
