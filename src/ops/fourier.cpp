// Stockham's FFT, with a pass for each factor of the length, and Bluestein's for large primes.
#include <fmt/core.h>

#include <bit>
#include <complex>
#include <numbers>

#include "ops/common.h"

namespace kiln::ops {
namespace {

// A pass takes as many products for each element as its radix, so larger factors go to Bluestein.
constexpr std::int64_t kLargestRadix = 31;
constexpr std::int64_t kMaxLength = 1 << 24;  // the tables are computed while building

// Matrices of [rows, length], or a vector of `length`.
struct Complex {
  Tensor real;
  Tensor imaginary;
};

Complex times(const Complex& a, const Complex& b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

Complex conjugate(const Complex& x) { return {x.real, -x.imaginary}; }

// exp(-2 pi i * turns(k) / whole) for each row-major k in `shape`.
Complex roots_of_unity(const Shape& shape, std::int64_t whole, DType type,
                       const std::function<std::int64_t(std::int64_t)>& turns) {
  std::vector<double> real;
  std::vector<double> imaginary;
  const std::int64_t count = *count_elements(shape).as_constant();
  for (std::int64_t k = 0; k < count; ++k) {
    const std::complex<double> root =
        std::polar(1.0, -2 * std::numbers::pi * (turns(k) % whole) / whole);
    real.push_back(root.real());
    imaginary.push_back(root.imag());
  }
  const auto table = [&](const std::vector<double>& numbers) {
    return cast(constant(shape, std::as_bytes(std::span(numbers)), f64), type);
  };
  return {table(real), table(imaginary)};
}

// None if the length has too large a prime factor.
std::optional<Integers> radices_of(std::int64_t length) {
  Integers radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (std::int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return length == 1 ? std::optional(radices) : std::nullopt;
}

// Before each pass, a row holds `left` transforms of `done` frequencies each, the frequency
// fastest. Transform m is that of the elements m, m + left, m + 2 left ...
Complex stockham(Complex x, const Integers& radices) {
  const Shape shape = x.real.shape();
  std::int64_t left = *shape[1].as_constant();
  std::int64_t done = 1;
  for (const std::int64_t radix : radices) {
    left /= radix;
    const std::int64_t next = done * radix;
    const Complex roots = roots_of_unity({radix, radix, done}, next, x.real.type(),
                                         [&](std::int64_t k) { return k / next * (k % next); });
    const auto pass = [&](const Tensor& by_cosine, const Tensor& by_sine) {
      const Tensor sums = reduce(Combiner::add, {shape[0], left, radix, done}, {radix},
                                 [&](const Index& row, const Index& m, const Index& high,
                                     const Index& low, const Index& j) {
                                   const Index place = (j * left + m) * done + low;
                                   return by_cosine(row, place) * roots.real(j, high, low) +
                                          by_sine(row, place) * roots.imaginary(j, high, low);
                                 });
      return reshape(sums, shape);
    };
    x = {pass(x.real, -x.imaginary), pass(x.imaginary, x.real)};
    done = next;
  }
  return x;
}

// With jk = (j^2 + k^2 - (k - j)^2) / 2, the transform is a convolution, done at a power of two.
Complex bluestein(const Complex& x) {
  const std::int64_t length = *x.real.size(1).as_constant();
  const auto padded = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(2 * length - 1));
  const Integers radices = *radices_of(padded);
  const DType type = x.real.type();
  const Complex chirp =
      roots_of_unity({length}, 2 * length, type, [](std::int64_t k) { return k * k; });
  const Complex kernel = roots_of_unity({1, padded}, 2 * length, type, [&](std::int64_t k) {
    return std::min(k, padded - k) * std::min(k, padded - k);
  });
  const auto each = [](const Complex& z, const auto& change) {
    return Complex{change(z.real), change(z.imaginary)};
  };
  const Complex signal = each(times(x, chirp), [&](const Tensor& part) {
    return pad(part, {0, 0}, {0, padded - length}, 0);
  });
  const Complex spectrum = times(stockham(signal, radices), stockham(conjugate(kernel), radices));
  const Complex convolved =
      each(conjugate(stockham(conjugate(spectrum), radices)),
           [&](const Tensor& part) { return slice(part, 1, 0, length) / padded; });
  return times(convolved, chirp);
}

Complex transform(const Complex& x, int axis, bool inverse) {
  const int rank = x.real.rank();
  axis = resolve_axis(axis, rank);
  const std::int64_t length = x.real.size(axis).as_constant().value_or(0);
  if (length < 1 || length > kMaxLength)
    fail(fmt::format("axis {} must have a static size from 1 to 2^24", axis));
  Axes order = axes_from(0, rank);
  std::swap(order[axis], order.back());
  const Shape moved = transpose(x.real, order).shape();
  const Shape matrix{count_elements({moved.begin(), moved.end() - 1}), length};
  const auto as_rows = [&](const Tensor& part) {
    return reshape(transpose(widen(part), order), matrix);
  };
  const auto restore = [&](const Tensor& part) {
    return cast(transpose(reshape(inverse ? part / length : part, moved), order), x.real.type());
  };
  // Swapping the two parts on both sides turns a transform into its inverse.
  Complex rows{as_rows(x.real), as_rows(x.imaginary)};
  if (inverse) std::swap(rows.real, rows.imaginary);
  const std::optional<Integers> radices = radices_of(length);
  rows = radices ? stockham(rows, *radices) : bluestein(rows);
  if (inverse) std::swap(rows.real, rows.imaginary);
  return {restore(rows.real), restore(rows.imaginary)};
}

Complex parts_of(const Tensor& complex) {
  expect_floats(complex, "input");
  require(complex.size(-1) == 2, "a complex tensor must have a last axis of size 2");
  return {squeeze(slice(complex, -1, 0, 1), {-1}), squeeze(slice(complex, -1, 1, 2), {-1})};
}

Tensor pairs_of(const Complex& x) {
  return concat({unsqueeze(x.real, {-1}), unsqueeze(x.imaginary, {-1})}, -1);
}

}  // namespace

Tensor fft(const Tensor& complex, int axis, bool inverse, Caller at) {
  const Call call("fft", at);
  return pairs_of(transform(parts_of(complex), axis, inverse));
}

Tensor real_fft(const Tensor& real, int axis, Caller at) {
  const Call call("real_fft", at);
  expect_floats(real, "input");
  axis = resolve_axis(axis, real.rank());
  const Tensor whole = pairs_of(transform({real, fill(real.shape(), 0, real.type())}, axis, false));
  return slice(whole, axis, 0, real.size(axis) / 2 + 1);
}

Tensor inverse_real_fft(const Tensor& complex, int axis, std::int64_t length, Caller at) {
  const Call call("inverse_real_fft", at);
  const Complex half = parts_of(complex);
  axis = resolve_axis(axis, half.real.rank());
  const auto mirror = [&](const Tensor& part, int sign) {
    return generic(replaced(part.shape(), axis, length), [&](Indices loops) {
      const Shape place = replaced(loops, axis, minimum(loops[axis], length - loops[axis]));
      const Scalar value = part.at_or({place.begin(), place.end()}, 0);
      return select(2 * loops[axis] > length, value * sign, value);
    });
  };
  return transform({mirror(half.real, 1), mirror(half.imaginary, -1)}, axis, true).real;
}

}  // namespace kiln::ops
