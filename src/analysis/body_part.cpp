#include "analysis/body_part.h"

#include <algorithm>

#include "analysis/cost.h"

namespace kiln::analysis {

using namespace ir;

namespace {

bool slides(const Expr& subscript, Val position, Val step) {
  if (!subscript.uses(position) || !subscript.uses(step)) return false;
  // A transposed convolution slides over an image that is spread out, as in (position + step) / 2.
  return (subscript.stride(position) && subscript.stride(step)) ||
         subscript.substitute(position, Expr(position) + 1) ==
             subscript.substitute(step, Expr(step) + 1);
}

}  // namespace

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
           return std::ranges::any_of(nest.parallel_loops(), [&](Val position) {
             return std::ranges::any_of(
                 nest.reduced_loops(), [&](Val step) { return slides(subscript, position, step); });
           });
         });
}

std::vector<const Op*> reads_of(const Op& op) {
  std::vector<const Op*> reads;
  for (const Region& region : op.regions) {
    walk(region, [&](const Op& inner) {
      if (inner.code == Opcode::read) reads.push_back(&inner);
    });
  }
  return reads;
}

Expr last_subscript(const Op& read) {
  const auto last = std::find_if(read.indices.rbegin(), read.indices.rend(),
                                 [](const Expr& subscript) { return subscript != 0; });
  return last == read.indices.rend() ? 0 : *last;
}

}  // namespace kiln::analysis
