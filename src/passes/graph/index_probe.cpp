#include "passes/graph/index_probe.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "ir/rewriter.h"
#include "passes/in_order.h"

namespace kiln::passes {
namespace {

using namespace ir;
using ValueSet = std::unordered_set<Val>;
using Conditions = std::unordered_map<Val, Val>;  // a new i1 for each of some original values

// Computes scalars of a nest again, outside it, from whatever its loops are bound to.
class Replay : public Rewriter {
 public:
  using Rewriter::Rewriter;

  Vals replay(const Vals& values) {
    Region slice{.yields = values};
    std::unordered_set<const Op*> seen;
    for (Vals pending = values; !pending.empty();) {
      const Val value = pending.back();
      pending.pop_back();
      if (value->type.is_tensor || !value->def || !seen.insert(value->def).second) continue;
      slice.ops.push_back(value->def);
      std::ranges::copy(captures(*value->def), std::back_inserter(pending));
    }
    std::ranges::sort(slice.ops, {}, [](const Op* op) { return op->result()->id; });
    return inline_region(slice);
  }

  Val replay(Val value) { return replay(Vals{value})[0]; }

  Expr replay(const Expr& expr) {
    expr.for_each_value([&](Val value) { replay(value); });
    return map(expr);
  }

 private:
  // Only an attention may hold `lanes`.
  Vals rewrite(const Op& op) override {
    return op.code == Opcode::lanes ? rewrite_in_order(*this, b, op) : copy(op);
  }
};

class ProbeWriter : Replay {
 public:
  ProbeWriter(Builder& builder, const IndexProbe& probe)
      : Replay(builder), probe_(probe), nest_(probe.nest) {
    for (const Region& region : nest_.regions) find_holders(region);
  }

  Val write() {
    const Region& region =
        holders_.contains(nest_.regions.data()) ? nest_.regions[0] : nest_.body();
    // A scan with no steps has no results, and so needs no initial value.
    const bool is_initial =
        &region != &nest_.body() && nest_.code != Opcode::scatter && nest_.code != Opcode::scan;
    const auto loops = is_initial ? nest_.parallel_loops() : std::span(nest_.loops);
    const auto body = [&] { return in_nest(region); };
    const ValueSet& inputs = inputs_of(loops, region, body);
    const bool carries = uses_any(inputs, region.args);
    const bool is_flat = !carries && has_rectangular_loops(nest_);
    const auto outer = is_flat ? loops : nest_.parallel_loops();
    Shape extents;
    for (const Val loop : outer)
      extents.push_back(!is_flat || inputs.contains(loop) ? loop->end : min(loop->end, 1));
    return b.reduce(
        Opcode::umax, {}, extents, [&](std::span<const Val>) { return b.index(0); },
        [&](std::span<const Val> at) {
          bind(outer, at);
          return across(loops.subspan(outer.size()), 1, region,
                        carries ? replay(nest_.regions[0].yields) : Vals{}, body);
        })[0];
  }

 private:
  using Body = std::function<Val()>;

  // ---- Loops ----

  bool find_holders(const Region& region) {
    for (const Op* op : region.ops) {
      if (op == &probe_.access ||
          std::ranges::any_of(op->regions, [&](const Region& r) { return find_holders(r); }))
        holders_[&region] = op;
    }
    return holders_.contains(&region);
  }

  static bool uses_any(const ValueSet& inputs, std::span<const Val> values) {
    return std::ranges::any_of(values, [&](Val value) { return inputs.contains(value); });
  }

  // Those of `loops` and of the region's arguments that `body` needs, as a draft of it shows.
  const ValueSet& inputs_of(std::span<const Val> loops, const Region& region, const Body& body) {
    if (inputs_.contains(&region)) return inputs_[&region];
    Op draft{.code = Opcode::fold};
    Vals args;
    for (const Val loop : loops)
      bind(loop, draft.loops.emplace_back(b.loop(replay(loop->begin), replay(loop->end))));
    for (const Val arg : region.args) bind(arg, args.emplace_back(b.carried(arg->type)));
    b.add_region(draft, args, [&] { return Vals{body()}; });
    ValueSet used;
    for_each_use({.regions = draft.regions}, [&](Val value) { used.insert(value); });
    ValueSet& inputs = inputs_[&region];
    for (const auto originals : {loops, std::span(region.args)}) {
      for (const Val original : originals) {
        if (used.contains(map(original))) inputs.insert(original);
      }
    }
    return inputs;
  }

  // The largest value of `body` over `loops`. Given a `state`, they carry what `region` does.
  Val across(std::span<const Val> loops, std::int64_t step, const Region& region, Vals state,
             const Body& body) {
    const auto run = [&](const auto& self, std::size_t depth, Vals values) -> Vals {
      if (depth < loops.size()) {
        const Val loop = loops[depth];
        return b.for_loop(replay(loop->begin), replay(loop->end), step, values,
                          [&](Val index, std::span<const Val> carried) {
                            bind(loop, index);
                            return self(self, depth + 1, Vals(carried.begin(), carried.end()));
                          });
      }
      const Val so_far = values.back();
      values.pop_back();
      if (!values.empty()) {
        bind(region.args, values);
        values = replay(region.yields);
      }
      values.push_back(b.scalar(Opcode::umax, {so_far, body()}));
      return values;
    };
    state.push_back(b.index(0));
    return run(run, 0, std::move(state)).back();
  }

  // ---- Where the element is used ----

  Val in_nest(const Region& region) {
    if (&probe_.access == &nest_) return where(b.logical_not(keeps_old()), subscript());
    if (nest_.code != Opcode::attention || &region != &nest_.body()) return in_region(region);
    find_removals();
    Conditions uses{{region.yields[1], b.logical_not(is_removed(region.yields[0]))}};
    uses[region.yields[0]] = truth(true);
    return in_region(region, std::move(uses));
  }

  Val in_region(const Region& region) {
    Conditions uses;
    for (const Val yield : region.yields) uses[yield] = truth(true);
    return in_region(region, std::move(uses));
  }

  // Works back from the yields, which `uses` has, to the access.
  Val in_region(const Region& region, Conditions uses) {
    const Op& holder = *holders_.at(&region);
    const ValueSet affected =
        with_dependents({holder.results.begin(), holder.results.end()}, region);
    for (auto next = region.ops.rbegin();; ++next) {
      const Op& op = **next;
      if (&op != &holder && !uses_any(affected, op.results)) continue;
      Val is_used = truth(false);
      for (const Val result : op.results) {
        if (uses.contains(result)) is_used = either(is_used, uses[result]);
      }
      if (&op == &holder)
        return where(is_used, &op == &probe_.access ? subscript() : in_control_flow(op));
      for_each_use(op, [&](Val value) {
        if (!affected.contains(value)) return;
        const Val here = b.scalar(Opcode::bit_and, {is_used, passes_on(op, value)});
        uses[value] = uses.contains(value) ? either(uses[value], here) : here;
      });
    }
  }

  // Whether `value`, which `op` takes, has a say in its result.
  Val passes_on(const Op& op, Val value) {
    const Vals& in = op.operands;
    if (probe_.indexing.discards(op) && value != in[0]) {
      return b.select(replay(in[0]), truth(value == in[1]), truth(value == in[2]));
    }
    if (!probe_.indexing.may_remove(op) || in[0] == in[1]) return truth(true);
    const Val first_removes = is_removed(in[0]);
    return value == in[1] ? b.logical_not(first_removes)
                          : either(first_removes, b.logical_not(is_removed(in[1])));
  }

  Val in_control_flow(const Op& op) {
    const Region& region = op.body();
    const auto body = [&] { return in_region(region); };
    if (op.code == Opcode::if_else)
      return b.if_else(replay(op.operands[0]), {b.index(0)}, [&] { return Vals{body()}; })[0];
    const ValueSet& inputs = inputs_of(op.loops, region, body);
    if (!inputs.empty()) {
      return across(op.loops, op.step, region,
                    uses_any(inputs, region.args) ? replay(op.operands) : Vals{}, body);
    }
    const Expr begin = replay(op.loops[0]->begin);
    bind_index(op.loops[0], begin);
    const Val runs = b.scalar(Opcode::slt, {b.index(begin), b.index(replay(op.loops[0]->end))});
    return where(runs, body());
  }

  // Whether a scatter's body yields the element that it was given.
  Val keeps_old() {
    const Region& body = nest_.body();
    Conditions is_old{{body.args[0], truth(true)}};
    const auto of = [&](Val value) {
      return is_old.contains(value) ? is_old[value] : truth(false);
    };
    for (const Op* op : body.ops) {
      const Vals& in = op->operands;
      if (probe_.indexing.discards(*op) && probe_.indexing.depends_on_old(op->result()))
        is_old[op->result()] = b.select(replay(in[0]), of(in[1]), of(in[2]));
    }
    return of(body.yields[0]);
  }

  // Works out which parts of a score are -inf, as far as that shows without the dot product.
  void find_removals() {
    const Region& body = nest_.body();
    ValueSet dots;
    for (const Op* op : body.ops) {
      if (op->code == Opcode::lanes) dots.insert(op->results.begin(), op->results.end());
    }
    for (const Val value : with_dependents(std::move(dots), body)) removed_[value] = truth(false);
    for (const Op* op : body.ops) {
      const Vals& in = op->operands;
      if (op->results.size() != 1 || !removed_.contains(op->result()) ||
          !is_float(op->result()->element()))
        continue;
      Val& own = removed_[op->result()];
      if (op->code == Opcode::select)
        own = b.select(replay(in[0]), is_removed(in[1]), is_removed(in[2]));
      if (op->code == Opcode::add) own = either(is_removed(in[0]), is_removed(in[1]));
      if (op->code == Opcode::fcast) own = is_removed(in[0]);
    }
  }

  Val is_removed(Val value) {
    if (const auto found = removed_.find(value); found != removed_.end()) return found->second;
    return b.scalar(Opcode::oeq, {replay(value), b.real(value->element(), -INFINITY)});
  }

  Val subscript() { return probe_.encode(b.index(replay(probe_.subscript))); }
  Val truth(bool value) { return b.integer(i1, value ? 1 : 0); }
  Val either(Val x, Val y) { return b.scalar(Opcode::bit_or, {x, y}); }
  Val where(Val condition, Val value) { return b.select(condition, value, b.index(0)); }

  const IndexProbe& probe_;
  const Op& nest_;
  std::unordered_map<const Region*, const Op*> holders_;  // the access, or the op that it is in
  std::unordered_map<const Region*, ValueSet> inputs_;
  Conditions removed_;
};

}  // namespace

Val largest_index(Builder& builder, const IndexProbe& probe) {
  return ProbeWriter(builder, probe).write();
}

}  // namespace kiln::passes
