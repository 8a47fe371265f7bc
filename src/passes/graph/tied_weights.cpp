#include "passes/graph/tied_weights.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "analysis/body_part.h"
#include "ir/packing.h"
#include "ir/rewriter.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

// The op that packs the rows of each such weight.
std::unordered_map<Val, const Op*> find_tied(const Function& function, const Weights& weights) {
  std::unordered_map<Val, const Op*> packs;
  std::unordered_set<Val> gathered;
  std::unordered_set<Val> needed(function.body.yields.begin(), function.body.yields.end());
  for (const Op* op : function.body.ops) {
    // A row past the end must still give zero, so the pack has no padding of its own.
    if (op->code == Opcode::pack && op->plain_axes == std::vector{0, 1, 0} &&
        op->operands.size() == 1 && fit_of(*op, {}) != Fit::unknown &&
        weights.is_prepared(op->result())) {
      packs.emplace(op->operands[0], op);
      continue;
    }
    needed.insert(op->operands.begin(), op->operands.end());
    for (const Op* read : reads_of(*op)) {
      const Val row = read->indices.empty() ? nullptr : read->indices[0].as_value();
      (row && row->role == Role::result ? gathered : needed).insert(read->operands[0]);
    }
  }
  std::erase_if(packs, [&](const auto& entry) {
    return needed.contains(entry.first) || !gathered.contains(entry.first);
  });
  return packs;
}

class PanelGatherer : public Rewriter {
 public:
  PanelGatherer(Builder& builder, const std::unordered_map<Val, const Op*>& packs)
      : Rewriter(builder), packs_(packs) {}

 private:
  Vals rewrite(const Op& op) override {
    if (op.code != Opcode::read || !packs_.contains(op.operands[0])) return copy(op);
    const Op& pack = *packs_.at(op.operands[0]);
    return {b.read(map(pack.result()), packed_subscripts(pack, map(op.indices)))};
  }

  const std::unordered_map<Val, const Op*>& packs_;
};

}  // namespace

Function gather_from_panels(const Function& function, const Weights& weights) {
  const std::unordered_map<Val, const Op*> packs = find_tied(function, weights);
  if (packs.empty()) return function;
  Function ordered = function;
  std::vector<const Op*>& ops = ordered.body.ops;
  for (const Op* op : function.body.ops) {
    const auto pack = op->code == Opcode::pack ? packs.find(op->operands[0]) : packs.end();
    if (pack == packs.end() || pack->second != op) continue;
    std::erase(ops, op);
    const Op* const source = pack->first->def;
    ops.insert(source ? std::ranges::find(ops, source) + 1 : ops.begin(), op);
  }
  Builder builder(ordered);
  return PanelGatherer(builder, packs).run(ordered);
}

}  // namespace kiln::passes
