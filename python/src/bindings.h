// The parts of the extension. Each adds its classes and functions to the module.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <cstddef>
#include <utility>

namespace kiln::python {

namespace nb = nanobind;
using namespace nb::literals;

void bind_errors(nb::module_& m);
void bind_types(nb::module_& m);
void bind_sites(nb::module_& m);
void bind_values(nb::module_& m);
void bind_elementwise(nb::module_& m);
void bind_builder(nb::module_& m);
void bind_loops(nb::module_& m);
void bind_control(nb::module_& m);
void bind_library(nb::module_& m);
void bind_ops(nb::module_& m);
void bind_serving(nb::module_& m);
void bind_arrays(nb::module_& m);
void bind_context(nb::module_& m);
void bind_function(nb::module_& m);
void bind_module(nb::module_& m);
void bind_program(nb::module_& m);
void bind_compiler(nb::module_& m);

template <std::size_t N>
struct Annotation {
  constexpr Annotation(const char (&given)[N]) { std::ranges::copy(given, text); }
  char text[N]{};
};

// An object of the class `Base`, whose type the stubs spell out as `annotation`.
template <class Base, Annotation annotation>
class Annotated : public Base {
 public:
  static constexpr auto Name =  // NOLINT(readability-identifier-naming): nanobind's name
      nb::detail::const_name(annotation.text);
  using Base::Base;
  Annotated(Base object) : Base(std::move(object)) {}
};

}  // namespace kiln::python
