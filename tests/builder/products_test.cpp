#include "harness.h"

namespace kiln::test {
namespace {

// Element (i, j) of the product is the sum over k of `term(i, j, k)`.
Data sums(int rows, int columns, int depth, const std::function<double(int, int, int)>& term) {
  return tabulate(rows, columns, [&](int i, int j) {
    double total = 0;
    for (int k = 0; k < depth; ++k) total += term(i, j, k);
    return total;
  });
}

Data shaped(const Extents& shape, const Data& data) { return {shape, data.values}; }

TEST_CASE("matmul and linear take any sizes") {
  Builder b("f");
  const Index inner = b.dim("k");
  const Index columns = b.dim("n");
  const Tensor x = b.input("x", f32, {b.dim("m"), inner});
  const Tensor w = b.input("w", f32, {columns, inner});
  const Tensor bias = b.input("bias", f32, {columns});
  const Runner runner =
      finish(b, {matmul(x, transpose(w, {1, 0})), linear(x, w), linear(x, w, bias)});
  for (const int m : {0, 1, 13}) {
    for (const int k : kSizes) {
      const int n = 19;
      const Data left = sample({m, k}, 1), right = sample({n, k}, 2), shift = sample({n}, 3);
      const Data c = sums(m, n, k, [&](int i, int j, int l) { return left(i, l) * right(j, l); });
      runner.check({left, right, shift},
                   {c, c, tabulate(m, n, [&](int i, int j) { return c(i, j) + shift(j); })});
    }
  }
}

TEST_CASE("matmul broadcasts its batch, and takes vectors") {
  Builder b("f");
  const Tensor x = b.input("x", f32, {2, 1, 3, 5});
  const Tensor y = b.input("y", f32, {4, 5, 2});
  const Tensor v = b.input("v", f32, {5});
  const Data xs = sample({2, 1, 3, 5}, 1), ys = sample({4, 5, 2}, 2), vs = sample({5}, 3);
  const Data batched = sums(24, 2, 5, [&](int row, int j, int k) {
    return xs((row / 12 * 3 + row % 3) * 5 + k) * ys((row / 3 % 4 * 5 + k) * 2 + j);
  });
  const Data by_vector = sums(6, 1, 5, [&](int i, int, int k) { return xs(i * 5 + k) * vs(k); });
  const Data of_vector =
      sums(4, 2, 5, [&](int g, int j, int k) { return vs(k) * ys((g * 5 + k) * 2 + j); });
  const Data dot = sums(1, 1, 5, [&](int, int, int k) { return vs(k) * vs(k); });
  finish(b, {matmul(x, y), einsum("...mk,...kn", {x, y}), matmul(x, v), matmul(v, y), matmul(v, v)})
      .check({xs, ys, vs}, {shaped({2, 4, 3, 2}, batched), shaped({2, 4, 3, 2}, batched),
                            shaped({2, 1, 3}, by_vector), of_vector, shaped({}, dot)});
}

TEST_CASE("narrow types are widened before they are multiplied, and rounded once") {
  Builder b("f");
  const Tensor h = b.input("h", f16, {3});
  const Tensor g = b.input("g", f16, {1, 3});
  const Tensor bias = b.input("bias", f32, {1});
  const Tensor bytes = b.input("bytes", i8, {3});
  const Tensor words = b.input("words", i32, {1});
  CHECK(matmul(g, h).type() == f16);
  CHECK(matmul(g, h, f32).type() == f32);
  CHECK(matmul(bytes, bytes).type() == i32);
  CHECK(matmul(bytes, bytes, f32).type() == f32);
  // Two of the products overflow f16, and their sum with the third, 2049, is a tie in it.
  finish(b, {matmul(g, h), matmul(g, h, f32), linear(h, g, bias), matmul(bytes, bytes),
             matmul(words, words, i64)})
      .check({list({1024, 1024, 1}),
              {{1, 3}, {1024, -1022, 1}},
              list({0.5}),
              list({-128, -128, 127}),
              list({1 << 20})},
             {list({2048}), list({2049}), list({2050}), single(48897), single(0x1p40)});
}

TEST_CASE("einsum follows NumPy's notation") {
  Builder b("f");
  const Tensor x = b.input("x", f32, {2, 2});
  const Tensor v = b.input("v", f32, {2});
  const auto square = [](const std::vector<double>& values) { return Data{{2, 2}, values}; };
  finish(b, {einsum("ij,jk", {x, x}), einsum("kj,ji", {x, x}), einsum("ji", {x}), einsum("ii", {x}),
             einsum("ii->i", {x}), einsum(" i, j -> j i ", {v, v * 0 + 1}), einsum("ij->", {x}),
             einsum("i,ij,j", {v, x, v}), einsum("i...->...", {x}), einsum(",i", {sum(v, {0}), v})})
      .check({square({1, 2, 3, 4}), list({5, 6})},
             {square({7, 10, 15, 22}), square({7, 15, 10, 22}), square({1, 3, 2, 4}), single(5),
              list({1, 4}), square({5, 6, 5, 6}), single(10), single(319), list({4, 6}),
              list({55, 66})});
}

TEST_CASE("a product checks its dynamic sizes at the call") {
  Builder b("f");
  const Tensor x = b.input("x", f32, {2, b.dim("k")});
  const Tensor y = b.input("y", f32, {b.dim("l"), 3});
  finish(b, {matmul(x, slice(y, 0, 1, y.size(0)))})
      .check_fails({sample({2, 5}), sample({8, 3})}, "5 is not 7", "must be");
}

}  // namespace
}  // namespace kiln::test
