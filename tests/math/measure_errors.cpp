// Measures the worst error of each compiled math function against the C library in f64.
//
//   math_errors TARGET STRIDE [FUNCTION...]
//
// It tries every STRIDE-th f32 bit pattern, and as many f64 patterns, evenly spread. It prints a
// table, and fails if an error is larger than the contract allows.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <random>
#include <span>

#include "frontend/program_access.h"
#include "kiln/compile.h"
#include "math/accuracy.h"

namespace kiln::test {
namespace {

using ir::Opcode;
using ir::Scalar;

constexpr std::size_t kBatch = 1 << 16;

// A second operand that spreads the results over the whole range of T.
template <class T>
T partner(Opcode code, T first, std::mt19937_64& random) {
  const double spread = std::uniform_real_distribution(-1.2, 1.2)(random);
  if (code != Opcode::pow) return static_cast<T>(first * std::tan(3 * spread));
  const double exponent =
      spread * std::numeric_limits<T>::max_exponent / std::log2(std::abs(first));
  return static_cast<T>(first < 0 ? std::round(exponent) : exponent);
}

template <class T>
double worst_error(Opcode code, const std::string& target, std::uint64_t stride) {
  constexpr DType kType = sizeof(T) == 4 ? f32 : f64;
  const int arity = ir::scalar_op(code).arity;
  const Program program =
      ProgramAccess::make({elementwise(operation(code), std::vector(arity, kType))});
  const CompiledFunction function = compile(program, {.target = target}).function("elementwise");

  std::mt19937_64 random;
  double worst = 0;
  for (std::uint64_t pattern = 0; pattern >> 32 == 0;) {
    std::vector<T> first;
    std::vector<T> second;
    for (; first.size() < kBatch && pattern >> 32 == 0; pattern += stride) {
      const Scalar x = {kType, kType == f32 ? pattern : pattern << 32 | random() >> 32};
      first.push_back(static_cast<T>(x.as_double()));
      second.push_back(arity == 2 ? partner(code, first.back(), random) : 0);
    }
    std::vector<T> results(first.size());
    const ConstView inputs[] = {view(first, {first.size()}), view(second, {first.size()})};
    function(std::span(inputs, arity), {view(results, {first.size()})});
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Scalar operands[] = {Scalar::real(f64, first[i]), Scalar::real(f64, second[i])};
      const double truth = ir::evaluate(code, std::span(operands, arity), f64).as_double();
      worst = std::max(worst, error_of(Scalar::real(kType, results[i]), truth));
    }
  }
  return worst;
}

bool measure(const std::string& target, std::uint64_t stride, std::span<char*> names) {
  bool within_contract = true;
  fmt::print("| function | f32, ULP | f64, relative |\n|---|---|---|\n");
  for (const Opcode code : math_functions()) {
    const auto is_named = [&](const char* name) { return name == name_of(code); };
    if (!names.empty() && std::ranges::none_of(names, is_named)) continue;
    const double single = worst_error<float>(code, target, stride);
    const double wide = worst_error<double>(code, target, stride);
    fmt::print("| `{}` | {:.2f} | {:.1e} |\n", name_of(code), single, wide);
    within_contract &= single <= allowed_error(f32) && wide <= allowed_error(f64);
  }
  return within_contract;
}

}  // namespace
}  // namespace kiln::test

int main(int argc, char** argv) {
  const long long stride = argc < 3 ? 0 : std::strtoll(argv[2], nullptr, 10);
  if (stride <= 0) {
    fmt::print(stderr, "usage: math_errors TARGET STRIDE [FUNCTION...]\n");
    return 2;
  }
  try {
    return kiln::test::measure(argv[1], stride, {argv + 3, argv + argc}) ? 0 : 1;
  } catch (const kiln::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
