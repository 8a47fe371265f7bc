#include "analysis/cost.h"

#include <algorithm>

namespace kiln::analysis {

using namespace ir;

double estimate(const Expr& size) {
  constexpr std::int64_t kTypicalSize = 1024;
  const std::int64_t guess = size.evaluate([&](Val value) -> std::int64_t {
    const auto [most, divisor] = value->declared;
    return value->role == Role::loop
               ? 0
               : std::max(std::min(kTypicalSize, most) / divisor, std::int64_t{1}) * divisor;
  });
  // The guesses may cancel, as in M - N, where the real sizes do not.
  return static_cast<double>(guess > 0 ? guess : size.as_constant() ? 1 : kTypicalSize);
}

double estimate(std::span<const Expr> shape) {
  double elements = 1;
  for (const Expr& size : shape) elements *= estimate(size);
  return elements;
}

double estimate_bytes(const Vals& tensors) {
  double bytes = 0;
  for (const Val tensor : tensors)
    bytes += estimate(tensor->type.shape) * size_of(tensor->element());
  return bytes;
}

double points(const Op& nest) { return estimate(extents(nest.loops)); }

bool is_streamed(Val tensor, const Op& nest) {
  return 4 * estimate(tensor->type.shape) >= points(nest);
}

int cost(const Op& op) {
  constexpr int kTypicalTrips = 8;
  const bool is_clamp = op.code >= Opcode::maximum && op.code <= Opcode::minnum &&
                        op.operands[1]->is(Opcode::constant);
  if (is_clamp) return 2;
  if (is_scalar_op(op.code)) return scalar_op(op.code).cost;
  switch (op.code) {
    case Opcode::constant: return 0;
    case Opcode::for_loop: return std::min(cost(op.body()), 1 << 16) * kTypicalTrips;
    default: return 1;
  }
}

int cost(const Region& region) {
  int sum = 0;
  for (const Op* op : region.ops) sum += cost(*op);
  return sum;
}

}  // namespace kiln::analysis
