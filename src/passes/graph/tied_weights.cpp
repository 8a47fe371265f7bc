#include "passes/graph/tied_weights.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/rewriter.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

// generic (p, k, l) { %w[width*p + l, k] }, over the whole of a matrix and with zeros past it.
bool packs_rows(const Op& op) {
  if (op.code != Opcode::generic || op.rank != 3 || op.body().ops.size() != 1) return false;
  const Op& read = *op.body().ops[0];
  if (read.code != Opcode::read || read.indices.size() != 2) return false;
  const Shape& shape = read.operands[0]->type.shape;
  const Expr& width = op.loops[2]->end;
  return width.as_constant() > 0 && op.loops[0]->end == ceildiv(shape[0], width) &&
         op.loops[1]->end == shape[1] && read.indices[0] == width * op.loops[0] + op.loops[2] &&
         read.indices[1] == Expr(op.loops[1]);
}

// The op that packs each such weight.
std::unordered_map<Val, const Op*> find_tied(const Function& function, const Weights& weights) {
  std::unordered_map<Val, const Op*> packs;
  std::unordered_set<Val> gathered;
  std::unordered_set<Val> needed(function.body.yields.begin(), function.body.yields.end());
  for (const Op* op : function.body.ops) {
    needed.insert(op->operands.begin(), op->operands.end());
    if (packs_rows(*op) && weights.is_prepared(op->result())) {
      packs.emplace(op->body().ops[0]->operands[0], op);
      continue;
    }
    for (const Region& region : op->regions) {
      walk(region, [&](const Op& inner) {
        if (inner.code != Opcode::read || inner.indices.empty()) return;
        const Val row = inner.indices[0].as_value();
        (row && row->role == Role::result ? gathered : needed).insert(inner.operands[0]);
      });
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
    if (op.code != Opcode::read || op.indices.empty() || !op.indices[0].as_value()) return copy(op);
    const auto pack = packs_.find(op.operands[0]);
    if (pack == packs_.end()) return copy(op);
    const Expr row = map(op.indices[0]);
    const Expr& width = pack->second->loops[2]->end;
    return {b.read(map(pack->second->result()),
                   {floordiv(row, width), map(op.indices[1]), mod(row, width)})};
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
    if (!packs_rows(*op)) continue;
    const auto pack = packs.find(op->body().ops[0]->operands[0]);
    if (pack == packs.end() || pack->second != op) continue;
    std::erase(ops, op);
    const Op* const source = pack->first->def;
    ops.insert(source ? std::ranges::find(ops, source) + 1 : ops.begin(), op);
  }
  Builder builder(ordered);
  return PanelGatherer(builder, packs).run(ordered);
}

}  // namespace kiln::passes
