// Frozen once released: see CMakeLists.txt.
//
// Every name of kiln/builder.h and kiln/library.h.
#include <kiln/kiln.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "expect.h"

namespace {

using kiln::f32;
using kiln::i32;
using Numbers = std::vector<double>;

// Collects the results of one function of x = [[1, 2, 3], [6, 5, 4]], and the elements that each
// must have.
class Cases {
 public:
  kiln::Builder b{"cases"};
  const kiln::Index rows = b.dim("rows");
  const kiln::Tensor x = b.input("x", f32, {rows, 3});
  const kiln::Tensor k = kiln::cast(x, i32);

  template <class Value>
  void add(const Value& value, const Numbers& numbers, kiln::Caller at = kiln::Caller::current()) {
    b.output(kiln::cast(value, kiln::f64, at));
    wanted_.emplace_back(numbers, at.line());
  }

  void run() {
    const std::vector<float> given = {1, 2, 3, 6, 5, 4};
    const std::vector<kiln::OwnedTensor> results =
        kiln::compile(b.finish()).function("cases")({kiln::view(given, {2, 3})});
    const auto is_near = [](double got, double wanted) { return std::abs(got - wanted) < 1e-5; };
    for (std::size_t index = 0; index < wanted_.size(); ++index) {
      const std::span got(static_cast<const double*>(results.at(index).view().data()),
                          results[index].shape().count());
      const auto& [numbers, line] = wanted_[index];
      expect(std::ranges::equal(got, numbers, is_near) ? 1 : 0, "these elements", __FILE__, line);
    }
  }

 private:
  std::vector<std::pair<Numbers, int>> wanted_;
};

void operators(Cases& c) {
  const kiln::Scalar two = c.x(0, 1);
  const kiln::Scalar six = c.k(1, 0);
  c.add(-two + 3 * two - 1 / two, {3.5});
  c.add(c.x * c.x - two, {-1, 2, 7, 34, 23, 14});
  c.add(-six / 4, {-2});
  c.add(-six % 4, {2});
  c.add(((six & 3) | 8) ^ ~six, {-13});
  c.add((six << 2) + (-six >> 1), {21});
  c.add((two == 2 && two != 3 && two < 3 && two <= 2) || !(two > 1), {1});
  c.add(c.x >= 4, {0, 0, 0, 1, 1, 1});
  kiln::Scalar total;
  total = two;
  total += 4;
  total -= 1;
  total *= 3;
  total /= 2;
  c.add(total, {7.5});
  const kiln::Index size = kiln::minimum(kiln::maximum(5 * c.rows - 1, 3) / 2 % 3, 7);
  c.add(kiln::Scalar(size), {1});

  EXPECT(kiln::Index(4).as_constant() == 4 && !c.rows.as_constant());
  EXPECT(two.type() == f32 && c.k.type() == i32 && c.x.rank() == 2);
  EXPECT(c.x.shape().size() == 2 && c.x.size(-1).as_constant() == 3);
  const std::vector<kiln::Index> indices = {1, 2};
  const std::vector<kiln::Scalar> scalars = {six - 5, six - 5};
  c.add(c.x(indices) + 10 * c.x(scalars) + c.x.at_or({0, six}, 0) + kiln::sum(c.x, {0, 1})(), {75});
}

void elementwise(Cases& c) {
  const kiln::Scalar half = c.x(0, 0) / 2;
  const kiln::Scalar two = c.x(0, 1);
#define LIKE_C(name, value) c.add(kiln::name(half + ((value) - 0.5)), {std::name(value)});
  // clang-format off
  LIKE_C(abs, -2.5)  LIKE_C(floor, -2.5) LIKE_C(ceil, -2.5) LIKE_C(trunc, -2.5) LIKE_C(round, -2.5)
  LIKE_C(sqrt, 0.5)  LIKE_C(cbrt, 0.5)   LIKE_C(exp, 0.5)   LIKE_C(exp2, 0.5)   LIKE_C(expm1, 0.5)
  LIKE_C(erf, 0.5)   LIKE_C(erfc, 0.5)   LIKE_C(log, 0.5)   LIKE_C(log2, 0.5)   LIKE_C(log10, 0.5)
  LIKE_C(log1p, 0.5) LIKE_C(sin, 0.5)    LIKE_C(cos, 0.5)   LIKE_C(tan, 0.5)    LIKE_C(asin, 0.5)
  LIKE_C(acos, 0.5)  LIKE_C(atan, 0.5)   LIKE_C(sinh, 0.5)  LIKE_C(cosh, 0.5)   LIKE_C(tanh, 0.5)
  LIKE_C(asinh, 0.5) LIKE_C(acosh, 1.5)  LIKE_C(atanh, 0.5)
#undef LIKE_C
  c.add(kiln::roundeven(two + half), {2});
  // clang-format on
  c.add(kiln::rsqrt(two * two), {0.5});
  c.add(kiln::pow(two, 1.5), {std::pow(2, 1.5)});
  c.add(kiln::atan2(half, -two), {std::atan2(0.5, -2)});
  c.add(kiln::copysign(two, -half) + kiln::fmod(-7, two), {-3});
  c.add(kiln::fmax(two, NAN) + kiln::fmin(half, NAN), {2.5});
  c.add(kiln::minimum(kiln::maximum(c.x, 2), 5), {2, 2, 3, 5, 5, 4});
  c.add(kiln::select(c.x > 3, c.x, 0), {0, 0, 0, 6, 5, 4});
  c.add(kiln::cast_unsigned(kiln::cast(-two, kiln::i8), i32), {254});
  c.add(kiln::bitcast(two, i32), {0x40000000});

  c.add(kiln::clamp(c.x, 2, 5), {2, 2, 3, 5, 5, 4});
  c.add(kiln::relu(c.x - 4), {0, 0, 0, 2, 1, 0});
  const kiln::Tensor halves = kiln::fill({1}, half, f32);
  const double logistic = 1 / (1 + std::exp(-0.5));
  c.add(kiln::sigmoid(half) + kiln::sigmoid(halves), {2 * logistic});
  c.add(kiln::silu(half) + kiln::silu(halves), {logistic});
  c.add(kiln::gelu(half) + kiln::gelu(halves), {(1 + std::erf(std::sqrt(0.125))) / 2});
}

void loops(Cases& c) {
  const kiln::Shape columns = {3};
  const kiln::Body flipped = [&](kiln::Index j) { return c.x(1, 2 - j); };
  c.add(kiln::generic(columns, flipped), {4, 5, 6});
  c.add(kiln::generic(c.x.shape(), [&](std::span<const kiln::Index> at) { return -c.x(at); }),
        {-1, -2, -3, -6, -5, -4});
  const kiln::Operand seven = 7;
  c.add(kiln::fill({c.rows}, seven, i32), {7, 7});
  c.add(kiln::constant({2}, {1, 2.5}, kiln::bf16), {1, 2.5});
  const std::int16_t shorts[] = {-3, 300};
  c.add(kiln::constant({2}, std::as_bytes(std::span(shorts)), kiln::i16), {-3, 300});

  using enum kiln::Combiner;
  const auto element = [&](kiln::Index i, kiln::Index j) { return c.k(i, j); };
  const std::vector<std::pair<kiln::Combiner, Numbers>> combined = {
      {add, {6, 15}},   {mul, {6, 120}},   {maximum, {3, 6}}, {minimum, {1, 4}}, {bit_and, {0, 4}},
      {bit_or, {3, 7}}, {bit_xor, {0, 7}}, {argmax, {2, 0}},  {argmin, {0, 2}}};
  for (const auto& [combiner, numbers] : combined)
    c.add(kiln::reduce(combiner, {c.rows}, columns, element), numbers);
  c.add(kiln::reduce(add, {c.rows}, columns, 100, element), {106, 115});

  const kiln::Scalar zero = kiln::cast(0, i32);
  const auto digits = [&](kiln::Scalar state, kiln::Index i, kiln::Index j) {
    return 10 * state + c.k(i, j);
  };
  c.add(kiln::fold({c.rows}, columns, zero, digits), {123, 654});
  c.add(kiln::scan(c.x.shape(), 1, zero, digits), {1, 12, 123, 6, 65, 654});
  const auto last_two = [&](std::span<const kiln::Scalar> state, kiln::Index i, kiln::Index j) {
    return std::vector{c.k(i, j), state[0]};
  };
  c.add(kiln::fold({c.rows}, columns, {zero, zero}, last_two)[1], {2, 5});
  c.add(kiln::scan(c.x.shape(), 1, {zero, zero}, last_two)[1], {0, 1, 2, 0, 6, 5});
  c.add(kiln::scatter(
            kiln::fill({2}, 0, i32), columns,
            [&](kiln::Index j) { return std::vector{c.k(0, j) % 2}; },
            [](kiln::Scalar old, kiln::Index) { return old + 1; }),
        {1, 2});
}

void reductions_and_norms(Cases& c) {
  const kiln::Axes last = {-1};
  c.add(kiln::sum(c.x, last), {6, 15});
  c.add(c.x - kiln::mean(c.x, last, true), {-1, 0, 1, 1, 0, -1});
  c.add(kiln::max(c.x, last) + 10 * kiln::min(c.x, last), {13, 46});
  c.add(kiln::argmax(c.x, 1, true) + 10 * kiln::argmin(c.x, 1, true), {2, 20});
  c.add(kiln::cumsum(c.x, 1), {1, 3, 6, 6, 11, 15});

  c.add(kiln::softmax(kiln::log(c.x)), {1 / 6., 2 / 6., 3 / 6., 6 / 15., 5 / 15., 4 / 15.});
  c.add(kiln::exp(kiln::log_softmax(kiln::log(c.x), 0)),
        {1 / 7., 2 / 7., 3 / 7., 6 / 7., 5 / 7., 4 / 7.});
  const kiln::Tensor twos = kiln::fill({3}, 2, f32);
  c.add(kiln::rms_norm(c.x, twos)(0, 0), {2 / std::sqrt(14 / 3. + 1e-5)});
  c.add(kiln::layer_norm(c.x, twos, twos, 1 / 3.), {0, 2, 4, 4, 2, 0});
}

void products(Cases& c) {
  c.add(kiln::matmul(c.x, kiln::transpose(c.x, {1, 0})), {14, 28, 28, 77});
  c.add(kiln::linear(c.k, c.k, kiln::i64), {14, 28, 28, 77});
  c.add(kiln::linear(c.x, c.x, kiln::fill({c.rows}, 1, f32)), {15, 29, 29, 78});
  c.add(kiln::einsum("ij,ij->i", {c.x, c.x}), {14, 77});

  const kiln::Tensor zeros = c.x * 0;
  c.add(kiln::attention(zeros, c.x, c.x), {3.5, 3.5, 3.5, 3.5, 3.5, 3.5});
  const kiln::AttentionOptions options{
      .scale = 0,
      .score = [](kiln::Scalar score, kiln::Index,
                  kiln::Index key) { return score + kiln::log(kiln::cast(3 * key + 1, f32)); },
      .mask = kiln::fill({1}, true, kiln::i1),
      .causal = true,
      .type = kiln::f64};
  c.add(kiln::attention(c.x, c.x, c.x, options), {1, 2, 3, 5, 4.4, 3.8});
}

void moving(Cases& c) {
  const kiln::Tensor picks = kiln::constant({2}, {2, 0}, i32);
  c.add(kiln::gather(c.x, picks, 1), {3, 1, 4, 6});
  c.add(kiln::take_along_axis(c.x, kiln::reshape(picks, {2, 1}), 1), {3, 6});
  c.add(kiln::broadcast_to(kiln::iota(2), {2, 2}), {0, 1, 0, 1});
  c.add(kiln::slice(c.x, 1, 0, 3, 2), {1, 3, 6, 4});
  c.add(kiln::insert(c.x, kiln::slice(c.x, 1, 0, 1), 1, 2), {1, 2, 1, 6, 5, 6});
  c.add(kiln::scatter(c.x, picks, kiln::iota(2, f32), 1), {1, 2, 0, 1, 5, 0});
  c.add(kiln::scatter_add(c.x, picks, kiln::iota(2, f32), 1), {2, 2, 3, 7, 5, 4});

  const kiln::Tiling pairs{.axes = {1}, .tiles = {2}, .order = {1, 0}};
  c.add(kiln::pack(c.x, pairs, -1), {1, 2, 6, 5, 3, -1, 4, -1});
  c.add(kiln::unpack(kiln::pack(c.x, pairs, -1), pairs, c.x.shape()), {1, 2, 3, 6, 5, 4});
  c.add(kiln::pack(c.x, {{0}, {2}}), {1, 6, 2, 5, 3, 4});
}

void signature() {
  kiln::Builder first("scale_head");
  kiln::Builder b = std::move(first);
  const kiln::Index n = b.dim("n", kiln::DimLimits{.min = 2, .max = 8, .multiple_of = 2});
  const kiln::Tensor x = b.input("x", f32, {n});
  const kiln::Scalar factor = b.scalar_input("factor", f32);
  const kiln::Index count = b.index_input("count");
  kiln::require(count < n, "the last element must stay");
  b.assert_that(factor > 0, "the factor must be positive");
  b.output_in_place(x, kiln::insert(x, kiln::slice(x, 0, 0, count) * factor, 0, 0));
  const kiln::CompiledFunction scale_head = kiln::compile(b.finish()).function("scale_head");

  std::vector<float> data(10, 1);
  const auto error_of = [&](int size, float by,
                            std::int64_t head) -> std::optional<kiln::Error::Kind> {
    const kiln::View both = kiln::view(data, {size});
    try {
      scale_head({both, kiln::view(&by, {}), kiln::view(&head, {})}, {both});
      return std::nullopt;
    } catch (const kiln::Error& error) {
      return error.kind();
    }
  };
  EXPECT(!error_of(4, 3, 2) && data[1] == 3 && data[2] == 1);
  for (const int size : {0, 3, 10}) EXPECT(error_of(size, 3, 0) == kiln::Error::Kind::argument);
  EXPECT(error_of(4, 3, 4) == kiln::Error::Kind::argument);
  EXPECT(error_of(4, -3, 2) == kiln::Error::Kind::assertion);
}

}  // namespace

int main() {
  for (const auto fill : {operators, elementwise, loops, reductions_and_norms, products, moving}) {
    Cases cases;
    fill(cases);
    cases.run();
  }
  signature();
}
