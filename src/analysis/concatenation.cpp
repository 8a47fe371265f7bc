#include "analysis/concatenation.h"

#include <algorithm>

#include "analysis/cost.h"
#include "ir/bounds.h"
#include "ir/fold.h"

namespace kiln::analysis {
namespace {

using namespace ir;

constexpr double kShortestRun = 16;       // elements: a cache line
constexpr double kFewestElements = 4096;  // with fewer, a launch costs more than the copy

// The read that `element` is wherever `loop` lies in [start, start + size); or null.
const Op* read_within(Val element, Val loop, const Expr& start, const Expr& size) {
  const Value step{.id = loop->id, .role = Role::loop, .end = size};
  while (element->is(Opcode::select)) {
    const Val condition = element->def->operands[0];
    if ((!condition->is(Opcode::slt) && !condition->is(Opcode::sge)) ||
        condition->def->operands[0] != loop)
      return nullptr;
    const Expr beyond = start + Expr(&step) - lift_arithmetic(condition->def->operands[1]);
    const bool has_reached = Prover().non_negative(beyond);
    if (!has_reached && !Prover().non_negative(-beyond - 1)) return nullptr;
    element = element->def->operands[has_reached == condition->is(Opcode::sge) ? 1 : 2];
  }
  return element->def;
}

}  // namespace

std::optional<Concatenation> as_concatenation(const Op& op) {
  if (op.code != Opcode::generic || op.results.empty() || !op.body().yields[0]->is(Opcode::select))
    return std::nullopt;
  const Val element = op.body().yields[0];
  const Op* test = element->def->operands[0]->def;
  if (!test || test->operands.empty()) return std::nullopt;
  const Val loop = test->operands[0];
  Concatenation found{static_cast<int>(std::ranges::find(op.loops, loop) - op.loops.begin())};
  if (found.axis == op.rank) return std::nullopt;

  std::vector<const Op*> reads = op.body().ops;
  std::erase_if(reads, [](const Op* inner) { return inner->code != Opcode::read; });
  Expr start = 0;
  const auto is_next = [&](const Op* read) {
    const Shape& shape = read->operands[0]->type.shape;
    if (std::ssize(shape) != op.rank) return false;
    for (int axis = 0; axis < op.rank; ++axis) {
      const Val own = op.loops[axis];
      const Expr& subscript = read->indices[axis];
      const bool fits = own == loop
                            ? subscript == Expr(own) - start
                            : shape[axis] == own->end &&
                                  (subscript == Expr(own) || (subscript == 0 && own->end == 1));
      if (!fits) return false;
    }
    return read_within(element, loop, start, shape[found.axis]) == read;
  };
  while (!reads.empty()) {
    const auto next = std::ranges::find_if(reads, is_next);
    if (next == reads.end()) return std::nullopt;
    found.parts.push_back({*next, start});
    start = start + (*next)->operands[0]->type.shape[found.axis];
    reads.erase(next);
  }
  return start == loop->end && !found.parts.empty() ? std::optional(found) : std::nullopt;
}

std::optional<Concatenation> as_concatenation_in_place(const Op& op, const Target& target,
                                                       const std::function<bool(Val)>& is_stored) {
  std::optional<Concatenation> found = target.chip ? std::nullopt : as_concatenation(op);
  if (!found || target.takes_every_rewrite) return found;
  if (points(op) < kFewestElements) return std::nullopt;
  double stored = 0;
  for (const Concatenation::Part& part : found->parts) {
    const Val tensor = part.tensor();
    if (estimate(std::span(tensor->type.shape).subspan(found->axis)) < kShortestRun)
      return std::nullopt;
    if (is_stored ? is_stored(tensor) : tensor->def && !tensor->is(Opcode::dense))
      stored += estimate(tensor->type.shape);
  }
  return 2 * stored >= points(op) ? found : std::nullopt;
}

}  // namespace kiln::analysis
