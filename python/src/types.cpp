// The element types.
#include <string>

#include "bindings.h"
#include "kiln/dtype.h"

namespace kiln::python {

void bind_types(nb::module_& m) {
  nb::enum_<DType> type(m, "DType", "The type of an element. Integers have no sign of their own.");
  for (int number = 0; number <= static_cast<int>(f8E5M2FNUZ); ++number) {
    const auto value = static_cast<DType>(number);
    type.value(std::string(name_of(value)).c_str(), value);
  }
  const auto repr = [](DType self) { return nb::str("kiln.{}").format(name_of(self).data()); };
  type.export_values()
      .def_prop_ro("is_float", &is_float, "Whether it is a floating-point type.")
      .def_prop_ro("size", &size_of, "The bytes that an element takes.")
      .def("__repr__", repr)
      .def("__str__", [](DType self) { return nb::str(name_of(self).data()); });
}

}  // namespace kiln::python
