// Lets parameters have any strides, with no case for that in any pass.
//
//   func @f(%x: f32[M, N]) { ... %x[i, j] ... }
// becomes
//   func @f(%x: f32[M, N], %x.strides: i8[S, T], %x.memory: f32[(M - 1)*S + (N - 1)*T + 1]) {
//     %view = generic (i < M, j < N) { %x.memory[S*i + T*j] }
//     ... %view[i, j] ...
//   }
//
// The view is inlined like any other. The two new parameters are not in the plan: a call sets their
// registers from the view that it gets for `%x`.
#pragma once

#include <span>

#include "ir/ir.h"
#include "kiln/compile.h"
#include "runtime/variant.h"

namespace kiln::driver {

// Throws unless each of `options.strided` is a parameter of one of `functions`, and can be strided.
void check_strided(std::span<const ir::Function> functions, const CompileOptions& options);

ir::Function read_through_strides(const ir::Function& function,
                                  std::span<const StridedInput> strided);

// Marks the strided inputs in the plans of `sources`, and removes the parameters that were added.
void plan_strides(std::span<const ir::Function> sources, std::span<const StridedInput> strided,
                  std::span<runtime::Plan> plans, runtime::BindPlan& bind_plan);

}  // namespace kiln::driver
