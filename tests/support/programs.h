// For tests that write a program as text, run it and look at what came out.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "interp/interpreter.h"
#include "ir/ir.h"
#include "support/catch.h"

namespace kiln::test {

// The only function in `text`. Errors point into "test.kiln".
ir::Function parse_one(std::string_view text);

// Fails the test unless printing, parsing and printing again gives the same text.
void check_round_trip(const ir::Function& function);

// At any depth.
int count_ops(const ir::Function& function, ir::Opcode code);

// Floats are whole numbers from -4 to 4 but never 0, so that sums are exact in any order and a
// dropped term shows. Integers are from 0 to 7. `sizes` gives every dimension by name, and may give
// element symbols, which are then written into their parameters.
std::vector<interp::Array> random_arguments(const ir::Function& function,
                                            const std::map<std::string, std::int64_t>& sizes,
                                            std::uint64_t seed = 1);

interp::Array array_of(DType type, std::vector<std::int64_t> shape,
                       const std::vector<ir::Scalar>& elements);
std::vector<ir::Scalar> elements_of(const interp::Array& array);

// The values are converted to `type`, so `make_array<float>(f16, ...)` rounds them.
template <typename T>
interp::Array make_array(DType type, std::vector<std::int64_t> shape,
                         const std::vector<T>& values) {
  std::vector<ir::Scalar> elements;
  for (const T value : values) {
    elements.push_back(is_float(type)
                           ? ir::Scalar::real(type, static_cast<double>(value))
                           : ir::Scalar::integer(type, static_cast<std::int64_t>(value)));
  }
  return array_of(type, std::move(shape), elements);
}

// The values converted to `T`. An integer is read as signed if `T` is, but an i1 is 0 or 1.
template <typename T>
std::vector<T> values_of(const interp::Array& array) {
  const bool is_signed = std::is_signed_v<T> && array.type != i1;
  std::vector<T> values;
  for (const ir::Scalar element : elements_of(array)) {
    if (is_float(array.type)) {
      values.push_back(static_cast<T>(element.as_double()));
    } else {
      values.push_back(is_signed ? static_cast<T>(element.as_signed())
                                 : static_cast<T>(element.bits));
    }
  }
  return values;
}

std::string to_string(const interp::Array& array);

}  // namespace kiln::test

namespace kiln::interp {

// Bit for bit, except that all NaNs are equal.
bool operator==(const Array& a, const Array& b);

}  // namespace kiln::interp

template <>
struct Catch::StringMaker<kiln::interp::Array> {
  static std::string convert(const kiln::interp::Array& array) {
    return kiln::test::to_string(array);
  }
};
