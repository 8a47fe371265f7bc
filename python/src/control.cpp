// Branches, loops and sorting over whole tensors.
#include "kiln/control.h"

#include <nanobind/stl/pair.h>

#include "lambdas.h"
#include "site.h"

namespace kiln::python {

void bind_control(nb::module_& m) {
  using Branch = Callable<"collections.abc.Callable[[], collections.abc.Sequence[kiln.Tensor]]">;
  define(
      m, "if_else",
      [](const Tensor& condition, const Branch& then, const Branch& otherwise) {
        return if_else(condition, lambda_of<Tensors>(then), lambda_of<Tensors>(otherwise));
      },
      "condition"_a, "then"_a, "otherwise"_a,
      "The tensors of one branch. `condition` is an i1 with one element.");

  using Test = Callable<"collections.abc.Callable[[list[kiln.Tensor]], kiln.Tensor]">;
  using Step = Callable<
      "collections.abc.Callable[[list[kiln.Tensor]], collections.abc.Sequence[kiln.Tensor]]">;
  define(
      m, "while_loop",
      [](const Tensors& initial, const Test& test, const Step& step) {
        return while_loop(initial, lambda_of<Tensor>(test), lambda_of<Tensors>(step));
      },
      "initial"_a, "test"_a, "step"_a, "Runs state = step(state) while test(state) is true.");

  using CountedStep = Callable<
      "collections.abc.Callable[[kiln.Index, list[kiln.Tensor]], "
      "collections.abc.Sequence[kiln.Tensor]]">;
  define(
      m, "for_loop",
      [](const Index& count, const Tensors& initial, const CountedStep& step) {
        return for_loop(count, initial, lambda_of<Tensors>(step));
      },
      "count"_a, "initial"_a, "step"_a,
      "Runs step(k, state) for each k below `count`.\n\nIt gives the next state, and then any "
      "tensors to stack. The results are the last state and those stacks.");

  using Order =
      Callable<"collections.abc.Callable[[list[kiln.Scalar], list[kiln.Scalar]], kiln.Scalar]">;
  define(
      m, "sort",
      [](const Tensors& operands, int axis, const Order& before) {
        return sort(operands, axis, lambda_of<Scalar>(before));
      },
      "operands"_a, "axis"_a, "before"_a,
      "Sorts tensors of one shape together, stably. before(a, b) gets an element of each, at two "
      "positions.");
  define(
      m, "top_k",
      [](const Tensor& x, const Index& k, int axis, bool largest) {
        const TopK best = top_k(x, k, axis, largest);
        return std::pair(best.values, best.indices);
      },
      "x"_a, "k"_a, "axis"_a, "largest"_a = true,
      "The values and i64 indices of the `k` largest or smallest, in order.");
}

}  // namespace kiln::python
