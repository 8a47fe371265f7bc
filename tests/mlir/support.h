// Imports MLIR text and runs it in the interpreter.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "frontend/mlir/import.h"
#include "ir/verify.h"
#include "support/programs.h"

namespace kiln::test {

using interp::Array;
using Arrays = std::vector<Array>;
using Sizes = std::vector<std::int64_t>;

inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// The first public function, verified.
inline ir::Function import_one(const std::string& text) {
  ir::Function function = mlir::import(text, "test.mlir").front();
  ir::verify(function, ir::Level::graph);
  check_round_trip(function);
  return function;
}

inline Arrays run(const std::string& text, const Arrays& arguments = {}) {
  return interp::interpret(import_one(text), arguments);
}

// A function that gives the result of one op, or of the last of several, which is named `%r`.
inline std::string function(const std::string& parameters, const std::string& result,
                            const std::string& ops) {
  return fmt::format("func.func @f({0}) -> {1} {{\n{2}\nreturn %r : {1}\n}}", parameters, result,
                     ops);
}

inline Array floats(Sizes shape, const std::vector<double>& values, DType type = f32) {
  return make_array(type, std::move(shape), values);
}

inline Array integers(Sizes shape, const Sizes& values, DType type = i32) {
  return make_array(type, std::move(shape), values);
}

inline Array index(std::int64_t value) { return integers({}, {value}, i64); }

}  // namespace kiln::test
