// The tensors that a lambda defines element by element.
#include "choice.h"
#include "lambdas.h"
#include "site.h"

namespace kiln::python {
namespace {

using ScalarsFunction =
    Callable<"collections.abc.Callable[..., collections.abc.Sequence[kiln.Scalar | kiln.Index]]">;
using PlaceFunction =
    Callable<"collections.abc.Callable[..., collections.abc.Sequence[kiln.Scalar | kiln.Size]]">;

auto step_of_several(const nb::callable& step) {
  return loop_body<std::vector<Scalar>, std::span<const Scalar>>(step);
}

Tensor reduce_by_name(const std::string& name, const Shape& shape, const Shape& reduced,
                      const ScalarFunction& element, const std::optional<Operand>& initial) {
  const auto combiner = choice_of<Combiner>(name, {"add", "mul", "maximum", "minimum", "bit_and",
                                                   "bit_or", "bit_xor", "argmax", "argmin"});
  const Body body = loop_body<Scalar>(element);
  return initial ? reduce(combiner, shape, reduced, *initial, body)
                 : reduce(combiner, shape, reduced, body);
}

Tensor scatter_to(const Tensor& x, const Shape& loops, const PlaceFunction& place,
                  const ScalarFunction& element, bool skip, bool unique) {
  const auto subscripts = [&](std::span<const Index> indices) {
    std::vector<Scalar> scalars;
    for (const Operand& each : returned<std::vector<Operand>>(call_with_indices(place, indices)))
      scalars.push_back(scalar_of(each, i64));
    return scalars;
  };
  const OutOfRange outside = skip ? OutOfRange::skip : OutOfRange::error;
  const auto body = loop_body<Scalar, Scalar>(element);
  return unique ? scatter_unique(x, loops, subscripts, body, outside)
                : scatter(x, loops, subscripts, body, outside);
}

}  // namespace

void bind_loops(nb::module_& m) {
  define(
      m, "generic",
      [](const Shape& shape, const ScalarFunction& element) {
        return generic(shape, loop_body<Scalar>(element));
      },
      "shape"_a, "element"_a, "result[i...] = element(i...). The function runs once, at once.");
  define(m, "fill", &kiln::fill, "shape"_a, "value"_a, "type"_a,
         "`value` is a number, or has `type` and broadcasts to `shape`.");
  define(m, "reduce", reduce_by_name, "combiner"_a, "shape"_a, "reduced"_a, "element"_a,
         "initial"_a = nb::none(),
         "result[i...] combines `initial` with element(i..., k...) for every k... in `reduced`, in "
         "any order.\n\nThe combiner is 'add', 'mul', 'maximum', 'minimum', 'bit_and', 'bit_or', "
         "'bit_xor', 'argmax' or 'argmin'.");

  define(
      m, "fold",
      [](const Shape& shape, const Shape& reduced, const Operand& initial,
         const ScalarFunction& step) {
        return fold(shape, reduced, initial, loop_body<Scalar, Scalar>(step));
      },
      "shape"_a, "reduced"_a, "initial"_a, "step"_a,
      "Runs state = step(state, i..., k...) for each k... in `reduced`, in order, and gives the "
      "last state as result[i...].");
  define(
      m, "fold",
      [](const Shape& shape, const Shape& reduced, const std::vector<Operand>& initial,
         const ScalarsFunction& step) {
        return fold(shape, reduced, initial, step_of_several(step));
      },
      "shape"_a, "reduced"_a, "initial"_a, "step"_a, "The same, with a list as the state.");
  define(
      m, "fold_between",
      [](const Shape& shape, const Operand& begin, const Operand& end, const Operand& initial,
         const ScalarFunction& step) {
        return fold_between(shape, begin, end, initial, loop_body<Scalar, Scalar>(step));
      },
      "shape"_a, "begin"_a, "end"_a, "initial"_a, "step"_a,
      "A fold whose one k runs from begin[i...] up to end[i...], which may come from data.");
  define(
      m, "scan",
      [](const Shape& shape, int axis, const Operand& initial, const ScalarFunction& step) {
        return scan(shape, axis, initial, loop_body<Scalar, Scalar>(step));
      },
      "shape"_a, "axis"_a, "initial"_a, "step"_a,
      "Runs state = step(state, i...) along `axis`, and gives each new state as result[i...].");
  define(
      m, "scan",
      [](const Shape& shape, int axis, const std::vector<Operand>& initial,
         const ScalarsFunction& step) { return scan(shape, axis, initial, step_of_several(step)); },
      "shape"_a, "axis"_a, "initial"_a, "step"_a, "The same, with a list as the state.");

  define(m, "scatter", scatter_to, "x"_a, "loops"_a, "place"_a, "element"_a, "skip"_a = false,
         "unique"_a = false,
         "`x`, but for each i... in `loops`, in order, the element at place(i...) becomes "
         "element(old, i...).\n\nA place from data that is out of range ends the call, unless "
         "`skip`. `unique` promises that no two points share a place.");
}

}  // namespace kiln::python
