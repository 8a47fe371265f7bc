// The estimates that guide the passes. They affect speed and rounding order, never meaning.
#pragma once

#include <span>

#include "ir/ir.h"

namespace kiln::analysis {

// A size, taking each dynamic dimension to be fairly large, or as large as it is declared to be.
double estimate(const ir::Expr& size);
double estimate(std::span<const ir::Expr> shape);
double estimate_bytes(const ir::Vals& tensors);

// The iterations of a generic, reduce or fold.
double points(const ir::Op& nest);

// Whether reading `tensor` is a real share of the nest's traffic, unlike a broadcast weight.
bool is_streamed(ir::Val tensor, const ir::Op& nest);

// Roughly the vector instructions that one run takes. Rarely run regions count nothing.
int cost(const ir::Op& op);
int cost(const ir::Region& region);

}  // namespace kiln::analysis
