// Python's functions as the builder's lambdas.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "operands.h"

namespace kiln::python {

template <Annotation annotation>
using Callable = Annotated<nb::callable, annotation>;

using ScalarFunction = Callable<"collections.abc.Callable[..., kiln.Scalar | kiln.Index]">;

// What a lambda must return, as an error says it.
template <class T>
constexpr const char* kExpected = "a list of Tensors";
template <>
inline constexpr const char* kExpected<Tensor> = "a Tensor";
template <>
inline constexpr const char* kExpected<Scalar> =
    "a Scalar or an Index (a plain number needs a type, as in cast(0, f32))";
template <>
inline constexpr const char* kExpected<std::vector<Scalar>> = "a list of Scalars or Indexes";
template <>
inline constexpr const char* kExpected<std::vector<Operand>> = "a list of subscripts";

[[noreturn]] inline void refuse_result(const char* expected, nb::handle result) {
  PyErr_Format(PyExc_TypeError, "the function must return %s, but returned %.200R", expected,
               result.ptr());
  nb::raise_python_error();
}

template <class T>
T returned(const nb::object& result) {
  nb::detail::make_caster<T> caster;
  if (!caster.from_python(result, nb::detail::cast_flags::none_disallowed, nullptr) ||
      !caster.template can_cast<T>())
    refuse_result(kExpected<T>, result);
  return caster.operator nb::detail::cast_t<T>();
}

// Python gets copies, which it may keep.
template <class T>
nb::object passed(const T& value) {
  return nb::cast(value, nb::rv_policy::copy);
}

inline nb::object passed(std::span<const Scalar> values) {
  return passed(std::vector(values.begin(), values.end()));
}

// function(state..., index...)
template <class... State>
nb::object call_with_indices(nb::handle function, std::span<const Index> indices,
                             const State&... state) {
  nb::list arguments;
  (arguments.append(passed(state)), ...);
  for (const Index& index : indices) arguments.append(passed(index));
  return function(*arguments);
}

template <class Return, class... State>
detail::Lambda<Return, State...> loop_body(const nb::callable& function) {
  return [function](const State&... state, std::span<const Index> indices) {
    return returned<Return>(call_with_indices(function, indices, state...));
  };
}

// Converts to any `std::function` that gives a `Return`.
template <class Return>
auto lambda_of(const nb::callable& function) {
  return [function](const auto&... arguments) {
    return returned<Return>(function(passed(arguments)...));
  };
}

}  // namespace kiln::python
