// Calls to a compiled function.
#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "gil.h"
#include "runtime/access.h"

namespace kiln::python {
namespace {

using Results = Annotated<nb::list, "list[typing.Any]">;

// Whether the function can read this input where it lies.
bool takes_strides(const CompiledFunction& function, std::size_t input, const View& view) {
  const runtime::Plan& plan = runtime::Access::state(function).entry->plan;
  const std::size_t bound = plan.inputs.size() - function.signature().inputs.size();
  if (!function.signature().inputs[input].is_strided) return false;
  const auto& axes = plan.inputs[bound + input].axes;
  if (axes.size() != view.shape().rank()) return true;  // the call will say what is wrong
  const Extents strides = view.strides();
  for (int axis = 0; axis < strides.rank(); ++axis) {
    if (view.shape()[axis] > 1 && (axes[axis].stride ? strides[axis] < 0 : strides[axis] != 1))
      return false;
  }
  return true;
}

// The arguments of one call, which it keeps alive.
class Arguments {
 public:
  Arguments(const CompiledFunction& function, const nb::tuple& given) : function_(function) {
    const Signature& signature = function.signature();
    check_count("inputs", signature.inputs.size(), given.size());
    arrays_.reserve(signature.inputs.size() + signature.outputs.size());
    inputs.reserve(given.size());
    for (const Signature::Parameter& parameter : signature.inputs) {
      arrays_.emplace_back(given[arrays_.size()], parameter.name, parameter.type,
                           parameter.is_unsigned);
    }
    for (const Signature::Parameter& output : signature.outputs) {
      if (output.alias) arrays_[*output.alias].require_writable();
    }
    for (BorrowedArray& array : arrays_) {
      if (!array.view.is_dense() && !takes_strides(function, inputs.size(), array.view))
        array.copy();
      inputs.emplace_back(array.view);
    }
  }

  void check_count(const char* what, std::size_t wanted, std::size_t given) const {
    if (given == wanted) return;
    throw Error(Error::Kind::argument, fmt::format("{}: expected {} {}, but got {}",
                                                   function_.name(), wanted, what, given));
  }

  View output(nb::handle object) {
    const BorrowedArray& array = arrays_.emplace_back(object, "output");
    array.require_writable();
    return array.view;
  }

  View updated(std::size_t input) const { return arrays_[input].view; }

  void call(const OutputAllocator& allocate, Context* context) const {
    if (context) return function_.call_allocating(inputs, allocate, *context);
    function_.call_allocating(inputs, allocate);
  }

  std::vector<ConstView> inputs;

 private:
  const CompiledFunction& function_;
  std::vector<BorrowedArray> arrays_;
};

Results call_into(const CompiledFunction& function, const nb::tuple& inputs,
                  const std::vector<ArrayLike>& outputs, Context* context) {
  Arguments arguments(function, inputs);
  arguments.check_count("outputs", function.signature().outputs.size(), outputs.size());
  Results results;
  std::vector<View> views;
  views.reserve(outputs.size());
  for (const ArrayLike& output : outputs) {
    views.push_back(arguments.output(output));
    results.append(output);
  }
  {
    const WithoutGil unlocked;
    context ? function(arguments.inputs, views, *context) : function(arguments.inputs, views);
  }
  return results;
}

Results call_function(const CompiledFunction& function, const nb::args& inputs, Context* context,
                      const std::optional<std::vector<ArrayLike>>& outputs) {
  if (outputs) return call_into(function, inputs, *outputs, context);
  const std::vector<Signature::Parameter>& parameters = function.signature().outputs;
  const Arguments arguments(function, inputs);
  std::vector<std::optional<OwnedTensor>> made(parameters.size());
  const auto allocate = [&](std::size_t output, DType type, const Extents& shape) {
    if (parameters[output].alias) return arguments.updated(*parameters[output].alias);
    OwnedTensor& result = made[output].emplace(type, shape);
    if (parameters[output].is_unsigned) runtime::Access::mark_unsigned(result);
    return result.view();
  };
  {
    const WithoutGil unlocked;
    arguments.call(std::cref(allocate), context);
  }
  Results results;
  for (std::size_t output = 0; output < made.size(); ++output) {
    const std::optional<std::size_t> alias = parameters[output].alias;
    results.append(alias ? nb::borrow(inputs[*alias]) : nb::cast(std::move(made[output])));
  }
  return results;
}

using Inputs = Annotated<nb::sequence, "collections.abc.Sequence[kiln.ArrayLike | float]">;
using Allocator =
    Annotated<nb::callable,
              "collections.abc.Callable[[int, kiln.DType, tuple[int, ...]], kiln.ArrayLike]">;

Results call_allocating(const CompiledFunction& function, const Inputs& inputs,
                        const Allocator& allocate, Context* context) {
  Arguments arguments(function, nb::tuple(inputs));
  std::vector<nb::object> given(function.signature().outputs.size());
  {
    const WithoutGil unlocked;
    const auto ask = [&](std::size_t output, DType type, const Extents& shape) {
      std::optional<View> view;
      unlocked.run_python([&] {
        given[output] = allocate(output, type, tuple_of(shape));
        view = arguments.output(given[output]);
      });
      return *view;
    };
    arguments.call(std::cref(ask), context);
  }
  return nb::borrow<nb::list>(nb::cast(given));
}

// A launch, which unlike `Profile::Kernel` may outlive its function.
struct Kernel {
  std::string name;
  std::string description;
  double seconds;
  std::int64_t bytes;
  std::int64_t flops;
  int workers;
};

std::vector<Kernel> profile_call(const CompiledFunction& function, const nb::args& inputs,
                                 Context* given) {
  const Arguments arguments(function, inputs);
  const WithoutGil unlocked;
  std::optional<Context> own;
  Context& context = given ? *given : own.emplace();
  // A first call, on copies of what it updates, finds the outputs' shapes and warms the context.
  const std::vector<OwnedTensor> results = function(arguments.inputs, context);
  std::vector<View> outputs;
  for (const Signature::Parameter& output : function.signature().outputs)
    outputs.push_back(output.alias ? arguments.updated(*output.alias)
                                   : results[outputs.size()].view());
  Profile profile;
  function(arguments.inputs, outputs, context, profile);
  std::vector<Kernel> kernels;
  kernels.reserve(profile.kernels.size());
  for (const Profile::Kernel& kernel : profile.kernels) {
    kernels.push_back({std::string(kernel.name), std::string(kernel.description), kernel.seconds,
                       kernel.bytes, kernel.flops, kernel.workers});
  }
  return kernels;
}

}  // namespace

void bind_function(nb::module_& m) {
  nb::class_<Kernel>(m, "Kernel", "One launch of a profiled call.")
      .def_ro("name", &Kernel::name, "Its symbol.")
      .def_ro("description", &Kernel::description)
      .def_ro("seconds", &Kernel::seconds)
      .def_ro("bytes", &Kernel::bytes, "The compiler's estimate, or 0.")
      .def_ro("flops", &Kernel::flops, "The compiler's estimate, or 0.")
      .def_ro("workers", &Kernel::workers)
      .def("__repr__", [](const Kernel& self) {
        return fmt::format("<Kernel {}: {:.3g} ms>", self.description, self.seconds * 1e3);
      });

  nb::class_<CompiledFunction>(m, "Function",
                               "A compiled function. Any threads may call it at once.")
      .def_prop_ro("name", &CompiledFunction::name)
      .def_prop_ro("signature", &CompiledFunction::signature,
                   "Its inputs, without the weights that are bound, and its outputs.")
      .def("__call__", call_function, "inputs"_a, "context"_a = nb::none(),
           "outputs"_a = nb::none(),
           nb::sig("def __call__(self, *inputs: kiln.ArrayLike | float, context: kiln.Context | "
                   "None = None, outputs: collections.abc.Sequence[kiln.ArrayLike] | None = None) "
                   "-> list[typing.Any]"),
           "The results, as new `Array`s or in `outputs`.\n\nOne that aliases an input updates "
           "that array, which is returned in its place.")
      .def("call_allocating", call_allocating, "inputs"_a, "allocate"_a, "context"_a = nb::none(),
           "The results, in what allocate(position, type, shape) gives for each.\n\nFor one that "
           "aliases an input, it must give that input's memory.")
      .def("profile", profile_call, "inputs"_a, "context"_a = nb::none(),
           nb::sig("def profile(self, *inputs: kiln.ArrayLike | float, context: kiln.Context | "
                   "None = None) -> list[kiln.Kernel]"),
           "Warms up, and then times each kernel of one call.")
      .def("__repr__",
           [](const CompiledFunction& self) { return fmt::format("<Function {}>", self.name()); });
}

}  // namespace kiln::python
