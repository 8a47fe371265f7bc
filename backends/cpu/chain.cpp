// Joins groups into chains, where the cost model says that their results should stay in the cache.
//
//   %a = group { generic (i < M, j < N) { %x[i, j] + %x[i, j + 1] } }
//   %b = group { generic (i < M - 1, j < N) { %a[i, j] + %a[i + 1, j] } }
// become
//   %b = group { %a = group { ... }  %b = group { ... } }
//
// A chain grows from its last group, by producers that nothing outside it reads. It runs where that
// last group did, so no group moves past one that overwrites a tensor. Dynamic programming finds
// the cuts between chains that save the most in all.
#include <algorithm>
#include <set>
#include <unordered_map>

#include "analysis/contraction.h"
#include "analysis/cost.h"
#include "analysis/updates.h"
#include "cpu/choose/chain_cost.h"
#include "cpu/choose/constants.h"
#include "ir/rewriter.h"
#include "passes/passes.h"
#include "passes/tile/nesting.h"

namespace kiln::cpu {
namespace {

using namespace ir;
using namespace passes;

using Groups = std::vector<const Op*>;

class Planner {
 public:
  Planner(const Function& function, const Target& target)
      : target_(target), idle_(find_nesting(function, target).idle) {
    for (const auto& [result, parameter] : function.aliases)
      overwriting_.insert(analysis::first_version(function.body.yields[result])->def);
    for (const Val result : function.body.yields) readers_[result->def].insert(nullptr);
    for (const Op* op : function.body.ops) {
      for (const Val used : captures(*op)) readers_[used->def].insert(op);
      if (op->code != Opcode::group) continue;
      groups_.push_back(op);
      if (op->body().ops[0]->code == Opcode::scatter) overwriting_.insert(op);
    }
  }

  std::vector<Groups> plan() {
    struct Step {
      double saving = 0;  // of all the chains up to here
      Groups chain = {};  // that ends here
      std::size_t before = 0;
    };
    std::vector<Step> best(1);
    for (std::size_t last = 0; last < groups_.size(); ++last) {
      Step step{best.back().saving, {}, last};
      const auto [longest, reaches] = grow(last);
      for (std::size_t count = 2; count <= longest.size(); ++count) {
        const auto chain = std::span(longest).last(count);
        const auto first =
            static_cast<std::size_t>(std::ranges::find(groups_, chain[0]) - groups_.begin());
        const double saving = best[first].saving + cheapest_tile(chain, reaches, target_).saving;
        if (saving > step.saving) step = {saving, {chain.begin(), chain.end()}, first};
      }
      best.push_back(std::move(step));
    }
    std::vector<Groups> chains;
    for (std::size_t end = groups_.size(); end > 0; end = best[end].before) {
      if (!best[end].chain.empty()) chains.push_back(best[end].chain);
    }
    return chains;
  }

 private:
  bool may_be_link(const Op* group) const {
    return !overwriting_.contains(group) && !idle_.contains(group) &&
           !analysis::has_dot_products(*group->body().ops[0]) &&
           group->body().ops[0]->code != Opcode::attention;
  }

  bool is_near(const Op& group) const {
    return analysis::estimate_bytes(group.results) <
               static_cast<double>(target_.core_cache_bytes) / 2 &&
           !target_.takes_every_rewrite;
  }

  // Passes over what is in the cache anyway, and what is the same all along the first dimension.
  std::pair<Groups, Reaches> grow(std::size_t last) {
    Groups chain{groups_[last]};
    Reaches reaches;
    const auto is_inside = [&](const Op* op) { return std::ranges::count(chain, op) > 0; };
    const std::size_t first = last - std::min(last, 2 * kLongestChain);
    for (std::size_t k = last; may_be_link(groups_[last]) && k-- > first;) {
      const Op* producer = groups_[k];
      if (overwriting_.contains(producer) || chain.size() == kLongestChain) break;
      if (!may_be_link(producer) || !std::ranges::all_of(readers_[producer], is_inside) ||
          is_near(*producer))
        continue;
      chain.insert(chain.begin(), producer);
      Reaches longer = infer_reaches(chain);
      const auto is_cut = [&](Val loop) {
        return longer.contains(loop) && longer[loop].source == 0;
      };
      if (std::ranges::any_of(producer->body().yields[0]->def->loops, is_cut)) {
        reaches = std::move(longer);
      } else {
        chain.erase(chain.begin());
      }
    }
    return {chain, reaches};
  }

  const Target& target_;
  std::unordered_set<const Op*> idle_;
  Groups groups_;
  std::set<const Op*> overwriting_;
  std::unordered_map<const Op*, std::set<const Op*>> readers_;  // null stands for the caller
};

class Chainer : public Rewriter {
 public:
  Chainer(Builder& builder, const std::vector<Groups>& chains) : Rewriter(builder) {
    for (const Groups& chain : chains) {
      for (const Op* group : chain) chains_[group] = &chain;
    }
  }

 private:
  Vals rewrite(const Op& op) override {
    if (is_in_chain_ || !chains_.contains(&op)) return copy(op);
    const Groups& links = *chains_[&op];
    if (&op != links.back()) return op.results;
    Op chain{.code = Opcode::group, .location = op.location};
    is_in_chain_ = true;
    b.add_region(chain, {}, [&] { return inline_region({.ops = links, .yields = op.results}); });
    is_in_chain_ = false;
    return b.append(std::move(chain), types_of(op.results));
  }

  std::unordered_map<const Op*, const Groups*> chains_;  // by each of their groups
  bool is_in_chain_ = false;
};

}  // namespace

Function chain(const Function& function, const Options& options) {
  const std::vector<Groups> chains = Planner(function, options.target).plan();
  if (chains.empty()) return function;
  Builder builder(function);
  return Chainer(builder, chains).run(function);
}

}  // namespace kiln::cpu
