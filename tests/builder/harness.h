// Runs built programs on every target, with the elements of any type held as doubles.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "kiln/kiln.h"
#include "support/catch.h"

namespace kiln::test {

inline const std::vector<std::string> kTargets{"interp", "cpu"};
inline const std::vector<int> kSizes{0, 1, 31, 32, 33};
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A row-major tensor.
struct Data {
  Extents shape;
  std::vector<double> values;

  double operator()(int i) const { return values.at(i); }
  double operator()(int i, int j) const { return values.at(i * shape[1] + j); }
};

Data list(const std::vector<double>& values);
Data tabulate(int size, const std::function<double(int)>& element);
Data tabulate(int rows, int columns, const std::function<double(int, int)>& element);
inline Data single(double value) { return {{}, {value}}; }

// Multiples of 1/8 in [-4, 4], which are exact in f16 and bf16.
Data sample(const Extents& shape, int seed = 1);

// A program, compiled once for each target.
class Runner {
 public:
  explicit Runner(const Program& program);

  // Checks the shapes of the results, and their values to `tolerance * (1 + |expected|)`.
  void check(const std::vector<Data>& inputs, const std::vector<Data>& expected,
             double tolerance = 0) const;

  // Checks that the call throws an error with `message` in it, or else `alternative`: the
  // compiler turns an equality of two dimensions into the shapes of the inputs.
  void check_fails(const std::vector<Data>& inputs, const std::string& message,
                   const std::string& alternative = {}) const;

 private:
  std::vector<CompiledFunction> functions_;
};

// Adds the outputs, and compiles.
Runner finish(Builder& builder, const std::vector<Operand>& outputs);

}  // namespace kiln::test
