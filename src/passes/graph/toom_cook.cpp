#include "passes/graph/toom_cook.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln::passes {

using namespace ir;

namespace {

// The sum of the products, without those whose coefficient is 0.
Val linear_combination(Builder& b, const std::vector<double>& coefficients,
                       std::span<const Val> values, bool has_fma) {
  const DType type = values[0]->element();
  // A term that needs no multiplication goes first.
  const auto plain = std::ranges::find(coefficients, 1.0);
  Val sum = plain == coefficients.end() ? nullptr : values[plain - coefficients.begin()];
  for (auto coefficient = coefficients.begin(); coefficient != coefficients.end(); ++coefficient) {
    if (*coefficient == 0 || coefficient == plain) continue;
    const Val value = values[coefficient - coefficients.begin()];
    const Val factor =
        is_float(type) ? b.real(type, *coefficient) : b.integer(type, std::llround(*coefficient));
    if (sum && std::abs(*coefficient) == 1) {
      sum = b.scalar(*coefficient > 0 ? Opcode::add : Opcode::sub, {sum, value});
    } else if (sum && has_fma && is_float(type)) {
      sum = b.scalar(Opcode::fma, {value, factor, sum});
    } else {
      const Val product = b.scalar(Opcode::mul, {value, factor});
      sum = sum ? b.scalar(Opcode::add, {sum, product}) : product;
    }
  }
  return sum;
}

}  // namespace

// In f32, 5/8 and 13/8 give half the error of 1 and 2, and their powers are still exact.
ToomCook::ToomCook(int taps, int pairs, bool is_integer)
    : taps_(taps),
      pairs_(pairs == 1   ? Polynomial{1}
             : is_integer ? Polynomial{1, 2}
                          : Polynomial{0.625, 1.625}),
      is_integer_(is_integer) {
  for (int point = 0; is_integer && point < points(); ++point)
    scale_ = std::lcm(scale_, std::llround(weight(point)));
}

ToomCook::Polynomial ToomCook::vanishing(int skipped) const {
  Polynomial product{1};
  for (int pair = 0; pair < std::ssize(pairs_); ++pair) {
    if (pair == skipped) continue;
    product.insert(product.begin(), 2, 0);
    for (std::size_t k = 0; k + 2 < product.size(); ++k)
      product[k] -= pairs_[pair] * pairs_[pair] * product[k + 2];
  }
  return product;
}

// The points are 0, then each pair with its positive one first, then infinity.
double ToomCook::weight(int point) const {
  if (point == 0) return vanishing()[0];
  if (point + 1 == points()) return 1;
  const int pair = (point - 1) / 2;
  const double square = pairs_[pair] * pairs_[pair];
  double product = 2 * square;
  for (const double& other : pairs_)
    product *= &other == &pairs_[pair] ? 1 : square - other * other;
  return product;
}

double ToomCook::filter_coefficient(int point, int tap) const {
  if (point + 1 == points()) return tap + 1 == taps_ ? 1 : 0;
  const double at = point == 0 ? 0 : pairs_[(point - 1) / 2] * (point % 2 == 1 ? 1 : -1);
  return std::pow(at, tap) / (is_integer_ ? 1 : weight(point));
}

double ToomCook::input_growth() const {
  const auto norm = [](const Polynomial& polynomial) {
    return std::transform_reduce(polynomial.begin(), polynomial.end(), 0.0, std::plus(),
                                 [](double coefficient) { return std::abs(coefficient); });
  };
  double most = norm(vanishing());
  for (int pair = 0; pair < std::ssize(pairs_); ++pair)
    most = std::max(most, norm(vanishing(pair)) * (1 + pairs_[pair]));
  return most;
}

double ToomCook::filter_growth() const {
  double most = 0;
  for (int point = 0; point < points(); ++point) {
    double sum = 0;
    for (int tap = 0; tap < taps_; ++tap) sum += std::abs(filter_coefficient(point, tap));
    most = std::max(most, sum);
  }
  return most;
}

Vals ToomCook::transform_input(Builder& b, const Vals& signal, bool has_fma) const {
  const auto from = [&](int first, const Polynomial& polynomial) {
    return linear_combination(b, polynomial, std::span(signal).subspan(first), has_fma);
  };
  Vals transformed{from(0, vanishing())};
  for (int pair = 0; pair < std::ssize(pairs_); ++pair) {
    const Vals halves{from(2, vanishing(pair)), from(1, vanishing(pair))};
    for (const double point : {pairs_[pair], -pairs_[pair]})
      transformed.push_back(linear_combination(b, {1, point}, halves, has_fma));
  }
  transformed.push_back(from(1, vanishing()));
  return transformed;
}

Vals ToomCook::finish(Builder& b, const Vals& products, bool has_fma) const {
  const auto share = [&](int point) {
    return is_integer_ ? static_cast<double>(scale_) / weight(point) : 1;
  };
  Vals results;
  for (int output = 0; output < outputs(); ++output) {
    Vals terms{products.front(), products.back()};
    Polynomial coefficients{output == 0 ? share(0) : 0,
                            output + 1 == outputs() ? share(points() - 1) : 0};
    for (int pair = 0; pair < std::ssize(pairs_); ++pair) {
      terms.push_back(b.scalar(output % 2 == 0 ? Opcode::add : Opcode::sub,
                               {products[2 * pair + 1], products[2 * pair + 2]}));
      coefficients.push_back(std::pow(pairs_[pair], output) * share(2 * pair + 1));
    }
    results.push_back(linear_combination(b, coefficients, terms, has_fma));
  }
  return results;
}

}  // namespace kiln::passes
