// Within a group, computes an expensive value once and keeps the row, instead of once per member.
//
//   %sum = reduce add (i < M; j < N) ... { exp(%x[i, j] - %max[i]) }
//   %y   = generic (i < M, j < N) { exp(%x[i, j] - %max[i]) / %sum[i] }
// become
//   %e   = generic (i < M, j < N) { exp(%x[i, j] - %max[i]) }
//   %sum = reduce add (i < M; j < N) ... { %e[i, j] }
//   %y   = generic (i < M, j < N) { %e[i, j] / %sum[i] }
//
// %e does not leave the group, so only the rows of the current tile are ever stored.
#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "analysis/access.h"
#include "analysis/cost.h"
#include "passes/graph/numbering.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

constexpr int kWorthKeeping = 10;  // instructions, against a store and a load

// Visits `value` and what it is computed from, stopping wherever `enter` returns false.
void visit_operands(Val value, const std::function<bool(Val)>& enter) {
  std::unordered_set<Val> seen;
  for (Vals pending{value}; !pending.empty();) {
    const Val next = pending.back();
    pending.pop_back();
    if (!next->def || next->type.is_tensor || !seen.insert(next).second || !enter(next)) continue;
    for (const Val used : captures(*next->def)) pending.push_back(used);
  }
}

class RowKeeper : public Rewriter {
 public:
  RowKeeper(Builder& builder, const Function& function, const Target& target)
      : Rewriter(builder), numbering_(function), prover_(function), target_(target) {}

 private:
  // A member's loops by number: two members that have the same set run over the same points.
  using Space = std::map<Val, Val>;
  using Key = std::pair<Val, std::set<Val>>;  // a value's number, and the numbers of its space

  struct Row {
    Val tensor = nullptr;
    Vals axes;  // loop numbers
  };

  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::group) choose_rows(op.body());
    if (spaces_.contains(&op)) {
      member_ = &op;
      for (const Op* inner : op.body().ops) {
        Row* row = row_for(*inner);
        if (row && !row->tensor) *row = outline(op, inner->result());
      }
    } else if (const Row* row = row_for(op); row && row->tensor) {
      std::vector<Expr> subscripts;
      for (const Val number : row->axes) subscripts.push_back(map(Expr(spaces_[member_][number])));
      return {b.read(row->tensor, subscripts)};
    }
    return copy(op);
  }

  Row* row_for(const Op& op) {
    const auto key = op.results.size() == 1 ? keys_.find(op.result()) : keys_.end();
    const auto row = key == keys_.end() ? rows_.end() : rows_.find(key->second);
    return row == rows_.end() ? nullptr : &row->second;
  }

  void choose_rows(const Region& group) {
    keys_.clear();
    rows_.clear();
    std::set<Key> computed;
    for (const Op* member : group.ops) {
      const std::vector<int> inner = number_member(*member);
      if (inner.empty()) continue;
      const Dependence dependence(*member);
      const auto fills_row = [&](Val value) {
        return keys_.contains(value) && std::ranges::all_of(inner, [&](int loop) {
                 return dependence.depends(value, loop);
               });
      };
      for (const Val yield : member->body().yields) {
        visit_operands(yield, [&](Val value) {
          if (!fills_row(value)) return false;
          if (!computed.contains(keys_[value]) || value->element() == i1) return true;
          int saved = 0;
          visit_operands(value, [&](Val part) {
            saved += fills_row(part) ? cost(*part->def) : 0;
            return fills_row(part) && saved < kWorthKeeping;
          });
          if (saved >= kWorthKeeping) rows_[keys_[value]];
          return false;
        });
      }
      for (const Op* op : member->body().ops) {
        if (keys_.contains(op->result())) computed.insert(keys_[op->result()]);
      }
    }
  }

  // Returns the loops that are the member's own, or none if it cannot take part.
  std::vector<int> number_member(const Op& member) {
    std::vector<int> inner;
    if ((member.code != Opcode::generic && member.code != Opcode::reduce) ||
        !has_rectangular_loops(member) || std::ssize(member.loops) > kMaxRank)
      return inner;

    Space& space = spaces_[&member];
    std::set<Val> numbers;
    for (int loop = 0; loop < std::ssize(member.loops); ++loop) {
      const auto shared = std::ranges::find(member.axes, loop);
      if (shared == member.axes.end() && member.loops[loop]->end == 1) {
        numbering_.bind_index(member.loops[loop], 0);
        continue;
      }
      if (shared == member.axes.end()) inner.push_back(loop);
      const auto role =
          shared == member.axes.end() ? -std::ssize(inner) : shared - member.axes.begin();
      const Val number = numbering_.number_loop(member.loops[loop], static_cast<int>(role));
      space[number] = member.loops[loop];
      numbers.insert(number);
    }
    numbering_.number_region(member.body());
    for (const Op* op : member.body().ops) {
      if (op->results.size() == 1) keys_[op->result()] = {numbering_.map(op->result()), numbers};
    }
    return inner;
  }

  Row outline(const Op& member, Val value) {
    // The row is laid out along the loop that will be vectorized.
    Vals order = member.loops;
    const int lane = AccessPattern(member, prover_).lane_loop(target_.lanes());
    if (lane >= 0) std::rotate(order.begin() + lane, order.begin() + lane + 1, order.end());

    Row row;
    Op generic{.code = Opcode::generic, .location = value->def->location};
    generic.axes.resize(member.axes.size());
    for (const Val loop : order) {
      bind_index(loop, 0);
      const auto entry = std::ranges::find(spaces_[&member], loop, &Space::value_type::second);
      if (entry == spaces_[&member].end()) continue;
      for (std::size_t dimension = 0; dimension < member.axes.size(); ++dimension) {
        if (member.loops[member.axes[dimension]] == loop) generic.axes[dimension] = generic.rank;
      }
      row.axes.push_back(entry->first);
      bind(loop, generic.loops.emplace_back(b.loop(0, loop->end, loop->name)));
      ++generic.rank;
    }
    b.add_region(generic, {},
                 [&] { return inline_region({.ops = member.body().ops, .yields = {value}}); });
    row.tensor = b.append_nest(std::move(generic))[0];
    b.suggest_name(row.tensor, "row");
    return row;
  }

  Numbering numbering_;
  Prover prover_;
  Target target_;
  std::unordered_map<const Op*, Space> spaces_;
  std::unordered_map<Val, Key> keys_;
  std::map<Key, Row> rows_;
  const Op* member_ = nullptr;  // the one being rewritten
};

}  // namespace

Function keep_rows(const Function& function, const Options& options) {
  Builder builder(function);
  return RowKeeper(builder, function, options.target).run(function);
}

}  // namespace kiln::passes
