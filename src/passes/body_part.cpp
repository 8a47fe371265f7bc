#include "passes/body_part.h"

#include <algorithm>

#include "passes/cost.h"

namespace kiln::passes {

using namespace ir;

bool BodyPart::uses(Val loop) const {
  bool found = std::ranges::count(region.yields, loop) > 0;
  for (const Op* op : region.ops) for_each_use(*op, [&](Val used) { found |= used == loop; });
  return found;
}

const Op* BodyPart::largest_read() const {
  const Op* largest = nullptr;
  const auto size = [](const Op* read) { return estimate(read->operands[0]->type.shape); };
  for (const Op* op : region.ops) {
    if (op->code == Opcode::read && (!largest || size(op) > size(largest))) largest = op;
  }
  return largest;
}

bool BodyPart::runs_along(Val loop) const {
  const Op* read = largest_read();
  return read && last_subscript(*read).uses(loop);
}

bool BodyPart::has_window(const Op& nest) const {
  const Op* read = largest_read();
  return read && std::ranges::any_of(read->indices, [&](const Expr& subscript) {
           const auto moves = [&](Val loop) {
             return subscript.uses(loop) && subscript.stride(loop).has_value();
           };
           return std::ranges::any_of(nest.parallel_loops(), moves) &&
                  std::ranges::any_of(nest.reduced_loops(), moves);
         });
}

Expr last_subscript(const Op& read) {
  const auto last = std::find_if(read.indices.rbegin(), read.indices.rend(),
                                 [](const Expr& subscript) { return subscript != 0; });
  return last == read.indices.rend() ? 0 : *last;
}

}  // namespace kiln::passes
