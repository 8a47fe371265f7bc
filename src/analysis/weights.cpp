#include "analysis/weights.h"

#include <algorithm>
#include <utility>

#include "analysis/cost.h"
#include "ir/packing.h"

namespace kiln::analysis {
namespace {

using namespace ir;

constexpr double kFewestWeights = 32;       // in a constant that counts as a weight
constexpr double kMostTransformGrowth = 8;  // four times the numbers, and bytes become 16 bits

// Whether each element is the bits of several narrower ones, and so no wider than they are.
bool joins_bits(const Op& op) {
  if (op.code != Opcode::generic) return false;
  const Val element = op.body().yields[0];
  int read = 0;
  int widest = 0;
  for (const Op* inner : op.body().ops) {
    if (inner->code != Opcode::read) continue;
    read += size_of(inner->result()->element());
    widest = std::max(widest, size_of(inner->result()->element()));
  }
  const int size = size_of(element->element());
  return (element->is(Opcode::bit_or) || element->is(Opcode::bitcast)) && widest < size &&
         size <= read;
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
  // A scatter has the shape of its tensor, whose sizes may come from other inputs.
  for (const Expr& size : op.result()->type.shape) {
    if (!is_fixed(size)) return;
  }
  Fixed result;
  std::pair<double, int> largest;  // of what it reads: the elements, and how wide they may be
  for (const Val used : captures(op)) {
    if (!is_fixed(used)) return;
    if (!used->type.is_tensor) continue;
    const Fixed& source = fixed_.at(used);
    result.weights.insert(source.weights.begin(), source.weights.end());
    if (!source.weights.empty())
      largest = std::max(largest, {estimate(used->type.shape), source.widest});
  }
  // A slice can be widened and still be smaller than the whole, but all the slices are not.
  result.widest = is_map(op) ? largest.second : size_of(f64);
  // Padding may make a pack larger than its weights.
  const double most = estimate_bytes({result.weights.begin(), result.weights.end()});
  const bool packs_a_weight =
      op.code == Opcode::pack &&
      (is_held(op.operands[0]) || estimate_bytes(Vals{op.operands[0]}) <= kMostGrowth * most);
  const bool is_worth_its_room = (is_transform(op.result()) || joins_bits(op)) &&
                                 estimate_bytes(op.results) <= kMostTransformGrowth * most;
  if (is_worth_its_room) result.widest = size_of(op.result()->element());
  result.is_held = size_of(op.result()->element()) <= result.widest && !result.weights.empty() &&
                   (estimate_bytes(op.results) <= most || packs_a_weight || is_worth_its_room);
  for (const Val tensor : op.results) fixed_[tensor] = result;
}

}  // namespace kiln::analysis
