// kiln.Array, which owns a result, and kiln.View, which owns nothing.
#include "arrays.h"

#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "kiln/dlpack.h"
#include "numpy_types.h"
#include "runtime/access.h"
#include "runtime/view.h"

namespace kiln::python {
namespace {

using Any = Annotated<nb::object, "typing.Any">;

// An object that shares the array's memory by DLPack, with elements of the kind `code`.
nb::object exported(const OwnedTensor& array, std::uint8_t code) {
  const std::vector<std::size_t> shape(array.shape().begin(), array.shape().end());
  const auto bits = static_cast<std::uint8_t>(8 * size_of(array.type()));
  return nb::ndarray<nb::array_api>(array.data(), shape.size(), shape.data(),
                                    nb::cast(array, nb::rv_policy::copy), nullptr, {code, bits, 1})
      .cast();
}

nb::object exported(const OwnedTensor& array) {
  return exported(array,
                  array.is_unsigned() ? std::uint8_t{kDLUInt} : detail::dlpack_code(array.type()));
}

Any to_capsule(const OwnedTensor& self, const Any& stream, const Any& max_version,
               const Any& dl_device, std::optional<bool> copy) {
  OwnedTensor shared = copy == true ? runtime::dense_copy(self.view(), "a copy") : self;
  if (self.is_unsigned()) runtime::Access::mark_unsigned(shared);
  return exported(shared).attr("__dlpack__")("stream"_a = stream, "max_version"_a = max_version,
                                             "dl_device"_a = dl_device);
}

Any to_numpy(const OwnedTensor& self, const Any& dtype, std::optional<bool> copy) {
  const nb::module_ numpy = nb::module_::import_("numpy");
  const auto* const extension =
      std::ranges::find(kExtensionTypes, self.type(), &std::pair<DType, const char*>::first);
  const nb::object array =
      extension == std::end(kExtensionTypes)
          ? numpy.attr("asarray")(exported(self))
          : numpy.attr("asarray")(exported(self, kDLUInt))
                .attr("view")(nb::module_::import_("ml_dtypes").attr(extension->second));
  return numpy.attr(copy == true ? "array" : "asarray")(array, dtype);
}

void make_view(View* self, std::uintptr_t address, DType type,
               const std::vector<std::int64_t>& shape,
               const std::optional<std::pair<std::string, int>>& device) {
  const View view(reinterpret_cast<void*>(address), type, shape);
  if (view.shape().count() < 0 || view.shape().count() > INT64_MAX / size_of(type))
    throw Error(Error::Kind::argument, "a view has a negative size, or is too large");
  if (!address && view.shape().count() > 0)
    throw Error(Error::Kind::argument, "a view that has elements cannot have the address 0");
  new (self) View(device ? view.on_device({device->first, device->second}) : view);
}

template <class Self>
nb::class_<Self> array_class(nb::module_& m, const char* name, const char* doc) {
  return nb::class_<Self>(m, name, doc, nb::is_final())
      .def_prop_ro("type", &Self::type, "The type of its elements.")
      .def_prop_ro(
          "shape", [](const Self& self) { return tuple_of(self.shape()); },
          "The size of each axis.")
      .def("__repr__", [name](const Self& self) {
        return fmt::format("<{} {}>", name, runtime::describe(self.type(), self.shape()));
      });
}

}  // namespace

ShapeTuple tuple_of(const Extents& shape) {
  nb::list sizes;
  for (const std::int64_t size : shape) sizes.append(size);
  return nb::tuple(sizes);
}

void bind_arrays(nb::module_& m) {
  array_class<OwnedTensor>(m, "Array",
                           "A dense result in host memory, which `numpy.asarray` and "
                           "`torch.from_dlpack` share.")
      .def_prop_ro("is_unsigned", &OwnedTensor::is_unsigned,
                   "Whether the signature calls its integers unsigned.")
      .def("__dlpack__", to_capsule, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](const OwnedTensor&) { return std::pair(int{kDLCPU}, 0); })
      .def("__array__", to_numpy, "dtype"_a = nb::none(), "copy"_a = nb::none());

  array_class<View>(m, "View",
                    "Dense memory at an address, which the caller keeps alive and kiln cannot "
                    "check.\n\n`device` is None for the host, or a GPU such as ('cuda', 0).")
      .def("__init__", make_view, "address"_a, "type"_a, "shape"_a, "device"_a = nb::none())
      .def_prop_ro(
          "address", [](const View& self) { return reinterpret_cast<std::uintptr_t>(self.data()); },
          "Where it starts.");
}

}  // namespace kiln::python
