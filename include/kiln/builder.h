// Writes programs in C++. docs/builder.md is the manual.
//
//   Builder b("scale_rows");
//   Index rows = b.dim("rows");
//   Tensor x = b.input("x", f32, {rows, 64});
//   Tensor w = b.input("w", f32, {rows});
//   b.output(generic({rows, 64}, [&](Index i, Index j) { return x(i, j) * exp(w(i)) + 1; }));
//   Program program = b.finish();
//
// `Index`, `Scalar` and `Tensor` are immutable handles, cheap to copy and safe to keep. Misuse
// throws an `Error` with the caller's line, which is what every `Caller` parameter is for. An
// `Operand` parameter takes any of the three, or a plain number. A function of your own can pass
// its caller's line on.
//
// It is an error to use an empty or moved-from handle, or to mix the values of two builders. A
// value that depends on no input or dimension belongs to no builder, and serves any.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <vector>

#include "kiln/detail/operands.h"
#include "kiln/dtype.h"
#include "kiln/error.h"
#include "kiln/program.h"

namespace kiln {

// ---- Values ----
//
// All three have the operators  + - * / %  += -= *= /=  == != < <= > >=  & | ^ ~ << >>  && || !
// Operands have one type, which a plain C++ number adopts. Integers are signed and their division
// rounds down; an i1 is a boolean. Tensors broadcast as in NumPy, but only a known 1 stretches.
// With + - * & | ^, a number may fit its type as unsigned. && and || compute both sides.

// One element.
class Scalar : public detail::Value<Scalar> {
 public:
  using Value::Value;
  Scalar(const Index& index);

  DType type(Caller at = Caller::current()) const;
};

// A size, a loop index, or arithmetic on those. It is also an i64 scalar. It is kept as a formula,
// and one that overflows or grows very large is an error: compute a hash on a `Scalar`.
class Index : public detail::Value<Index, Scalar> {
 public:
  using Value::Value;
  template <detail::Integer T>
  Index(T constant, Caller at = Caller::current()) : Index(Operand(constant, at)) {}

  std::optional<std::int64_t> as_constant(Caller at = Caller::current()) const;

 private:
  explicit Index(const Operand& constant);
};

using Shape = std::vector<Index>;

class Tensor : public detail::Value<Tensor> {
 public:
  using Value::Value;

  DType type(Caller at = Caller::current()) const;
  int rank(Caller at = Caller::current()) const;
  Shape shape(Caller at = Caller::current()) const;
  Index size(int axis, Caller at = Caller::current()) const;  // -1 is the last axis

  // An element. Subscripts are indices, integer scalars or numbers. One that comes from data and
  // is out of range ends the call, unless a `select` discards the element. Arithmetic on loops and
  // sizes alone reads zero outside the tensor.
  template <detail::OperandOf<Scalar>... Rest>
  Scalar operator()(const detail::OperandFor<Scalar>& first, const Rest&... rest) const {
    return read({first, rest...}, first.at);
  }
  Scalar operator()(Caller at = Caller::current()) const { return read({}, at); }
  Scalar operator()(std::span<const Index> subscripts, Caller at = Caller::current()) const;
  Scalar operator()(std::span<const Scalar> subscripts, Caller at = Caller::current()) const;

  // The element, or `fill` if a subscript is out of range: `table.at_or({ids(t), j}, 0)`.
  Scalar at_or(const std::vector<Operand>& subscripts, const Operand& fill) const;

 private:
  Scalar read(const std::vector<Operand>& subscripts, Caller at) const;
};

// ---- A function ----

// What every call must respect, and the compiler may rely on.
struct DimLimits {
  std::int64_t min = 0;
  std::optional<std::int64_t> max = std::nullopt;
  std::int64_t multiple_of = 1;
};

// A builder and its values belong to one thread at a time.
class Builder {
 public:
  explicit Builder(std::string name, Caller at = Caller::current());
  Builder(Builder&&) noexcept;
  Builder& operator=(Builder&&) noexcept;
  ~Builder();

  // A size that each call sets, through an input that has it as a whole axis.
  Index dim(const std::string& name, const DimLimits& limits = {}, Caller at = Caller::current());

  // The arguments, in order. A call passes a scalar, or an index (an i64), with rank 0.
  Tensor input(const std::string& name, DType type, const Shape& shape,
               Caller at = Caller::current());
  Scalar scalar_input(const std::string& name, DType type, Caller at = Caller::current());
  Index index_input(const std::string& name, Caller at = Caller::current());

  // An integer argument that the signature calls unsigned. Its operations still choose the sign.
  Tensor unsigned_input(const std::string& name, DType type, const Shape& shape,
                        Caller at = Caller::current());

  // Adds a result. A scalar has rank 0. A name, like that of an input, may be any text.
  void output(const Operand& value);
  void output(const std::string& name, const Operand& value);
  void unsigned_output(const std::string& name, const Operand& value);

  // A size from data, which may be negative: an integer scalar that depends on no loop index, or a
  // tensor of rank 0. Unless it is just an element of an input, a call stops here to read it.
  Index size_from(const Operand& value);

  // Adds a result that aliases `input`: a call passes the same memory for both, and `value`
  // replaces what that held. Inside the function, `input` keeps its meaning.
  void output_in_place(const Tensor& input, const Tensor& value, Caller at = Caller::current());

  // Ends a call with `message` unless every element of the i1 `condition` is true.
  void assert_that(const Operand& condition, const std::string& message);

  // After this, neither the builder nor its values can build any more.
  Program finish(Caller at = Caller::current());

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// States a comparison of two sizes (== < <= > >=). It is checked now if both are static, and
// otherwise in every call that gets here, as soon as both are known.
void require(const Scalar& comparison, const std::string& reason, Caller at = Caller::current());

// ---- Making tensors ----

// A lambda with one `Index` parameter for each loop, or one `std::span<const Index>` for all. It
// runs once, at once. What depends on its parameters is valid in it alone, not in a nested lambda.
using Body = detail::Lambda<Scalar>;

// result(i...) = element(i...)
Tensor generic(const Shape& shape, const Body& element, Caller at = Caller::current());

// `value` is a number, or has `type` and broadcasts to `shape`.
Tensor fill(const Shape& shape, const Operand& value, DType type);

// A copy of row-major data, as numbers or as the bytes of `type`. The shape is static.
Tensor constant(const Shape& shape, std::initializer_list<Operand> numbers, DType type,
                Caller at = Caller::current());
Tensor constant(const Shape& shape, std::span<const std::byte> bytes, DType type,
                Caller at = Caller::current());

// `argmax` and `argmin` reduce one loop. They give the i64 position of the first best element, or
// -1 if none beats the initial value.
enum class Combiner : std::uint8_t {
  add,
  mul,
  maximum,
  minimum,
  bit_and,
  bit_or,
  bit_xor,
  argmax,
  argmin,
};

// result(i...) combines `initial` with element(i..., k...) for every k... in `reduced`, in any
// order. `initial` broadcasts to `shape`, and defaults to the combiner's identity.
Tensor reduce(Combiner combiner, const Shape& shape, const Shape& reduced, const Body& element,
              Caller at = Caller::current());
Tensor reduce(Combiner combiner, const Shape& shape, const Shape& reduced, const Operand& initial,
              const Body& element, Caller at = Caller::current());

// Runs state = step(state, i..., k...) for each k... in `reduced`, in row-major order, and gives
// the last state as result(i...). The state is one scalar or several.
Tensor fold(const Shape& shape, const Shape& reduced, const Operand& initial,
            const detail::Lambda<Scalar, Scalar>& step, Caller at = Caller::current());
std::vector<Tensor> fold(const Shape& shape, const Shape& reduced,
                         const std::vector<Operand>& initial,
                         const detail::Lambda<std::vector<Scalar>, std::span<const Scalar>>& step,
                         Caller at = Caller::current());

// Likewise, with one k that runs from begin(i...) up to end(i...), so rows may be ragged. The two
// are integers, which broadcast to `shape` and may come from data.
Tensor fold_between(const Shape& shape, const Operand& begin, const Operand& end,
                    const Operand& initial, const detail::Lambda<Scalar, Scalar>& step,
                    Caller at = Caller::current());

// Runs state = step(state, i...) along `axis` of `shape`, in order, and gives each new state as
// result(i...). `initial` broadcasts to the shape of the other axes.
Tensor scan(const Shape& shape, int axis, const Operand& initial,
            const detail::Lambda<Scalar, Scalar>& step, Caller at = Caller::current());
std::vector<Tensor> scan(const Shape& shape, int axis, const std::vector<Operand>& initial,
                         const detail::Lambda<std::vector<Scalar>, std::span<const Scalar>>& step,
                         Caller at = Caller::current());

// What a scatter does with a place that comes from data and is out of range.
enum class OutOfRange : std::uint8_t { error, skip };

// `x`, but for each i... in `loops`, in row-major order, the element at the subscripts place(i...)
// becomes element(old, i...).
Tensor scatter(const Tensor& x, const Shape& loops,
               const detail::Lambda<std::vector<Scalar>>& place,
               const detail::Lambda<Scalar, Scalar>& element, Caller at = Caller::current());
Tensor scatter(const Tensor& x, const Shape& loops,
               const detail::Lambda<std::vector<Scalar>>& place,
               const detail::Lambda<Scalar, Scalar>& element, OutOfRange outside,
               Caller at = Caller::current());

// The same, with the promise that no two points share a place, so that all may run in parallel. The
// interpreter and `kiln check` verify it. If it is broken, such an element is unspecified.
Tensor scatter_unique(const Tensor& x, const Shape& loops,
                      const detail::Lambda<std::vector<Scalar>>& place,
                      const detail::Lambda<Scalar, Scalar>& element,
                      OutOfRange outside = OutOfRange::error, Caller at = Caller::current());

// ---- Elementwise functions. The result is a Tensor if any operand is, and else a Scalar. ----

#define KILN_UNARY(name)                                              \
  template <detail::Handle X>                                         \
  detail::Result<X> name(const X& x, Caller at = Caller::current()) { \
    return detail::Result<X>(detail::apply(#name, {x}, at));          \
  }
#define KILN_BINARY(name, Result)                                                    \
  template <class X, class Y>                                                        \
    requires detail::Operands<X, Y>                                                  \
  detail::Result<X, Y> name(const X& x, const Y& y, Caller at = Caller::current()) { \
    return detail::Result<X, Y>(detail::apply(#name, {x, y}, at));                   \
  }
#define KILN_CONVERSION(name)                                                     \
  template <detail::OperandOf<Tensor> X>                                          \
  detail::Result<X> name(const X& x, DType type, Caller at = Caller::current()) { \
    return detail::Result<X>(detail::convert(#name, x, type, at));                \
  }

// clang-format off
// These mean what they do in C. All take floats; `abs` and `pow` take integers too.
KILN_UNARY(abs)   KILN_UNARY(floor) KILN_UNARY(ceil)  KILN_UNARY(trunc) KILN_UNARY(round)
KILN_UNARY(roundeven)               KILN_UNARY(sqrt)  KILN_UNARY(rsqrt) KILN_UNARY(cbrt)
KILN_UNARY(exp)   KILN_UNARY(exp2)  KILN_UNARY(expm1) KILN_UNARY(erf)   KILN_UNARY(erfc)
KILN_UNARY(log)   KILN_UNARY(log2)  KILN_UNARY(log10) KILN_UNARY(log1p)
KILN_UNARY(sin)   KILN_UNARY(cos)   KILN_UNARY(tan)   KILN_UNARY(asin)  KILN_UNARY(acos)
KILN_UNARY(atan)  KILN_UNARY(sinh)  KILN_UNARY(cosh)  KILN_UNARY(tanh)
KILN_UNARY(asinh) KILN_UNARY(acosh) KILN_UNARY(atanh)
KILN_BINARY(pow, Result)  KILN_BINARY(atan2, Result) KILN_BINARY(copysign, Result)
KILN_BINARY(fmod, Result) KILN_BINARY(fmax, Result)  KILN_BINARY(fmin, Result)

// For any type. A NaN operand gives NaN, unlike `fmax` and `fmin`. Indices give an Index.
KILN_BINARY(maximum, Widest) KILN_BINARY(minimum, Widest)

// Converts the value, or gives a plain number its type. Floats round to nearest even, or toward zero
// to an integer. A narrower integer wraps. To i1, it is `x != 0`; from i1, 0 or 1.
KILN_CONVERSION(cast)
// The same, with the integer side read or written as unsigned.
KILN_CONVERSION(cast_unsigned)
// Keeps the bits, between types of one width.
KILN_CONVERSION(bitcast)

#undef KILN_UNARY
#undef KILN_BINARY
#undef KILN_CONVERSION

// x * y + z, rounded once.
template <class X, class Y, class Z>
  requires detail::Operands<X, Y, Z>
detail::Result<X, Y, Z> fma(const X& x, const Y& y, const Z& z, Caller at = Caller::current()) {
  return detail::Result<X, Y, Z>(detail::apply("fma", {x, y, z}, at));
}

template <class C, class X, class Y>
  requires detail::Operands<C, X, Y>
detail::Result<C, X, Y> select(const C& condition, const X& if_true, const Y& if_false,
                               Caller at = Caller::current()) {
  return detail::Result<C, X, Y>(detail::apply("select", {condition, if_true, if_false}, at));
}
// clang-format on

}  // namespace kiln
