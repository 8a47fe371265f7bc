#include "driver/part.h"

#include <algorithm>

#include "analysis/updates.h"
#include "ir/indexing.h"
#include "ir/places.h"
#include "ir/rewriter.h"
#include "ir/verify.h"
#include "passes/passes.h"

namespace kiln::driver {
namespace {

using namespace ir;

Vals captures_of(const PartMaker::Ops& ops) { return captures({.regions = {{.ops = ops}}}); }

bool is_sort(const PartMaker::Ops& ops) { return ops.back()->code == Opcode::sort; }

// In order of first use.
class SymbolSet {
 public:
  void add(const Expr& size) {
    size.for_each_value([&](Val symbol) {
      if (std::ranges::count(list, symbol) == 0) list.push_back(symbol);
    });
  }

  bool covers(const Expr& size) const {
    bool covered = true;
    size.for_each_value([&](Val symbol) { covered &= std::ranges::count(list, symbol) > 0; });
    return covered;
  }

  Vals list;
};

}  // namespace

bool may_fail(const Op& op) {
  if (op.code == Opcode::assertion || op.code == Opcode::group) return true;
  if (!is_loop_nest(op) || !has_checked_access(op)) return false;
  const Indexing indexing(op);
  return std::ranges::any_of(indexing.accesses(), [&](const Op* access) {
    return access->is_checked && !indexing.data_axes(*access).empty();
  });
}

PartMaker::PartMaker(const Function& whole, std::span<const std::string> weights)
    : whole_(whole), weights_(weights) {
  for (const Val parameter : whole.parameters) {
    if (std::ranges::count(weights, parameter->name) == 0) continue;
    at_hand_.insert(parameter);
    for (const Expr& size : parameter->type.shape) {
      if (size.as_value()) at_hand_.insert(size.as_value());
    }
  }
  const std::function<void(const Region&)> visit = [&](const Region& region) {
    for (const Op* op : region.ops) {
      if (is_control(*op)) std::ranges::for_each(op->regions, visit);
      const auto is_fixed = [&] {
        return std::ranges::all_of(captures(*op), [&](Val used) { return is_at_hand(used); });
      };
      if (op->code == Opcode::dense || op->code == Opcode::fill ||
          (is_loop_nest(*op) && is_fixed() && !may_fail(*op)))
        at_hand_.insert(op->results.begin(), op->results.end());
    }
  };
  visit(whole.body);
}

PartMaker::Ops PartMaker::with_remade(const Ops& ops) const {
  if (is_sort(ops)) return ops;
  Ops remade;
  std::unordered_set<const Op*> seen(ops.begin(), ops.end());
  for (Vals pending = captures_of(ops); !pending.empty();) {
    const Val used = pending.back();
    pending.pop_back();
    if (!used->def || !is_at_hand(used) || !seen.insert(used->def).second) continue;
    std::ranges::copy(captures(*remade.emplace_back(used->def)), std::back_inserter(pending));
  }
  std::ranges::sort(remade, {}, [](const Op* op) { return op->result()->id; });
  remade.insert(remade.end(), ops.begin(), ops.end());
  return remade;
}

Vals PartMaker::inputs_of(const Ops& ops) const {
  Vals inputs = captures_of(ops);
  std::erase_if(inputs, [&](Val used) {
    return !used->type.is_tensor || (is_at_hand(used) && !is_sort(ops));
  });
  return inputs;
}

std::string PartMaker::other_than_a_weight(std::string name) const {
  while (std::ranges::count(weights_, name) > 0) name += '_';
  return name;
}

Part PartMaker::write(const std::string& name, const Ops& ops, const Vals& results,
                      std::span<const Requirement> facts) const {
  Part part{.inputs = inputs_of(ops)};
  const Ops all = with_remade(ops);
  Vals tensors = part.inputs;
  SymbolSet symbols;
  for (const Val used : captures_of(all)) {
    if (!used->type.is_tensor) symbols.add(used);
    for (const Expr& size : used->type.shape) symbols.add(size);
    if (used->type.is_tensor && is_at_hand(used) && !is_sort(ops)) tensors.push_back(used);
  }
  std::vector<Requirement> stated;
  const bool has_open_weight =
      std::ranges::any_of(symbols.list, [&](Val symbol) { return is_at_hand(symbol); });
  for (const Requirement& fact : facts) {
    // `bind` checks what a part requires of its weights, which may hold only where the part runs.
    const bool holds_everywhere = &fact - facts.data() < std::ssize(whole_.requirements);
    const bool bounds_a_step = fact.relation == Relation::at_most && is_computed(fact.lhs);
    if (has_open_weight && !holds_everywhere && !bounds_a_step) continue;
    if (!symbols.covers(fact.lhs) || (!symbols.covers(fact.rhs) && !is_computed(fact.lhs)))
      continue;
    symbols.add(stated.emplace_back(fact).rhs);
  }

  Builder b(name);
  b.location = b.function().location = whole_.location;
  Rewriter rewriter(b);
  for (const Val symbol : symbols.list) {
    const std::string label = other_than_a_weight(symbol->name + ".size");
    if (symbol->role == Role::element) {
      rewriter.bind(symbol, b.element_symbol(b.parameter(label, i64, {}), 0, symbol->name));
    } else {
      rewriter.bind(symbol, b.dimension(symbol->name));
      const auto sets = [&](Val tensor) {
        return std::ranges::count(tensor->type.shape, symbol) > 0;
      };
      if (std::ranges::any_of(tensors, sets)) continue;
      b.parameter(label, i8, {rewriter.map(symbol), 0});
    }
    part.sizes.push_back(symbol);
  }
  for (std::size_t k = 0; k < tensors.size(); ++k) {
    const Val tensor = tensors[k];
    rewriter.bind(tensor, b.parameter(k < part.inputs.size() ? other_than_a_weight(tensor->name)
                                                             : tensor->name,
                                      tensor->element(), rewriter.map(tensor->type.shape)));
  }
  Vals& parameters = b.function().parameters;
  std::ranges::rotate(parameters, parameters.begin() + std::ssize(part.sizes));

  Region body{.yields = results};
  for (const Op* op : all) {
    if (op->code == Opcode::requirement) continue;  // the flow checks it
    body.ops.push_back(op);
    if (!op->results.empty() && may_fail(*op)) body.yields.push_back(op->result());
  }
  for (const auto& [relation, lhs, rhs, reason, location] : stated) {
    b.location = location;
    b.require(relation, rewriter.map(lhs), rewriter.map(rhs), reason);
  }
  part.function = b.finish(rewriter.inline_region(body));
  part.function.body.yields.resize(results.size());  // the others were there to be kept
  return part;
}

Part PartMaker::make(const std::string& name, const Ops& ops, const Vals& results,
                     std::span<const Requirement> facts,
                     const std::function<bool(Val)>& is_spent) const {
  Part part;
  try {
    part = write(name, ops, results, facts);
    verify(passes::unify_sizes(part.function, {}), Level::graph);
  } catch (const Error&) {
    part = write(name, ops, results, {});  // the facts of a branch that never runs may contradict
  }
  Function& function = part.function;
  for (int result = 0; result < std::ssize(results); ++result) {
    const Val first = analysis::first_version(function.body.yields[result]);
    const int input = function.position_of(first);
    if (input < std::ssize(part.inputs) && is_spent(part.inputs[input]) &&
        !is_aliased(function, first))
      function.aliases.push_back({result, first});
  }
  return part;
}

}  // namespace kiln::driver
