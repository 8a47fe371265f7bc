#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness.h"

namespace kiln::test {
namespace {

using Row = std::vector<double>;

Row row_of(const Data& data, int i) {
  return tabulate(static_cast<int>(data.shape[1]), [&](int j) { return data(i, j); }).values;
}

Data transposed(const Data& data) {
  return tabulate(static_cast<int>(data.shape[1]), static_cast<int>(data.shape[0]),
                  [&](int i, int j) { return data(j, i); });
}

Data per_row(const Data& data, const std::function<double(const Row&)>& reduce) {
  return tabulate(static_cast<int>(data.shape[0]), [&](int i) { return reduce(row_of(data, i)); });
}

Data per_element(const Data& data, const std::function<double(const Row&, int)>& element) {
  return tabulate(static_cast<int>(data.shape[0]), static_cast<int>(data.shape[1]),
                  [&](int i, int j) { return element(row_of(data, i), j); });
}

Data with_shape(const Data& data, const Extents& shape) { return {shape, data.values}; }

double total(const Row& row) { return std::accumulate(row.begin(), row.end(), 0.0); }
double average(const Row& row) { return total(row) / static_cast<double>(row.size()); }
double greatest(const Row& row) { return row.empty() ? -kInfinity : std::ranges::max(row); }
double least(const Row& row) { return row.empty() ? kInfinity : std::ranges::min(row); }

double deviation(const Row& row, double center) {
  Row squares;
  for (const double x : row) squares.push_back((x - center) * (x - center));
  return std::sqrt(average(squares) + 1e-3);
}

double log_probability(const Row& row, int j) {
  double weights = 0;
  for (const double x : row) weights += std::exp(x - row[j]);
  return -std::log(weights);
}

// Half a unit in the last place, and a little for the f32 arithmetic before it.
double tolerance_of(DType type) { return type == f32 ? 2e-6 : type == f16 ? 5e-4 : 4e-3; }

Tensor matrix(Builder& b, DType type) { return b.input("x", type, {b.dim("m"), b.dim("n")}); }

void for_each_matrix(const std::function<void(const Data&, int rows, int columns)>& test) {
  for (const int rows : {0, 1, 3, 33}) {
    for (const int columns : kSizes) test(sample({rows, columns}), rows, columns);
  }
}

TEST_CASE("sum, mean, max and min reduce any axes") {
  const DType type = GENERATE(f32, bf16);
  Builder b("reductions");
  const Tensor x = matrix(b, type);
  const Runner runner = finish(b, {sum(x, {1}), sum(x, {0}, true), sum(x, {1, 0}), sum(x, {}),
                                   mean(x, {-1}, true), mean(x, {0, 1}), max(x, {1}), min(x, {0})});
  for_each_matrix([&](const Data& xs, int rows, int columns) {
    runner.check(
        {xs},
        {per_row(xs, total), with_shape(per_row(transposed(xs), total), {1, columns}),
         single(total(xs.values)), xs, with_shape(per_row(xs, average), {rows, 1}),
         single(average(xs.values)), per_row(xs, greatest), per_row(transposed(xs), least)},
        tolerance_of(type));
  });
}

TEST_CASE("a reduction keeps the order of the axes around it") {
  Builder b("middle");
  const Tensor x = b.input("x", i32, {2, 2, 3});
  finish(b, {sum(x, {1}), max(x, {0, 2}, true)})
      .check({{{2, 2, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, -12}}},
             {{{2, 3}, {5, 7, 9, 17, 19, -3}}, {{1, 2, 1}, {9, 11}}});
}

TEST_CASE("small floats are summed in f32") {
  Builder b("ones");
  finish(b, {sum(b.input("x", bf16, {1024}), {0})})
      .check({tabulate(1024, [](int) { return 1; })}, {single(1024)});
}

TEST_CASE("argmax and argmin give the first best position") {
  const DType type = GENERATE(f32, f16, i8);
  Builder b("best");
  const Tensor x = matrix(b, type);
  const Runner runner = finish(b, {argmax(x, 1), argmin(x, 0, true)});
  const auto first_max = [](const Row& r) { return std::ranges::max_element(r) - r.begin(); };
  const auto first_min = [](const Row& r) { return std::ranges::min_element(r) - r.begin(); };
  for_each_matrix([&](Data xs, int rows, int columns) {
    if (rows == 0 || columns == 0) return runner.check_fails({xs}, "must not be empty");
    for (double& value : xs.values) value = std::floor(value);
    runner.check({xs}, {per_row(xs, first_max),
                        with_shape(per_row(transposed(xs), first_min), {1, columns})});
  });
  const double worst = is_float(type) ? -kInfinity : -128;
  runner.check({{{1, 2}, {worst, worst}}}, {list({0}), {{1, 2}, {0, 0}}});
}

TEST_CASE("softmax and log_softmax normalize either axis") {
  const DType type = GENERATE(f32, f16);
  Builder b("softmax");
  const Tensor x = matrix(b, type);
  const Runner runner = finish(b, {softmax(x), log_softmax(x), softmax(x, 0)});
  const auto probability = [](const Row& row, int j) { return std::exp(log_probability(row, j)); };
  for_each_matrix([&](const Data& xs, int, int) {
    runner.check({xs},
                 {per_element(xs, probability), per_element(xs, log_probability),
                  transposed(per_element(transposed(xs), probability))},
                 tolerance_of(type));
  });
}

TEST_CASE("softmax survives large and masked scores") {
  Builder b("extremes");
  const Tensor x = b.input("x", f32, {2, 3});
  const double half = std::log(0.5);
  finish(b, {softmax(x), log_softmax(x)})
      .check({{{2, 3}, {1e4, 1e4, -kInfinity, -1e30, -kInfinity, -1e30}}},
             {{{2, 3}, {0.5, 0.5, 0, 0.5, 0, 0.5}},
              {{2, 3}, {half, half, -kInfinity, half, -kInfinity, half}}},
             1e-6);
}

TEST_CASE("rms_norm and layer_norm normalize the last axis") {
  const DType type = GENERATE(f32, bf16);
  Builder b("norms");
  const Tensor x = matrix(b, type);
  const Tensor weight = b.input("weight", type, {b.dim("k")});
  const Tensor bias = b.input("bias", type, {x.size(1)});
  const Runner runner = finish(b, {rms_norm(x, weight, 1e-3), layer_norm(x, weight, bias, 1e-3)});
  for_each_matrix([&](const Data& xs, int, int columns) {
    const Data ws = sample({columns}, 2);
    const Data bs = sample({columns}, 3);
    const auto rms = [&](const Row& row, int j) { return row[j] / deviation(row, 0) * ws(j); };
    const auto layer = [&](const Row& row, int j) {
      return (row[j] - average(row)) / deviation(row, average(row)) * ws(j) + bs(j);
    };
    runner.check({xs, ws, bs}, {per_element(xs, rms), per_element(xs, layer)}, tolerance_of(type));
  });
  runner.check_fails({sample({2, 3}), sample({1}), sample({3})}, "as long as the last axis",
                     "'weight' has size 1");
}

TEST_CASE("gather and take_along_axis pick elements") {
  Builder b("picks");
  const Tensor x = b.input("x", f32, {2, 3});
  const Tensor at = b.input("at", i32, {2, 2});
  finish(b, {gather_or(x, at, 0, 0), gather_or(x, at, -1, 0), take_along_axis_or(x, at, 1, 0),
             take_along_axis(x, slice(at, 0, 0, 1), 1),
             take_along_axis_or(slice(x, 0, 1, 2), at, 1, 0)})
      .check({{{2, 3}, {1, 2, 3, 4, 5, 6}}, {{2, 2}, {1, 2, -1, 0}}},
             {{{2, 2, 3}, {4, 5, 6, 0, 0, 0, 0, 0, 0, 1, 2, 3}},
              {{2, 2, 2}, {2, 3, 0, 1, 5, 6, 0, 4}},
              {{2, 2}, {2, 3, 0, 4}},
              {{2, 2}, {2, 3, 5, 6}},
              {{2, 2}, {5, 6, 0, 4}}});
}

TEST_CASE("transpose, reshape, broadcast_to and iota work at dynamic sizes") {
  Builder b("views");
  const Tensor x = matrix(b, f32);
  const Index m = x.size(0);
  const Index n = x.size(1);
  const Runner runner =
      finish(b, {transpose(x, {1, 0}), reshape(x, {m * n}), reshape(x, {n, 1, m}),
                 reshape(transpose(x, {-1, 0}), {m, n}), broadcast_to(iota(n, f32), {m, n})});
  for_each_matrix([&](const Data& xs, int rows, int columns) {
    runner.check({xs}, {transposed(xs), list(xs.values), with_shape(xs, {columns, 1, rows}),
                        with_shape(transposed(xs), {rows, columns}),
                        tabulate(rows, columns, [](int, int j) { return j; })});
  });
}

TEST_CASE("transpose takes axis k from order[k]") {
  Builder b("rotate");
  const Tensor x = reshape(iota(12, i32), {2, 3, 2});
  finish(b, {transpose(x, {2, 0, 1}), reshape(fill({3, 0}, 1, f32), {0, 5}), reshape(iota(1), {})})
      .check({}, {{{2, 2, 3}, {0, 2, 4, 6, 8, 10, 1, 3, 5, 7, 9, 11}}, {{0, 5}, {}}, single(0)});
}

TEST_CASE("a dynamic reshape checks the number of elements") {
  Builder b("pairs");
  const Tensor x = b.input("x", f32, {b.dim("n")});
  const Runner runner = finish(b, {reshape(x, {x.size(0) / 2, 2})});
  runner.check({list({1, 2, 3, 4})}, {{{2, 2}, {1, 2, 3, 4}}});
  runner.check_fails({list({1, 2, 3})}, "must keep the number of elements");
}

TEST_CASE("a slice takes its bounds from the call, and checks them") {
  Builder b("window");
  const Tensor x = b.input("x", f32, {b.dim("n")});
  const Index begin = b.index_input("begin");
  const Index end = b.index_input("end");
  const Runner runner = finish(b, {slice(x, 0, begin, end), slice(x, 0, begin, end, 3)});
  const Data xs = sample({40});
  for (const int size : kSizes) {
    runner.check({xs, single(7), single(7 + size)},
                 {tabulate(size, [&](int i) { return xs(7 + i); }),
                  tabulate((size + 2) / 3, [&](int i) { return xs(7 + 3 * i); })});
  }
  runner.check_fails({xs, single(-1), single(3)}, "must begin inside axis 0");
  runner.check_fails({xs, single(4), single(3)}, "must not begin after its end");
  runner.check_fails({xs, single(4), single(41)}, "must end inside axis 0");
}

TEST_CASE("activations work on tensors and on scalars") {
  const DType type = GENERATE(f32, bf16);
  Builder b("activations");
  const Tensor x = b.input("x", type, {b.dim("n")});
  const auto all = [](const auto& v) {
    return std::vector{relu(v), sigmoid(v),        silu(v),
                       gelu(v), clamp(v, -1, 2.5), select(v > 1, v, -v)};
  };
  for (const Tensor& result : all(x)) b.output(result);
  for (int k = 0; k < 6; ++k) b.output(generic(x.shape(), [&](Index i) { return all(x(i))[k]; }));

  Data xs = sample({33});
  xs.values[0] = -128;
  xs.values[1] = 128;
  const std::function<double(double)> references[] = {
      [](double v) { return std::max(v, 0.0); },
      [](double v) { return 1 / (1 + std::exp(-v)); },
      [](double v) { return v / (1 + std::exp(-v)); },
      [](double v) { return v / 2 * std::erfc(-v / std::sqrt(2.0)); },
      [](double v) { return std::clamp(v, -1.0, 2.5); },
      [](double v) { return v > 1 ? v : -v; }};
  std::vector<Data> expected;
  for (int k = 0; k < 12; ++k)
    expected.push_back(tabulate(33, [&](int i) { return references[k % 6](xs(i)); }));
  finish(b, {}).check({xs}, expected, tolerance_of(type));
}

TEST_CASE("layer_norm gives exactly the bias for a constant row") {
  Builder b("norm");
  const Index n = b.dim("n");
  const Tensor x = b.input("x", f32, {4, n});
  const Tensor weight = b.input("weight", f32, {n});
  const Runner runner = finish(b, {layer_norm(x, weight, b.input("bias", f32, {n}), 1e-12)});
  for (const int size : {0, 1, 7, 768, 5003}) {
    const Data bias = sample({size}, 2);
    const Data levels = list({0.1, 7, -12345.678, 3e38});
    runner.check({tabulate(4, size, [&](int i, int) { return levels(i); }), sample({size}), bias},
                 {tabulate(4, size, [&](int, int j) { return bias(j); })});
  }
}

TEST_CASE("fma rounds once") {
  Builder b("residue");
  const Tensor x = b.input("x", f32, {1});
  finish(b, {fma(x, x, -(x * x)), x * x - x * x}).check({list({4097})}, {list({1}), list({0})});
}

}  // namespace
}  // namespace kiln::test
