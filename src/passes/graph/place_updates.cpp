// Adds the copies that let `tile` run every scatter in the memory of its operand, and compute every
// aliased result in the memory of its parameter.
//
//   %y = group { scatter %x ... }
// becomes, if %x is read-only or is still needed afterwards,
//   %copy = group { generic (i < N) { %x[i] } }
//   %y    = group { scatter %copy ... }
//
// On the way from a parameter to its alias, the scatter keeps the original and the later readers
// get the copy. Any other aliased result is computed aside, and copied in at the end, unless the
// parameter is dead by then or each element is read only on the way to its own replacement.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "analysis/updates.h"
#include "ir/places.h"
#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

Val copy_in_group(Builder& b, Val tensor) {
  Op copy{
      .code = Opcode::generic, .loops = b.loops(tensor->type.shape), .rank = tensor->type.rank()};
  for (int axis = 0; axis < copy.rank; ++axis) {
    if (copy.loops[axis]->end != 1) copy.axes.push_back(axis);
  }
  Op group{.code = Opcode::group};
  b.add_region(group, {}, [&] {
    b.add_region(copy, {}, [&] { return Vals{b.read(tensor, as_exprs(copy.loops))}; });
    return b.append_nest(copy);
  });
  b.suggest_name(group.body().yields[0], "copy");
  return b.append(std::move(group), {tensor->type})[0];
}

// Null for a tensor that the function returns.
std::unordered_map<Val, const Op*> last_users(const Function& function) {
  std::unordered_map<Val, const Op*> users;
  for (const Op* op : function.body.ops) for_each_use(*op, [&](Val value) { users[value] = op; });
  for (const Val result : function.body.yields) users[result] = nullptr;
  return users;
}

// Whether `test` holds for the subscripts of every read of `tensor` in `nest`.
bool all_reads(const Op& nest, Val tensor,
               const std::function<bool(const std::vector<Expr>&)>& test) {
  bool holds = true;
  for (const Region& region : nest.regions) {
    walk(region, [&](const Op& op) {
      if (op.code == Opcode::read && op.operands[0] == tensor) holds &= test(op.indices);
    });
  }
  return holds;
}

class OperandCopier : public Rewriter {
 public:
  OperandCopier(Builder& builder, const Function& function, const Options& options)
      : Rewriter(builder), options_(options), last_users_(last_users(function)) {
    for (const auto& [result, parameter] : function.aliases) {
      Val tensor = function.body.yields[result];
      if (first_version(tensor) != parameter) continue;
      for (; tensor != parameter; tensor = scatter_behind(tensor)->operands[0])
        in_parameter_.insert(tensor);
    }
  }

 private:
  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::scatter) {
      Op scatter = copy_header(op);
      scatter.operands = {destination_};
      copy_regions(op, scatter);
      return b.append_nest(std::move(scatter));
    }
    const Op* scatter = op.code == Opcode::group ? scatter_behind(op.result()) : nullptr;
    if (scatter) choose_destination(op, *scatter);
    return copy(op);
  }

  void choose_destination(const Op& group, const Op& scatter) {
    const Val operand = scatter.operands[0];
    destination_ = map(operand);
    const bool stays = in_parameter_.contains(group.result());
    const bool is_writable = stays || destination_->is(Opcode::group);
    if (is_writable && last_users_[operand] == &group &&
        all_reads(scatter, operand, [](const std::vector<Expr>&) { return false; }))
      return;
    options_.remark({scatter, "needs a copy of its operand",
                     is_writable ? "the old elements are still needed"
                                 : "that is a constant, or an input of which it gives no alias"});
    const Val copy = copy_in_group(b, destination_);
    stays ? bind(operand, copy) : void(destination_ = copy);
  }

  const Options& options_;
  std::unordered_map<Val, const Op*> last_users_;
  std::unordered_set<Val> in_parameter_;  // the scatters' results between a parameter and its alias
  Val destination_ = nullptr;
};

// Whether `writer` can store over `parameter` while its group reads that. It may read the element
// that it replaces. Others may read their own tile, if a reduction puts that before all its stores.
bool may_overwrite(const Op& group, const Op& writer, Val parameter) {
  std::unordered_set<const Op*> needed{&writer};
  std::unordered_set<const Op*> finished;  // before `writer` starts
  const Vals loops = result_loops(writer);
  for (auto next = group.body().ops.rbegin(); next != group.body().ops.rend(); ++next) {
    const Op& member = **next;
    if (&member != &writer && needed.contains(&member) && member.code != Opcode::generic)
      finished.insert(&member);
    for (const Val used : captures(member)) {
      if (needed.contains(&member)) needed.insert(used->def);
      if (finished.contains(&member)) finished.insert(used->def);
    }
    const auto is_safe = [&](const std::vector<Expr>& subscripts) {
      if (&member == &writer) {
        return std::ranges::equal(subscripts, loops, [](const Expr& at, Val loop) {
          return at == Expr(loop) || loop->end == 1;
        });
      }
      for (std::size_t d = 0; d < member.axes.size(); ++d) {
        const auto axis = std::ranges::find(loops, writer.loops[writer.axes[d]]) - loops.begin();
        if (subscripts[axis] != Expr(member.loops[member.axes[d]])) return false;
      }
      return finished.contains(&member);
    };
    if (!all_reads(member, parameter, is_safe)) return false;
  }
  return true;
}

Function with_late_results_copied(const Function& function, const Options& options) {
  const std::vector<const Op*>& ops = function.body.ops;
  std::unordered_map<Val, const Op*> users = last_users(function);
  Builder b(function);
  Vals results = Rewriter(b).inline_region(function.body);
  for (const auto& [result, parameter] : function.aliases) {
    const Val first = first_version(function.body.yields[result]);
    if (first == parameter) continue;
    const Op& group = *first->def;
    const Op& writer = *yield_behind(first)->def;
    const bool is_read_later =
        users.contains(parameter) &&
        std::ranges::find(ops, users[parameter]) > std::ranges::find(ops, &group);
    if (!is_read_later && may_overwrite(group, writer, parameter)) continue;
    options.remark({writer, "is not computed in place", "its input is still needed"});
    b.location = writer.location;
    results[result] = copy_in_group(b, results[result]);
  }
  return b.finish(std::move(results));
}

}  // namespace

Function place_updates(const Function& function, const Options& options) {
  const bool has_scatter = std::ranges::any_of(function.body.ops, [](const Op* op) {
    return op->code == Opcode::group && scatter_behind(op->result());
  });
  Function placed = function;
  if (has_scatter) {
    Builder builder(function);
    placed = OperandCopier(builder, function, options).run(function);
  }
  return function.aliases.empty() ? placed : with_late_results_copied(placed, options);
}

}  // namespace kiln::passes
