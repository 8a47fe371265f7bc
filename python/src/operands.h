// How Python's values become the builder's: an int is an Index, an Index is a Scalar, and any of
// them or a number is an Operand.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <vector>

#include "bindings.h"
#include "kiln/builder.h"

namespace kiln::python {

// Each gives nothing if the object is something else.
std::optional<Operand> number_from(nb::handle object) noexcept;
std::optional<Operand> operand_from(nb::handle object) noexcept;
std::optional<Index> index_from(nb::handle object) noexcept;
std::optional<Scalar> scalar_from(nb::handle object) noexcept;

// An Index, a Scalar or a Tensor, whichever the node is.
nb::object wrap(const detail::NodeRef& node);

// A plain number as a constant of `type`, or else the operand itself, which must be a scalar.
Scalar scalar_of(const Operand& operand, DType type);

// Reads an argument with `convert`. `Base` gives results their class.
template <class T, auto convert, class Base>
struct ConvertingCaster : Base {
  template <class>
  using Cast = T&;
  template <class>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(nb::handle object, std::uint32_t, nb::detail::cleanup_list*) noexcept {
    converted = convert(object);
    return converted.has_value();
  }

  explicit operator T&() { return *converted; }

  std::optional<T> converted;
};

struct NoResults {};

}  // namespace kiln::python

// NOLINTBEGIN(readability-identifier-naming): nanobind's names
namespace nanobind::detail {

template <>
struct type_caster<kiln::Operand>
    : kiln::python::ConvertingCaster<kiln::Operand, kiln::python::operand_from,
                                     kiln::python::NoResults> {
  static constexpr auto Name = const_name("kiln.Operand");
};

template <>
struct type_caster<kiln::Index>
    : kiln::python::ConvertingCaster<kiln::Index, kiln::python::index_from,
                                     type_caster_base<kiln::Index>> {
  static constexpr auto Name = io_name("kiln.Size", "kiln.Index");
};

template <>
struct type_caster<kiln::Scalar>
    : kiln::python::ConvertingCaster<kiln::Scalar, kiln::python::scalar_from,
                                     type_caster_base<kiln::Scalar>> {
  static constexpr auto Name = io_name("kiln.Scalar | kiln.Index", "kiln.Scalar");
};

}  // namespace nanobind::detail
// NOLINTEND(readability-identifier-naming)
