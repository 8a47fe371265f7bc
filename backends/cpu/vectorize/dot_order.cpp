#include "cpu/vectorize/dot_order.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/scalar.h"

namespace kiln::cpu {

using namespace ir;

bool has_chains_of_dots(const Region& body) {
  bool found = false;
  walk(body, [&](const Op& op) {
    found |= is_dot(op.code) && op.operands[0]->def && is_dot(op.operands[0]->def->code);
  });
  return found;
}

Region with_dots_abreast(const Region& body) {
  if (!has_chains_of_dots(body)) return body;
  // A dot product's turn is that of the first to take its second operand.
  std::unordered_map<Val, std::size_t> turns;
  std::vector<const Op*> dots;
  for (const Op* op : body.ops) {
    if (has_effect(*op) && op->code != Opcode::prefetch) return body;
    if (!is_dot(op->code)) continue;
    dots.push_back(op);
    const Op* pairs = op->operands[1]->def;  // a sum of those ends with their turn
    const bool follows = pairs && is_dot(pairs->code) && turns.contains(pairs->operands[1]);
    turns.try_emplace(op->operands[1], follows ? turns[pairs->operands[1]] : turns.size());
  }
  std::ranges::sort(
      dots, {}, [&](const Op* op) { return std::pair(turns[op->operands[1]], op->result()->id); });

  Region ordered{.args = body.args, .yields = body.yields};
  std::unordered_set<const Op*> waiting(body.ops.begin(), body.ops.end());
  const auto place = [&](const auto& self, const Op* op) -> void {
    if (waiting.erase(op) == 0) return;
    for_each_use(*op, [&](Val used) { self(self, used->def); });
    ordered.ops.push_back(op);
  };
  for (const Op* op : dots) place(place, op);
  for (const Op* op : body.ops) place(place, op);
  return ordered;
}

}  // namespace kiln::cpu
