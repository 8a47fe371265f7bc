// Modules, and the signatures of their functions.
#include "kiln/module.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "gil.h"

namespace kiln::python {
namespace {

std::string describe_parameter(const Signature::Parameter& parameter) {
  std::vector<std::string_view> axes;
  axes.reserve(parameter.shape.size());
  for (const Signature::Axis& axis : parameter.shape) axes.emplace_back(axis.text);
  return fmt::format("{}{}{}[{}]", parameter.name, parameter.name.empty() ? "" : ": ",
                     name_of(parameter.type), fmt::join(axes, ", "));
}

std::string describe_parameters(const std::vector<Signature::Parameter>& parameters) {
  std::vector<std::string> each(parameters.size());
  std::ranges::transform(parameters, each.begin(), describe_parameter);
  return fmt::format("({})", fmt::join(each, ", "));
}

void bind_signature(nb::module_& m) {
  using Axis = Signature::Axis;
  nb::class_<Axis>(m, "Axis", "An axis of a parameter.")
      .def_ro("size", &Axis::size, "None if each call sets it.")
      .def_ro("text", &Axis::text, "Such as '4096', 'rows' or '2*rows + 1'.")
      .def_ro("is_computed", &Axis::is_computed, "Whether only running the call finds it.")
      .def("__repr__", [](const Axis& self) { return fmt::format("<Axis {}>", self.text); });

  using Parameter = Signature::Parameter;
  nb::class_<Parameter>(m, "Parameter", "An input or an output of a function.")
      .def_ro("name", &Parameter::name)
      .def_ro("type", &Parameter::type)
      .def_ro("shape", &Parameter::shape)
      .def_ro("is_strided", &Parameter::is_strided, "Whether it is read with any strides.")
      .def_ro("alias", &Parameter::alias, "The position of the input that this output updates.")
      .def_ro("is_unsigned", &Parameter::is_unsigned)
      .def("__repr__", [](const Parameter& self) {
        return fmt::format("<Parameter {}>", describe_parameter(self));
      });

  nb::class_<Signature>(m, "Signature", "What a function takes and gives.")
      .def_ro("inputs", &Signature::inputs)
      .def_ro("outputs", &Signature::outputs)
      .def("__repr__", [](const Signature& self) {
        return fmt::format("<Signature {} -> {}>", describe_parameters(self.inputs),
                           describe_parameters(self.outputs));
      });
}

Module bind_weights(const Module& module, const NamedArrays& given, Context* context) {
  std::map<std::string, Signature::Parameter> parameters;  // only a number needs its parameter
  for (const std::string& name : module.function_names()) {
    const CompiledFunction function = module.function(name);
    for (const Signature::Parameter& input : function.signature().inputs)
      parameters.emplace(input.name, input);
  }
  std::vector<BorrowedArray> arrays;
  std::vector<Weight> weights;
  for (const auto& [name, array] : given) {
    const Signature::Parameter& parameter = parameters[name];
    arrays.emplace_back(array, name, parameter.type, parameter.is_unsigned).make_dense();
    weights.push_back({name, arrays.back().view});
  }
  const WithoutGil unlocked;
  return context ? module.bind(weights, *context) : module.bind(weights);
}

nb::bytes module_to_bytes(const Module& module) {
  const std::vector<std::byte> bytes = module.to_bytes();
  return nb::bytes(bytes.data(), bytes.size());
}

Module module_from_bytes(const nb::bytes& given) {
  const std::span bytes(static_cast<const std::byte*>(given.data()), given.size());
  const CompilerSection section;
  return Module::from_bytes(bytes);
}

}  // namespace

void bind_module(nb::module_& m) {
  bind_signature(m);
  nb::class_<Module>(m, "Module", "Compiled functions. It is immutable.")
      .def_static("load", &Module::load, "path"_a, nb::call_guard<CompilerSection>(),
                  "Loads a saved module. It is native code: trust it as you would a library.")
      .def_static("from_bytes", module_from_bytes, "data"_a, "`load`, from memory.")
      .def("save", &Module::save, "path"_a, Unlocked(),
           "Writes every variant. What `bind` returns cannot be saved.")
      .def("to_bytes", module_to_bytes, "What `save` would write.")
      .def("bind", bind_weights, "weights"_a, "context"_a = nb::none(),
           "A module with these weights fixed. It keeps what it needs, so they may be freed.")
      .def("function", &Module::function, "name"_a, "The function of that name.")
      .def("function_names", &Module::function_names, "The names of its functions.")
      .def("write_perf_map", &Module::write_perf_map, "Tells Linux's `perf` its kernels' names.")
      .def_prop_ro("target", &Module::target, "The target of the variant that was loaded.")
      .def("__repr__", [](const Module& self) {
        return fmt::format("<Module for {}: {}>", self.target(),
                           fmt::join(self.function_names(), ", "));
      });
}

}  // namespace kiln::python
