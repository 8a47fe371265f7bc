#include "analysis/updates.h"

#include <algorithm>
#include <set>

#include "analysis/dependence.h"
#include "ir/bounds.h"
#include "ir/fold.h"
#include "ir/places.h"

namespace kiln::analysis {

using namespace ir;

const Op* scatter_behind(Val tensor) {
  const Op* op = tensor->is(Opcode::group) ? tensor->def->body().ops[0] : tensor->def;
  return op && op->code == Opcode::scatter ? op : nullptr;
}

Val first_version(Val tensor) {
  while (const Op* scatter = scatter_behind(tensor)) tensor = scatter->operands[0];
  return tensor;
}

Overwrites find_overwrites(const Function& function) {
  Overwrites overwrites;
  for (const Op* op : function.body.ops) {
    if (op->code != Opcode::scatter) continue;
    const Val tensor = op->operands[0];
    if (tensor->def ? !tensor->is(Opcode::dense) : is_aliased(function, tensor))
      overwrites[op].push_back(tensor);
  }
  for (const auto& [result, parameter] : function.aliases) {
    if (const Op* first = first_version(function.body.yields[result])->def)
      overwrites[first].push_back(parameter);
  }
  return overwrites;
}

Function with_readers_first(const Function& function) {
  Overwrites overwrites = find_overwrites(function);
  if (overwrites.empty()) return function;

  const std::vector<const Op*>& ops = function.body.ops;
  std::unordered_map<Val, std::set<int>> users;  // that have yet to run
  std::vector<Vals> uses;
  std::vector<int> waiting;
  std::set<int> ready;
  for (int op = 0; op < std::ssize(ops); ++op) {
    for (const Val used : uses.emplace_back(captures(*ops[op]))) users[used].insert(op);
    waiting.push_back(static_cast<int>(std::ranges::count_if(uses[op], &Value::def)));
    if (waiting[op] == 0) ready.insert(op);
  }
  const auto spares_readers = [&](int op) {
    return std::ranges::all_of(overwrites[ops[op]], [&](Val tensor) {
      return users[tensor].size() == users[tensor].count(op);
    });
  };

  Function ordered = function;
  for (const Op*& slot : ordered.body.ops) {
    const auto best = std::ranges::find_if(ready, spares_readers);
    const int op = ready.extract(best == ready.end() ? ready.begin() : best).value();
    slot = ops[op];
    for (const Val used : uses[op]) users[used].erase(op);
    for (const Val result : slot->results) {
      for (const int user : users[result]) {
        if (--waiting[user] == 0) ready.insert(user);
      }
    }
  }
  return ordered;
}

Op with_independent_loops_first(const Op& scatter) {
  const Dependence dependence(scatter);
  const std::vector<Expr> subscripts = written_subscripts(scatter);
  const int count = static_cast<int>(scatter.loops.size());
  std::set<Val> known;  // the loops whose indices follow from a point's place

  // Whether the index of `loop` follows from `subscript` and the known ones.
  const auto reveals = [&](const Expr& subscript, Val loop) {
    const std::optional<Expr> stride = subscript.stride(loop);
    if (!stride || !stride->as_constant() || *stride == 0 || !range(*stride * loop).is_bounded())
      return false;
    const Expr rest = subscript - *stride * loop;
    bool is_known = true;
    rest.for_each_value([&](Val value) {
      for (int other = 0; other < count; ++other)
        is_known &= known.contains(scatter.loops[other]) || !dependence.depends(value, other);
    });
    // In `N*i + j` with `j < N`, it is the remainder.
    return is_known ||
           (*stride == 1 && !rest.uses(loop) && !may_wrap(rest) && mod(rest, loop->end) == 0);
  };
  for (std::size_t before = -1; before != known.size();) {
    before = known.size();
    for (const Val loop : scatter.loops) {
      if (loop->end == 1 || scatter.is_unique ||
          std::ranges::any_of(subscripts, [&](const Expr& at) { return reveals(at, loop); }))
        known.insert(loop);
    }
  }
  Op sorted = scatter;
  sorted.rank = static_cast<int>(known.size());
  std::ranges::partition_copy(scatter.loops, sorted.loops.begin(),
                              sorted.loops.begin() + sorted.rank,
                              [&](Val loop) { return known.contains(loop); });
  return sorted;
}

}  // namespace kiln::analysis
