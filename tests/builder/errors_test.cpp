#include <limits>
#include <stdexcept>

#include "harness.h"

namespace kiln::test {
namespace {

void check_refused(const std::function<void()>& build, const std::string& message, int line) {
  CAPTURE(line);
  try {
    build();
    FAIL_CHECK("no error, but expected: " << message);
  } catch (const Error& error) {
    CHECK_THAT(error.what(), has(message));
    CHECK(error.kind() == Error::Kind::program);
    CHECK(error.location().file == __FILE__);
    CHECK(error.location().line == line);
  }
}

// `code` throws an error with `message`, that names this line. Keep each use on one line.
#define REFUSED(code, message) check_refused([&] { (void)(code); }, message, __LINE__)

struct Inputs {
  Builder b{"f"};
  Index n = b.dim("n");
  Tensor x = b.input("x", f32, {n, 4});
  Tensor h = b.input("h", f16, {4});
  Tensor t = b.input("t", i8, {3});
  Scalar s = b.scalar_input("s", f32);
};

TEST_CASE_METHOD(Inputs, "a malformed product is refused") {
  const Tensor w = b.input("w", f32, {5, 4});
  REFUSED(matmul(x, w), "matmul: axis 1 of the left operand must match axis 0 of the right");
  REFUSED(matmul(x, h), "the left operand is f32, but the right operand is f16");
  REFUSED(matmul(sum(x, {0, 1}), x), "the ranks are 0 and 2");
  REFUSED(matmul(t > 0, t > 0), "not defined for i1");
  REFUSED(linear(h, h), "their ranks are 1 and 1");
  REFUSED(linear(x, w, h), "has rank 1 and type f16");
  REFUSED(linear(x, w, sum(w, {0})), "the bias must match axis 0 of the weight: 4 is not 5");
  REFUSED(einsum("ij,jk", {x}), "einsum: 'ij,jk' takes 2 operands, but got 1");
  REFUSED(einsum("", {}), "takes 1 operands, but got 0");
  REFUSED(einsum("i", {x}), "'i' names 1 axes, but operand 0 has 2");
  REFUSED(einsum("i1", {x}), "'i1' may hold only letters");
  REFUSED(einsum("...i...", {x}), "one '...'");
  REFUSED(einsum("ij->ii", {x}), "the letter 'i' twice");
  REFUSED(einsum("ij->k", {x}), "the letter 'k', but no operand does");
  REFUSED(einsum("...j->j", {x}), "the result needs a '...'");
  REFUSED(einsum("ii", {w}), "axis 0 of operand 0 must match axis 1 of operand 0: 5 is not 4");
}

TEST_CASE_METHOD(Inputs, "a malformed tiling is refused") {
  REFUSED(pack(x, {{1}, {3}}), "pack: the tile size along axis 1 must divide it");
  REFUSED(pack(x, {{2}, {2}}), "has no axis 2");
  REFUSED(pack(x, {{1, -1}, {2, 2}}), "axis 1 twice");
  REFUSED(pack(x, {{1}, {0}}), "from 1 to 2^48, but is 0");
  REFUSED(pack(x, {{1}, {2}, {0}}), "the outer order has 1 of 2 axes");
  REFUSED(pack(x, {{1}, {3}}, x), "the padding must be a number or a scalar");
  REFUSED(pack(h, {{0}, {3}}, s), "expected f16, but got f32");
  REFUSED(unpack(h, {{0}, {4}}, {4}), "has rank 2, but the tensor has the shape [4]");
  REFUSED(unpack(x, {{0}, {5}}, {n}), "as long as a tile: 4 is not 5");
}

TEST_CASE_METHOD(Inputs, "types never mix silently") {
  REFUSED(x + h, "operator+: expected f32, but got f16");
  REFUSED(s * n, "operator*: expected f32, but got i64");
  REFUSED(x /= h, "operator/: expected f32, but got f16");
  REFUSED(pow(x, t), "pow: expected f32, but got i8");
  REFUSED(select(x, x, x), "select: expected i1, but got f32");
  REFUSED(exp(t), "exp: not defined for i8");
  REFUSED(x % 2, "operator%: not defined for f32");
  REFUSED(!t, "operator!: not defined for i8");
  REFUSED((x > 0) + (x > 1), "operator+: not defined for i1");
  REFUSED(bitcast(x, i16), "bitcast: f32 and i16 differ in width");
  REFUSED(fill({2}, s, f16), "fill: expected f16, but got f32");
  REFUSED(b.assert_that(x, "never"), "assert_that: expected i1, but got f32");
}

TEST_CASE_METHOD(Inputs, "a plain number must fit the type that it takes") {
  const double infinity = std::numeric_limits<double>::infinity();
  REFUSED(t * 0.5, "the number 0.5 is floating-point, and cannot be an i8");
  REFUSED(t < 128, "the number 128 does not fit in i8");
  REFUSED(t + 256, "the number 256 does not fit in i8");
  REFUSED(t + -129, "the number -129 does not fit in i8");
  REFUSED((x > 0) == 2, "the number 2 does not fit in i1");
  REFUSED(h - 1e9, "does not fit in f16");
  REFUSED(cast(infinity, f8E4M3FN), "the number inf does not fit in f8E4M3FN");
  REFUSED(Index(UINT64_MAX), "the number 18446744073709551615 does not fit in i64");
  REFUSED(select(x > 0, 1, 2), "the plain number 1 has no type here");
  REFUSED(b.output(1.5), "the plain number 1.5 has no type here");
  CHECK_NOTHROW((t < 127 && t >= -128) == ((t & 255) == 0));
  CHECK_NOTHROW(h - infinity);
}

TEST_CASE_METHOD(Inputs, "shapes and subscripts are checked") {
  REFUSED(x + cast(t, f32), "the shape [3] must broadcast to [n, 4]: 3 is not 4");
  REFUSED(fill({2, -3}, 0, f32), "fill: the size -3 must not be negative");
  REFUSED(fill({INT64_MAX}, 0, f32), "is more than 2^48");
  REFUSED(fill(Shape(9, 1), 0, f32), "a shape has at most 8 axes, but got 9");
  REFUSED(x(0), "a tensor of shape [n, 4] takes 2 subscripts, but got 1");
  REFUSED(x(), "takes 2 subscripts, but got 0");
  REFUSED(x(0, s), "a subscript must be an integer, but got f32");
  REFUSED(x.size(2), "size: a tensor of rank 2 has no axis 2");
  REFUSED(n / 0, "operator/: the divisor is 0");
  REFUSED(n * INT64_MAX * 2, "overflows 64 bits");
  REFUSED(constant({n}, {1}, f32), "the shape must be static, but got [n]");
  REFUSED(constant({3}, {1, 2}, f32), "takes 3 elements of f32 (12 bytes), but got 2");
  REFUSED(constant({1}, {s}, f32), "the elements must be plain numbers");
  REFUSED(constant({1}, std::vector{std::byte{2}}, i1), "must be 0 or 1");
  REFUSED(require(Index(5) <= 4, "too long"), "require: too long: 5 is more than 4");
  REFUSED(require(s > 0, "positive"), "must compare two sizes");
  REFUSED(require(n != 3, "not three"), "must compare two sizes");
}

TEST_CASE_METHOD(Inputs, "an error in a lambda names the line in the lambda") {
  const int line = __LINE__ + 2;
  const auto body = [&](Index i) {
    const Scalar mixed = x(i, 0) + h(0);
    return mixed;
  };
  check_refused([&] { generic({n}, body); }, "operator+: expected f32", line);
}

TEST_CASE_METHOD(Inputs, "an error that shows only when emitting names its line") {
  const int line = __LINE__ + 1;
  b.output(generic({4}, [](Index i) { return i * INT32_MAX * INT32_MAX * 4; }));
  check_refused([&] { b.finish(); }, "overflows 64 bits", line);
}

TEST_CASE_METHOD(Inputs, "an index expression cannot grow without bound") {
  const Index m = b.dim("m");
  const auto repeat = [&](const std::function<Index(Index)>& step) {
    Index e = n;
    for (int k = 0; k < 100000; ++k) e = step(e);
  };
  REFUSED(repeat([&](Index e) { return (e * 3 + m) % (m + 7); }), "expression is too large");
  REFUSED(repeat([&](Index e) { return e / m + e % m; }), "expression is too large");
}

TEST_CASE_METHOD(Inputs, "a lambda must fit its loops and its state") {
  const auto one = [&](Index i) { return h(i); };
  const auto two = [&](Index i, Index j) { return x(i, j); };
  REFUSED(generic({n, 4}, one), "one Index for each of the 2 loops, but takes 1");
  REFUSED(reduce(Combiner::argmax, {}, {n, 4}, two), "reduce one loop, but got 2");
  REFUSED(reduce(Combiner::bit_or, {}, {4}, one), "bit_or is not defined for f16");
  REFUSED(reduce(Combiner::add, {}, {4}, s, one), "reduce: expected f16, but got f32");
  REFUSED(reduce(Combiner::add, {}, {4}, h, one), "the shape [4] must broadcast to []");

  const auto step = [&](Scalar, Index i) { return h(i); };
  const auto steps = [](std::span<const Scalar> state, Index) { return std::vector{state[0]}; };
  REFUSED(fold({}, {4}, s, step), "fold: expected f32, but got f16");
  REFUSED(fold_between({}, 0, s, s, step), "a bound must be an integer, but got f32");
  REFUSED(fold({}, {4}, 0, step), "the plain number 0 has no type here");
  REFUSED(fold({2}, {4}, s, step), "each of the 2 loops, but takes 1");
  REFUSED(fold({}, {4}, {s, s}, steps), "the state has 2 values, but the lambda returns 1");
  REFUSED(fold({}, {4}, std::vector<Operand>(), steps), "at least one initial value");
}

TEST_CASE_METHOD(Inputs, "nothing whole may depend on the parameters of an enclosing lambda") {
  const std::string message = "cannot depend on the parameters of an enclosing lambda";
  b.output(generic({n}, [&](Index i) {
    REFUSED(x * x(i, 0), message);
    REFUSED(generic({4}, [&](Index j) { return x(i, j); }), message);
    REFUSED(generic({4}, [&](Index) { return i; }), message);
    REFUSED(fill({i}, 0, f32), message);
    REFUSED(b.output(x(i, 0)), message);
    REFUSED(b.assert_that(i < 3, "small"), message);
    return x(i, 0);
  }));
  CHECK_NOTHROW(b.finish());
}

TEST_CASE_METHOD(Inputs, "a value cannot outlive its lambda, even one that throws") {
  Index index;
  Scalar element;
  const auto body = [&](Index i) -> Scalar {
    index = i;
    element = x(i, 0);
    throw std::runtime_error("the user's own");
  };
  CHECK_THROWS_WITH(generic({n}, body), "the user's own");
  const std::string message = "used after the end of the lambda";
  REFUSED(index + 1, message);
  REFUSED(x(index, 0), message);
  REFUSED(x + element, message);
  REFUSED(cast(element, f32), message);
  REFUSED(generic({n}, [&](Index) { return element; }), message);
  REFUSED(b.output(element), message);
  b.output(x);
  CHECK_NOTHROW(b.finish());
}

TEST_CASE_METHOD(Inputs, "the values of two builders never meet") {
  Builder other("g");
  const Index m = other.dim("m");
  const Tensor y = other.input("y", f32, {m, 4});
  REFUSED(x + y, "two builders");
  REFUSED(n + m, "two builders, of 'f' and of 'g'");
  REFUSED(x(m, 0), "two builders");
  REFUSED(fill({m}, s, f32), "two builders");
  REFUSED(b.output(y), "two builders");
  REFUSED(b.assert_that(m > 0, "positive"), "two builders");
  REFUSED(b.input("z", f32, {m}), "two builders");
}

TEST_CASE_METHOD(Inputs, "a finished, destroyed or moved builder builds no more") {
  b.output(x);
  SECTION("finished") {
    b.finish();
    REFUSED(b.finish(), "the builder of 'f' is finished");
    REFUSED(b.dim("m"), "the builder of 'f' is finished");
  }
  SECTION("moved, and then destroyed") {
    Builder moved = std::move(b);
    CHECK_NOTHROW(moved.output(x + 1));
    REFUSED(b.output(x), "the builder has been moved from");
  }
  REFUSED(x + 1, "the builder of 'f', which is finished or destroyed");
  REFUSED(n + 1, "finished or destroyed");
  REFUSED(softmax(x), "finished or destroyed");
  CHECK(x.size(1).as_constant() == 4);
}

TEST_CASE_METHOD(Inputs, "an empty handle is refused") {
  const Tensor kept = std::move(x);
  const std::string message = "a value is empty";
  REFUSED(x + kept, message);
  REFUSED(x.rank(), message);
  REFUSED(x(0, 0), message);
  REFUSED(sum(x, {0}), message);
  REFUSED(-Index(), message);
  REFUSED(Scalar(Index()) + s, message);
  REFUSED(Scalar().type(), message);
  REFUSED(b.input("y", f32, {Index()}), message);
  REFUSED(generic({}, [] { return Scalar(); }), message);
}

TEST_CASE_METHOD(Inputs, "a signature is checked") {
  REFUSED(Builder(""), "the name is empty");
  REFUSED(b.input("", f32, {}), "the name is empty");
  REFUSED(b.dim("n"), "'n' already names an input or a dimension");
  REFUSED(b.index_input("x"), "index_input: 'x' already names");
  REFUSED(b.dim("m", {.multiple_of = 0}), "needs limits that some size meets");
  REFUSED(b.dim("m", {.min = 5, .max = 7, .multiple_of = 4}), "min = 5, max = 7");
  REFUSED(b.finish(), "'f' has no output");
  const int line = __LINE__ + 1;
  b.output(b.input("y", f32, {b.dim("m") * 2}));
  check_refused([&] { b.finish(); }, "no input has 'm' as a whole axis", line);
}

TEST_CASE_METHOD(Inputs, "a library function's error names it, and its caller's line") {
  REFUSED(softmax(x, 2), "softmax: a tensor of rank 2 has no axis 2");
  REFUSED(sum(x, {1, -1}), "sum: axis 1 is named twice");
  REFUSED(sum(x > 0, {1}), "sum: the combiner add is not defined for i1");
  REFUSED(mean(t, {0}), "mean: expected floats, but got i8");
  REFUSED(gelu(t), "gelu: expected floats, but got i8");
  REFUSED(argmax(iota(0), 0), "argmax: axis 0 must not be empty");
  REFUSED(rms_norm(x, h), "the weight must have rank 1 and type f32");
  REFUSED(layer_norm(h, h, cast(t, f16)), "the bias must be as long as the last axis");
  REFUSED(gather(x, h, 0), "gather: a subscript must be an integer, but got f16");
  REFUSED(take_along_axis(x, t, 0), "the indices must have rank 2, but have rank 1");
  REFUSED(transpose(x, {1}), "the order must name all 2 axes, but names 1");
  REFUSED(reshape(h, {5}), "must keep the number of elements: 5 is not 4");
  REFUSED(broadcast_to(h, {2, 5}), "broadcast_to: the shape [4] must broadcast to [2, 5]");
  REFUSED(slice(h, 0, 1, 5), "the slice must end inside axis 0: 5 is more than 4");
  REFUSED(slice(h, 0, 0, 4, 0), "the step must be positive, but got 0");
  REFUSED(clamp(t, 0, 0.5), "the number 0.5 is floating-point");
}

}  // namespace
}  // namespace kiln::test
