#include "analysis/weights.h"

#include <algorithm>
#include <utility>

#include "analysis/cost.h"

namespace kiln::analysis {
namespace {

using namespace ir;

constexpr double kFewestWeights = 32;  // in a constant that counts as a weight

template <class Tensors>
double bytes_of(const Tensors& tensors) {
  double bytes = 0;
  for (const Val tensor : tensors)
    bytes += estimate(tensor->type.shape) * size_of(tensor->element());
  return bytes;
}

// Whether `op` cuts one tensor into panels along its last loop, so that only padding can grow it.
bool makes_panels(const Op& op) {
  const auto& body = op.body().ops;
  if (op.code != Opcode::generic || op.rank < 2 || !op.loops.back()->end.as_constant() ||
      std::ranges::count(body, Opcode::read, &Op::code) != 1) {
    return false;
  }
  const Op& read = **std::ranges::find(body, Opcode::read, &Op::code);
  const Val lane = op.loops.back();
  const auto is_used = [&](Val loop) {
    return std::ranges::any_of(read.indices, [&](const Expr& at) { return at.uses(loop); });
  };
  return std::ranges::all_of(op.loops, is_used) &&
         std::ranges::any_of(read.indices, [&](const Expr& subscript) {
           const std::optional<Expr> step = subscript.stride(lane);
           return step && *step != 0 && std::ranges::any_of(op.loops, [&](Val panel) {
                    return subscript.stride(panel) == *step * lane->end;
                  });
         });
}

}  // namespace

Weights::Weights(const Function& function, std::span<const std::string> names) {
  for (const Val parameter : function.parameters) {
    if (std::ranges::count(names, parameter->name) == 0) continue;
    parameters_.push_back(parameter);
    fixed_[parameter] = {{parameter}, size_of(parameter->element()), true};
    for (const Expr& size : parameter->type.shape) {
      const Val symbol = size.as_value();
      if (symbol && symbol->role == Role::dimension) fixed_[symbol];
    }
  }
  for (const Op* op : function.body.ops) add(*op);
}

bool Weights::is_fixed(const Expr& size) const {
  bool fixed = true;
  size.for_each_value([&](Val value) { fixed &= is_fixed(value); });
  return fixed;
}

bool Weights::is_prepared(Val tensor) const {
  return tensor->def && !tensor->is(Opcode::dense) && is_held(tensor);
}

void Weights::add(const Op& op) {
  if (op.code == Opcode::dense) {
    const Val tensor = op.result();
    Fixed& constant = fixed_[tensor];
    if (estimate(tensor->type.shape) >= kFewestWeights)
      constant = {{tensor}, size_of(tensor->element()), true};
  }
  if (!is_loop_nest(op)) return;
  Fixed result;
  std::pair<double, int> largest;  // of what it reads: the elements, and how wide they may be
  bool reads_held = true;
  for (const Val used : captures(op)) {
    if (!is_fixed(used)) return;
    if (!used->type.is_tensor) continue;
    const Fixed& source = fixed_.at(used);
    reads_held &= source.is_held;
    result.weights.insert(source.weights.begin(), source.weights.end());
    if (!source.weights.empty())
      largest = std::max(largest, {estimate(used->type.shape), source.widest});
  }
  // A slice can be widened and still be smaller than the whole, but all the slices are not.
  result.widest = op.code == Opcode::generic ? largest.second : size_of(f64);
  result.is_held =
      size_of(op.result()->element()) <= result.widest && !result.weights.empty() &&
      (bytes_of(op.results) <= bytes_of(result.weights) || (reads_held && makes_panels(op)));
  for (const Val tensor : op.results) fixed_[tensor] = result;
}

}  // namespace kiln::analysis
