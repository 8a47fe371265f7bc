// Branches, loops and sorting over whole tensors. docs/builder.md is the manual.
//
// A lambda runs at once, to build the program. It may use the tensors and sizes around it, and what
// it makes is valid in it alone. Its requirements and assertions hold only where it runs.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kiln/builder.h"

namespace kiln {

using Tensors = std::vector<Tensor>;

// `condition` is an i1 with one element. The two branches agree in types and ranks. Where their
// sizes differ, the result has a new size.
Tensors if_else(const Tensor& condition, const std::function<Tensors()>& then,
                const std::function<Tensors()>& otherwise, Caller at = Caller::current());

// Runs state = step(state) while test(state) is true. The state keeps its types and ranks. If
// `step` changes one of its sizes, the lambdas are run again with a new size in that place, so they
// should do nothing but build. Nothing stops a loop whose test stays true.
Tensors while_loop(const Tensors& initial, const std::function<Tensor(const Tensors&)>& test,
                   const std::function<Tensors(const Tensors&)>& step,
                   Caller at = Caller::current());

// Runs `step` for each k in [0, count). It gives the next state, as in `while_loop`, and then any
// further tensors, which are stacked along a new first axis. The results are the last state and
// then those stacks. `k` is a size, so a subscript that it takes out of range reads zero. A stacked
// tensor has one shape in every step; a size of it that the step computes is 0 if there is no step.
Tensors for_loop(const Index& count, const Tensors& initial,
                 const std::function<Tensors(const Index& k, const Tensors& state)>& step,
                 Caller at = Caller::current());

// Sorts tensors of one shape together along `axis`, and keeps equal elements in order. `before`
// gets one element of each operand at two positions, reads no tensor, and is a strict weak order,
// which `<` is not if there is a NaN. Otherwise the result is unspecified, though on a CPU it still
// has each element once.
Tensors sort(
    const Tensors& operands, int axis,
    const std::function<Scalar(std::span<const Scalar> a, std::span<const Scalar> b)>& before,
    Caller at = Caller::current());

struct TopK {
  Tensor values;
  Tensor indices;  // i64
};

// The `k` largest or smallest along `axis`, in order, the first of equals first. NaN is the
// largest.
TopK top_k(const Tensor& x, const Index& k, int axis, bool largest = true,
           Caller at = Caller::current());

}  // namespace kiln
