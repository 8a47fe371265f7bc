#include "passes/tile/nesting.h"

#include <algorithm>
#include <ranges>

#include "analysis/body_part.h"
#include "analysis/concatenation.h"
#include "analysis/updates.h"
#include "ir/bounds.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

class Nester {
 public:
  Nester(const Function& function, const Target& target)
      : prover_(function), results_(function.body.yields.begin(), function.body.yields.end()) {
    for (const auto& [result, parameter] : function.aliases)
      pinned_.insert(first_version(function.body.yields[result]));
    for (const Op* op : function.body.ops) {
      pinned_.insert(op->operands.begin(), op->operands.end());
      if (op->code != Opcode::group) continue;
      for (const Op* member : members_of(*op)) {
        pinned_.insert(member->operands.begin(), member->operands.end());
        if (member->code == Opcode::scatter) pinned_.insert(op->result());
        if (as_concatenation(*member)) continue;  // it discards what it reads out of range
        for (const Op* read : reads_of(*member)) reads_[read->operands[0]].push_back(read);
      }
    }
    // A later concatenation may hold all that an earlier one does.
    for (const Op* op : std::views::reverse(function.body.ops)) {
      if (op->code != Opcode::group || op->body().ops.size() != 1 || pinned_.contains(op->result()))
        continue;
      const auto joined = as_concatenation_in_place(*op->body().ops[0], target);
      if (joined && (take_in(op->result(), *joined) || find_again(op->result(), *joined)))
        nesting.idle.insert(op);
    }
  }

  Nesting nesting;

 private:
  // Past its ends in `whole` there will be other elements, and no longer zeros.
  bool may_lie_in(Val whole, Val tensor) {
    if (!tensor->is(Opcode::group) || pinned_.contains(tensor) || results_.contains(tensor) ||
        nesting.places.contains(tensor))
      return false;
    // The results of one op are all stored at the same offset.
    if (yield_behind(tensor)->def->results.size() > 1) return false;
    const Shape& shape = tensor->type.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto stays_inside = [&](const Op* read) {
        return prover_.within(read->indices[axis], shape[axis]);
      };
      if (shape[axis] != whole->type.shape[axis] &&
          !std::ranges::all_of(reads_[tensor], stays_inside))
        return false;
    }
    return true;
  }

  bool take_in(Val tensor, const Concatenation& joined) {
    const auto known = nesting.places.find(tensor);
    const Nesting::Place own = known == nesting.places.end()
                                   ? Nesting::Place{tensor, Shape(tensor->type.rank())}
                                   : known->second;
    std::unordered_map<Val, Nesting::Place> added;
    for (const Concatenation::Part& part : joined.parts) {
      Nesting::Place place = own;
      place.origin[joined.axis] = place.origin[joined.axis] + part.start;
      if (!may_lie_in(own.whole, part.tensor()) || !added.emplace(part.tensor(), place).second)
        return false;
    }
    nesting.places.merge(added);
    return true;
  }

  bool find_again(Val tensor, const Concatenation& joined) {
    const auto first = nesting.places.find(joined.parts[0].tensor());
    if (first == nesting.places.end() || !may_lie_in(first->second.whole, tensor)) return false;
    const Nesting::Place own = first->second;
    for (const Concatenation::Part& part : joined.parts) {
      const auto found = nesting.places.find(part.tensor());
      Shape origin = own.origin;
      origin[joined.axis] = origin[joined.axis] + part.start;
      if (found == nesting.places.end() || found->second.whole != own.whole ||
          found->second.origin != origin)
        return false;
    }
    nesting.places[tensor] = own;
    return true;
  }

  Prover prover_;
  std::unordered_set<Val> results_;
  std::unordered_set<Val> pinned_;  // whose memory is spoken for
  std::unordered_map<Val, std::vector<const Op*>> reads_;
};

}  // namespace

Nesting find_nesting(const Function& function, const Target& target) {
  return Nester(function, target).nesting;
}

}  // namespace kiln::passes
