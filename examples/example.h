// What the examples share: random data, small floats as bits, and a check of the results.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdio>
#include <random>
#include <vector>

inline std::vector<float> random_floats(std::size_t count) {
  static std::mt19937 engine;
  std::uniform_real_distribution<float> uniform(-2, 2);
  std::vector<float> values(count);
  for (float& value : values) value = uniform(engine);
  return values;
}

// The value of a finite small float, from its bits.
inline double decode(unsigned bits, int exponent_bits, int mantissa_bits, int bias) {
  const unsigned mantissa = bits % (1U << mantissa_bits);
  const int exponent = static_cast<int>((bits >> mantissa_bits) % (1U << exponent_bits));
  const double magnitude =
      exponent == 0 ? std::ldexp(mantissa, 1 - bias - mantissa_bits)
                    : std::ldexp(mantissa + (1U << mantissa_bits), exponent - bias - mantissa_bits);
  return bits >> (exponent_bits + mantissa_bits) ? -magnitude : magnitude;
}

class Checker {
 public:
  void expect(double actual, double expected, double tolerance) {
    ++checked_;
    if (std::abs(actual - expected) <= tolerance) return;
    if (++wrong_ == 1) std::printf("got %g, but expected %g\n", actual, expected);
  }

  // Prints the verdict, and gives the exit status.
  int report() const {
    std::printf("%d of %d values match the reference\n", checked_ - wrong_, checked_);
    return wrong_ == 0 ? 0 : 1;
  }

 private:
  int checked_ = 0;
  int wrong_ = 0;
};
