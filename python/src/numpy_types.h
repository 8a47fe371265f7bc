// The element types that NumPy has only through the package ml_dtypes.
#pragma once

#include <optional>
#include <utility>

#include "bindings.h"
#include "kiln/dtype.h"

namespace kiln::python {

inline constexpr std::pair<DType, const char*> kExtensionTypes[] = {
    {bf16, "bfloat16"},      {f8E4M3FN, "float8_e4m3fn"},     {f8E4M3FNUZ, "float8_e4m3fnuz"},
    {f8E5M2, "float8_e5m2"}, {f8E5M2FNUZ, "float8_e5m2fnuz"},
};

// Nothing, unless it is a NumPy array of one of those, in this machine's byte order.
inline std::optional<DType> extension_type_of(nb::handle array) {
  const nb::object dtype = nb::getattr(array, "dtype", nb::none());
  if (!nb::getattr(dtype, "isnative", nb::none()).is(Py_True)) return std::nullopt;
  for (const auto& [type, name] : kExtensionTypes) {
    if (dtype.attr("name").equal(nb::str(name))) return type;
  }
  return std::nullopt;
}

}  // namespace kiln::python
