#include "ir/indexing.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/fold.h"
#include "ir/rewriter.h"

namespace kiln::ir {
namespace {

class Unchecker : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  Vals rewrite(const Op& op) override {
    if (!op.is_checked) return copy(op);
    Op unchecked = op;
    unchecked.is_checked = false;
    return copy(unchecked);
  }
};

}  // namespace

Indexing::Indexing(const Op& nest) : nest_(nest), loops_(nest.loops) {
  if (nest.code == Opcode::scatter) {
    accesses_.push_back(&nest);
    from_old_.insert(nest.body().args.begin(), nest.body().args.end());
  }
  for (const Region& region : nest.regions) walk(region, [&](const Op& op) { follow(op); });
}

void Indexing::follow(const Op& op) {
  if (op.code == Opcode::read) accesses_.push_back(&op);
  loops_.insert(loops_.end(), op.loops.begin(), op.loops.end());
  const auto is_element = [&](Val value) {
    return value->role == Role::carried || from_elements_.contains(value);
  };
  bool uses_element = op.code == Opcode::read || !op.regions.empty();
  bool uses_old = false;
  for_each_use(op, [&](Val used) {
    uses_element |= is_element(used);
    uses_old |= depends_on_old(used);
  });
  if (uses_element) from_elements_.insert(op.results.begin(), op.results.end());
  if (uses_old) from_old_.insert(op.results.begin(), op.results.end());
  for (const Region& region : op.regions) {
    if (uses_old) from_old_.insert(region.args.begin(), region.args.end());
  }
  for (const Val loop : op.loops) {
    for (const Expr& bound : {loop->begin, loop->end}) {
      bound.for_each_value([&](Val used) {
        if (is_element(used)) from_elements_.insert(loop);
        if (depends_on_old(used)) from_old_.insert(loop);
      });
    }
  }
}

bool Indexing::is_data(Val value, const Op& access) const {
  const auto shapes = [&](Val symbol) {
    const auto uses = [&](const Expr& size) { return size.uses(symbol); };
    return access.code == Opcode::read &&
           (std::ranges::any_of(nest_.loops, uses, &Value::end) ||
            std::ranges::any_of(access.operands[0]->type.shape, uses));
  };
  std::unordered_set<Val> seen{value};
  for (Vals pending{value}; !pending.empty();) {
    const Val next = pending.back();
    pending.pop_back();
    if (next->role == Role::carried || from_elements_.contains(next) ||
        (next->role == Role::element && !shapes(next)))
      return true;
    const auto visit = [&](Val used) {
      if (seen.insert(used).second) pending.push_back(used);
    };
    if (next->def) for_each_use(*next->def, visit);
    next->begin.for_each_value(visit);
  }
  return false;
}

std::vector<int> Indexing::data_axes(const Op& access) const {
  std::vector<int> axes;
  const std::vector<Expr> subscripts = subscripts_of(access);
  for (int axis = 0; axis < std::ssize(subscripts); ++axis) {
    bool found = false;
    subscripts[axis].for_each_value([&](Val value) { found = found || is_data(value, access); });
    if (found) axes.push_back(axis);
  }
  return axes;
}

std::optional<int> Indexing::axis_always_outside(const Op& access, const Prover& prover) const {
  const std::vector<Expr> subscripts = subscripts_of(access);
  const Shape& shape = access.operands[0]->type.shape;
  for (std::size_t axis = 0; axis < std::min(subscripts.size(), shape.size()); ++axis) {
    const Expr subscript = lift_arithmetic(subscripts[axis]);
    if (!range(subscript).is_bounded() ||
        !(prover.non_negative(-subscript - 1) || prover.non_negative(subscript - shape[axis])))
      continue;
    const auto is_empty = [&](Val loop) { return prover.non_negative(loop->begin - loop->end); };
    if (std::ranges::none_of(loops_, is_empty)) return static_cast<int>(axis);
  }
  return std::nullopt;
}

std::vector<Expr> subscripts_of(const Op& access) {
  return access.code == Opcode::read ? access.indices : as_exprs(access.regions[0].yields);
}

bool has_checked_access(const Op& op) {
  return op.is_checked || std::ranges::any_of(op.regions, [](const Region& r) {
           return std::ranges::any_of(r.ops, [](const Op* op) { return has_checked_access(*op); });
         });
}

std::string describe_stray_index(const Op& access, int axis) {
  const std::string& name = access.operands[0]->name;
  return fmt::format("an index is out of range for axis {} of {}", axis,
                     name.empty() ? "its tensor" : "'" + name + "'");
}

std::string with_index_and_size(const std::string& message, std::int64_t index, std::int64_t size) {
  return fmt::format("{}: the index is {}, but the size is {}", message, index, size);
}

Function without_index_checks(const Function& function) {
  if (std::ranges::none_of(function.body.ops, [](const Op* op) { return has_checked_access(*op); }))
    return function;
  Builder builder(function);
  return Unchecker(builder).run(function);
}

}  // namespace kiln::ir
