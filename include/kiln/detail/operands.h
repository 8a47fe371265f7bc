// The templates behind builder.h. Nothing in `detail` is to be named by a user.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <source_location>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "kiln/dtype.h"

namespace kiln {

class Index;
class Scalar;
class Tensor;
using Caller = std::source_location;

namespace detail {

struct Node;
using NodeRef = std::shared_ptr<const Node>;

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;
template <class T>
concept Handle = std::same_as<T, Index> || std::same_as<T, Scalar> || std::same_as<T, Tensor>;

// Whether a `T` can stand where a `Kind` is wanted.
template <class T, class Kind>
concept OperandOf =
    Integer<T> || std::same_as<T, Index> || std::same_as<T, Kind> ||
    (!std::same_as<Kind, Index> && (std::is_arithmetic_v<T> || std::same_as<T, Scalar>));
template <class... T>
concept Operands = (OperandOf<T, Tensor> && ...) && (Handle<T> || ...);

template <class... T>
using Result = std::conditional_t<(std::same_as<T, Tensor> || ...), Tensor, Scalar>;
template <class... T>
using Widest = std::conditional_t<(OperandOf<T, Index> && ...), Index, Result<T...>>;

// An argument, and the line that passed it.
struct Argument {
  enum class Kind : std::uint8_t { handle, boolean, integer, real };

  Kind kind = Kind::handle;
  NodeRef node;
  std::uint64_t integer = 0;  // modulo 2^64; `real` has the sign
  double real = 0;
  Caller at;
};

// Any number reaches `long double` exactly, whereas `double` would follow the host's rounding mode.
double nearest_double(long double number);

}  // namespace detail

// A Tensor, a Scalar, an Index or a plain C++ number.
class Operand : public detail::Argument {
 public:
  template <detail::OperandOf<Tensor> T>
  Operand(const T& value, Caller caller = Caller::current()) {
    at = caller;
    if constexpr (detail::Handle<T>) {
      node = value.node_;
    } else if constexpr (std::integral<T>) {
      kind = std::same_as<T, bool> ? Kind::boolean : Kind::integer;
      integer = static_cast<std::uint64_t>(value);
      real = detail::nearest_double(static_cast<long double>(value));
    } else {
      kind = Kind::real;
      real = detail::nearest_double(static_cast<long double>(value));
    }
  }
};

namespace detail {

// An operator cannot have a default argument, but the conversion of its operand can.
template <class Wanted>
struct OperandFor : Operand {
  template <OperandOf<Wanted> T>
  OperandFor(const T& value, Caller caller = Caller::current()) : Operand(value, caller) {}
};

NodeRef apply(std::string_view name, std::initializer_list<Operand> operands, Caller at);
NodeRef convert(std::string_view name, const Operand& operand, DType type, Caller at);

// A handle and its operators. They are hidden friends, so an expression sees only those of the
// kinds in it, of which only the widest accepts both operands.
template <class Self, class Other = Self>
class Value {
 public:
  Value() = default;  // empty: it can only be assigned to
  explicit Value(NodeRef node) : node_(std::move(node)) {}

#define KILN_PREFIX(Result, op) \
  friend Result operator op(const OperandFor<Self>& x) { return Result(apply(#op, {x}, x.at)); }
#define KILN_INFIX(Result, op)                                                      \
  friend Result operator op(const OperandFor<Self>& x, const OperandFor<Self>& y) { \
    return Result(apply(#op, {x, y}, x.at));                                        \
  }
#define KILN_ARITHMETIC(op)                                            \
  KILN_INFIX(Self, op)                                                 \
  friend Self& operator op## = (Self & x, const OperandFor<Self>& y) { \
    return x = Self(apply(#op, {x, y}, y.at));                         \
  }
  // clang-format off
  KILN_PREFIX(Self, -)  KILN_PREFIX(Other, ~) KILN_PREFIX(Other, !)
  KILN_ARITHMETIC(+)    KILN_ARITHMETIC(-)    KILN_ARITHMETIC(*)    KILN_ARITHMETIC(/)
  KILN_INFIX(Self, %)   KILN_INFIX(Other, ==) KILN_INFIX(Other, !=) KILN_INFIX(Other, <)
  KILN_INFIX(Other, <=) KILN_INFIX(Other, >)  KILN_INFIX(Other, >=) KILN_INFIX(Other, &)
  KILN_INFIX(Other, |)  KILN_INFIX(Other, ^)  KILN_INFIX(Other, <<) KILN_INFIX(Other, >>)
  KILN_INFIX(Other, &&) KILN_INFIX(Other, ||)
#undef KILN_PREFIX
#undef KILN_INFIX
#undef KILN_ARITHMETIC

 private:
  friend Operand;
  NodeRef node_;
  // clang-format on
};

// A lambda that takes `State...` and then its loop indices, one by one or as a span.
template <class Return, class... State>
struct Lambda {
  static constexpr int kAnyRank = -1;
  static constexpr std::size_t kMaxIndices = 16;

  template <class F>
  Lambda(F lambda) {
    bind(std::move(lambda), std::index_sequence<>());
  }

  int indices = kAnyRank;
  std::function<Return(State..., std::span<const Index>)> call;

 private:
  template <std::size_t>
  using IndexAt = const Index&;

  // Tries one more index each time.
  template <class F, std::size_t... N>
  void bind(F lambda, std::index_sequence<N...>) {
    if constexpr (std::is_invocable_r_v<Return, F&, State..., IndexAt<N>...>) {
      indices = sizeof...(N);
      call = [lambda](State... state, [[maybe_unused]] auto loops) mutable -> Return {
        return lambda(state..., loops[N]...);
      };
    } else if constexpr (sizeof...(N) < kMaxIndices) {
      bind(std::move(lambda), std::make_index_sequence<sizeof...(N) + 1>());
    } else {
      static_assert(std::is_invocable_r_v<Return, F&, State..., std::span<const Index>>,
                    "a body takes Index parameters or a std::span<const Index> and returns a "
                    "Scalar; a plain number needs a type, as in cast(0, f32)");
      call = std::move(lambda);
    }
  }
};

}  // namespace detail
}  // namespace kiln
