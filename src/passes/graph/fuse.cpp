// Puts every loop nest into a group, which will be one kernel.
//
//   %max = reduce maximum (i < M; j < N) ... { %x[i, j] }
//   %y   = generic (i < M, j < N) { %x[i, j] - %max[i] }
// become one group that shares the dimension i.
//
// An op joins the group of a producer, or of a sibling that reads the same tensor, along the
// dimensions where it reads only its own position. It stays out if that would make a cycle, or give
// up too much parallelism. A scatter stays alone, and so does a concatenation that `tile` will
// leave to its parts. An op that overwrites a tensor follows the groups that read it so far, as it
// follows its producers.
#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "analysis/body_part.h"
#include "analysis/concatenation.h"
#include "analysis/contraction.h"
#include "analysis/cost.h"
#include "analysis/updates.h"
#include "ir/places.h"
#include "ir/rewriter.h"
#include "passes/graph/elements.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

constexpr double kEnoughTasks = 16;
constexpr double kEnoughWorkgroups = 256;
constexpr double kLongestWorkgroup = 1 << 19;  // instructions; far longer than a launch takes
constexpr double kColumnsOfAStrip = 64;
constexpr double kSmallPoints = 8192;  // less than a launch on several threads costs
constexpr double kTableRatio = 16;
constexpr double kLongTransposedRow = 256;  // the lines under a shorter one stay in the cache
constexpr int kLargestGroup = 1024;         // ops; LLVM's time grows faster than a function's size
constexpr int kSiblingsTried = 4;
constexpr std::size_t kGroupsSearched = 256;

struct Member {
  const Op* op;
  std::vector<int> axes;  // its loop for each shared dimension; -1 while joining, if it has none
};

struct Group {
  std::vector<Member> members;
  std::set<int> producers;  // groups
  std::set<int> consumers;
  double points = 0;  // of the largest member
  int size = 0;
  bool is_alone = false;
  bool has_partial = false;
  bool joins_parts = false;  // of a split reduction
  bool has_contraction = false;
};

Member alone(const Op& op) {
  Member member{&op, {}};
  for (int loop = 0; loop < op.rank; ++loop) {
    if (op.loops[loop]->end != 1) member.axes.push_back(loop);
  }
  return member;
}

// The iterations that the busiest thread runs, if only the dimensions that `joining` has are
// shared.
double serial_points(double points, const Member& joining, const Target& target) {
  double tasks = 1;
  for (const int axis : joining.axes)
    tasks *= axis < 0 ? 1 : estimate(joining.op->loops[axis]->end);
  return points / std::min(tasks, target.chip ? kEnoughWorkgroups : kEnoughTasks);
}

// For each shared dimension, the parallel loop of `op` that subscripts a tensor as `member` does.
std::vector<int> matching_loops(const Member& member, const std::vector<Expr>& member_subscripts,
                                const Op& op, const std::vector<Expr>& subscripts) {
  std::vector<int> axes;
  for (const int axis : member.axes) {
    const Val shared = member.op->loops[axis];
    const auto at = std::ranges::find(member_subscripts, Expr(shared));
    const Val own = at == member_subscripts.end()
                        ? nullptr
                        : subscripts[at - member_subscripts.begin()].as_value();
    const auto loop = static_cast<int>(std::ranges::find(op.loops, own) - op.loops.begin());
    axes.push_back(loop < op.rank && own->end == shared->end && std::ranges::count(axes, loop) == 0
                       ? loop
                       : -1);
  }
  return axes;
}

// Subscripts such as `2 * i + 1` become `i`. Siblings need not read the same elements, just the
// same cache lines.
std::vector<Expr> bare_loops(const std::vector<Expr>& subscripts) {
  std::vector<Expr> loops;
  for (const Expr& subscript : subscripts) {
    const auto& terms = subscript.terms();
    const bool is_stepped = terms.size() == 1 && terms[0].coefficient > 0;
    loops.push_back(is_stepped ? floordiv(Expr(terms[0]), terms[0].coefficient) : subscript);
  }
  return loops;
}

// The subscripts of a split reduction's parts are no bare loops, but its results tell them apart.
bool have_same_parts(const Op& first, const Op& second) {
  return first.is_partial && second.is_partial &&
         first.result()->type.shape == second.result()->type.shape;
}

// If the ops would share only the last axis of a tensor, its strips are all the tasks there are.
std::optional<double> strips_of(const Group& group, const Member& joining) {
  const auto is_kept = [](int axis) { return axis >= 0; };
  if (std::ranges::count_if(joining.axes, is_kept) != 1) return std::nullopt;
  const Member& first = group.members[0];
  const int axis = first.axes[std::ranges::find_if(joining.axes, is_kept) - joining.axes.begin()];
  if (first.axes.size() < 2 || axis + 1 < std::ssize(first.op->loops)) return std::nullopt;
  return std::ceil(estimate(first.op->loops[axis]->end) / kColumnsOfAStrip);
}

// Whether the op would share one of its loops but not an outer one, and so leave its memory order.
bool skips_a_loop(const Member& joining) {
  const std::vector<int> own = alone(*joining.op).axes;
  const auto is_shared = [&](int loop) { return std::ranges::count(joining.axes, loop) > 0; };
  return !std::ranges::is_partitioned(own, is_shared);
}

// Whether `op` takes a member's elements more than once each, as a filter or a stencil does.
bool reads_around(const Op& op, const Group& group) {
  return std::ranges::any_of(group.members, [&](const Member& member) {
    const auto is_of_member = [&](const Op* read) { return read->operands[0]->def == member.op; };
    const auto count = std::ranges::count_if(reads_of(op), is_of_member);
    return count > 2 || (count > 0 && BodyPart(op.body(), op.body().yields[0]).has_window(op));
  });
}

// Whether the op transposes a tensor from outside the group, and would keep only one side of that
// shared: a tile needs both.
bool loses_its_transposed_tile(const Member& joining, const Group& group) {
  const Op& op = *joining.op;
  const std::vector<int> own = alone(op).axes;
  if (op.code != Opcode::generic || own.empty() || std::ranges::count(joining.axes, own.back()) ||
      estimate(op.loops[own.back()]->end) < kLongTransposedRow)
    return false;
  return std::ranges::any_of(reads_of(op), [&](const Op* read) {
    const Val tensor = read->operands[0];
    const auto runs_along = [&](int axis) {
      return axis >= 0 && last_subscript(*read) == op.loops[axis];
    };
    return is_streamed(tensor, op) && std::ranges::any_of(joining.axes, runs_along) &&
           std::ranges::count(group.members, tensor->def, &Member::op) == 0;
  });
}

class Grouper {
 public:
  explicit Grouper(const Options& options) : options_(options) {}

  void add(const Op& op, const Vals& overwritten) {
    const std::vector<const Op*> reads = reads_of(op);
    std::set<int> producers;
    const Vals used = captures(op);
    for (const Val value : used) {
      if (const auto found = group_of_.find(value); found != group_of_.end())
        producers.insert(found->second);
    }
    std::vector<int> candidates(producers.begin(), producers.end());
    for (const Val tensor : overwritten)
      producers.insert(users_[tensor].begin(), users_[tensor].end());
    const bool is_alone =
        op.code == Opcode::scatter || as_concatenation_in_place(op, options_.target);
    const int chosen =
        is_alone ? new_group(op) : choose_group(op, reads, std::move(candidates), producers);
    for (const Val value : used) {
      if (value->type.is_tensor) users_[value].push_back(chosen);
    }
    Group& group = groups_[chosen];
    producers.erase(chosen);
    for (const int producer : producers) groups_[producer].consumers.insert(chosen);
    group.producers.merge(producers);
    group.points = std::max(group.points, points(op));
    group.size += 1 + static_cast<int>(op.body().ops.size());
    group.is_alone = is_alone;
    group.has_partial |= op.is_partial;
    for (const Val value : used) group.joins_parts |= value->def && value->def->is_partial;
    group.has_contraction |= has_register_blocks(op);
    for (const Val result : op.results) group_of_[result] = chosen;
    for (const Op* read : reads) {
      if (is_streamed(read->operands[0], op) && !is_alone)
        readers_[read->operands[0]].push_back({chosen, group.members.size() - 1, read});
    }
  }

  // Producers first, and otherwise in the program's order.
  std::vector<const Group*> in_order() const {
    std::vector<std::size_t> waiting;
    std::set<int> ready;
    for (int group = 0; group < std::ssize(groups_); ++group) {
      if (waiting.emplace_back(groups_[group].producers.size()) == 0) ready.insert(group);
    }
    std::vector<const Group*> order;
    while (!ready.empty()) {
      const int group = ready.extract(ready.begin()).value();
      order.push_back(&groups_[group]);
      for (const int consumer : groups_[group].consumers) {
        if (--waiting[consumer] == 0) ready.insert(consumer);
      }
    }
    return order;
  }

 private:
  struct Reader {
    int group;
    std::size_t member;
    const Op* read;
  };

  int choose_group(const Op& op, const std::vector<const Op*>& reads, std::vector<int> candidates,
                   const std::set<int>& producers) {
    std::ranges::sort(candidates, std::greater(),
                      [&](int group) { return std::pair(groups_[group].points, group); });
    for (const int group : candidates) {
      if (groups_[group].is_alone) continue;
      if (try_join(group, as_consumer(groups_[group], op, reads), producers)) return group;
    }
    for (const Op* read : reads) {
      if (!is_streamed(read->operands[0], op)) continue;
      const std::vector<Reader>& readers = readers_[read->operands[0]];
      for (auto reader = readers.rbegin();
           reader != readers.rend() && reader - readers.rbegin() < kSiblingsTried; ++reader) {
        if (producers.contains(reader->group)) continue;
        const Member& sibling = groups_[reader->group].members[reader->member];
        const Member joining{&op, have_same_parts(*sibling.op, op)
                                      ? sibling.axes
                                      : matching_loops(sibling, bare_loops(reader->read->indices),
                                                       op, bare_loops(read->indices))};
        if (try_join(reader->group, joining, producers)) return reader->group;
      }
    }
    return new_group(op);
  }

  int new_group(const Op& op) {
    groups_.push_back({.members = {alone(op)}});
    return static_cast<int>(groups_.size()) - 1;
  }

  static Member as_consumer(const Group& group, const Op& op, const std::vector<const Op*>& reads) {
    std::optional<std::vector<int>> agreed;
    for (const Op* read : reads) {
      const auto producer = std::ranges::find(group.members, read->operands[0]->def, &Member::op);
      if (producer == group.members.end()) continue;
      const auto axes =
          matching_loops(*producer, written_subscripts(*producer->op), op, read->indices);
      if (!agreed) agreed = axes;
      for (std::size_t dimension = 0; dimension < axes.size(); ++dimension) {
        if ((*agreed)[dimension] != axes[dimension]) (*agreed)[dimension] = -1;
      }
    }
    return {&op, *agreed};
  }

  bool try_join(int index, const Member& joining, const std::set<int>& producers) {
    Group& group = groups_[index];
    const char* reason = objection(group, joining);
    if (!reason && would_make_cycle(index, producers))
      reason = "a kernel that it reads has to run between them";
    if (reason) {
      options_.remark({*joining.op, "is not fused with", reason, group.members.back().op});
      return false;
    }
    group.members.push_back(joining);
    for (auto dimension = std::ssize(joining.axes) - 1; dimension >= 0; --dimension) {
      if (joining.axes[dimension] >= 0) continue;
      for (Member& member : group.members) member.axes.erase(member.axes.begin() + dimension);
    }
    return true;
  }

  // Whether it is a pass over long rows, as in a sort, that would only wait for the one before.
  static bool is_dear_gather(const Group& group, const Member& joining) {
    const Op& op = *joining.op;
    Expr rows = 1;
    for (const int axis : joining.axes) rows = rows * (axis < 0 ? 1 : op.loops[axis]->end);
    const auto is_generic = [](const Member& member) { return member.op->code == Opcode::generic; };
    return !rows.as_constant() && is_generic(joining) &&
           std::ranges::all_of(group.members, is_generic) &&
           std::max(group.points, points(op)) / estimate(rows) * cost(op.body()) >
               kLongestWorkgroup;
  }

  // Null if joining is worthwhile.
  const char* objection(const Group& group, const Member& joining) const {
    const Target& target = options_.target;
    const Op& op = *joining.op;
    const auto kept = std::ranges::count_if(joining.axes, [](int axis) { return axis >= 0; });
    if (group.size + std::ssize(op.body().ops) > kLargestGroup)
      return "the kernel would be too large to compile quickly";
    const bool is_epilogue = op.code == Opcode::generic && kept == std::ssize(joining.axes) &&
                             kept == std::ssize(alone(op).axes);
    if (group.has_contraction ? !is_epilogue : has_register_blocks(op))
      return "a contraction shares its kernel only with elementwise work on its result";
    if ((group.has_partial && kept < std::ssize(joining.axes)) ||
        (op.is_partial && kept < std::ssize(alone(op).axes))) {
      return "the parts of a split reduction must stay parallel";
    }
    if (target.chip && group.joins_parts && points(op) > 2 * group.points)
      return "rows that were worth splitting are too few for a workgroup each";
    if (target.chip && is_dear_gather(group, joining))
      return "its rows may be too few for a workgroup each";
    double together = serial_points(std::max(group.points, points(op)), joining, target);
    if (const auto strips = strips_of(group, joining); strips && !target.chip)
      together = std::max(together, std::max(group.points, points(op)) / *strips);
    const double apart = std::max(serial_points(group.points, group.members[0], target),
                                  serial_points(points(op), alone(op), target));
    const auto is_static = [](const Op& nest) {
      return std::ranges::all_of(nest.loops,
                                 [](Val loop) { return loop->end.as_constant().has_value(); });
    };
    const bool is_small = together <= kSmallPoints && is_static(op) &&
                          std::ranges::all_of(group.members, [&](const Member& member) {
                            return is_static(*member.op);
                          });
    if (!is_small && skips_a_loop(joining) && points(op) > kTableRatio * group.points)
      return "it would run out of order, for the sake of a small table";
    if (!is_small && skips_a_loop(joining) && reads_around(op, group))
      return "it would run out of order, to read the neighbours of each element";
    if (!is_small && loses_its_transposed_tile(joining, group))
      return "it would read across the rows of a tensor that it transposes";
    if (is_small || together <= 2 * apart) return nullptr;
    return "they share too few dimensions to keep the threads busy";
  }

  // Whether one of `producers` waits for `group`. A long search gives up, and says that it may.
  bool would_make_cycle(int group, const std::set<int>& producers) const {
    if (producers.size() == producers.count(group)) return false;
    std::unordered_set<int> seen;
    for (std::vector<int> pending{group}; !pending.empty();) {
      const int next = pending.back();
      pending.pop_back();
      for (const int consumer : groups_[next].consumers) {
        if (producers.contains(consumer) || seen.size() == kGroupsSearched) return true;
        if (seen.insert(consumer).second) pending.push_back(consumer);
      }
    }
    return false;
  }

  const Options& options_;
  std::vector<Group> groups_;
  std::unordered_map<Val, int> group_of_;
  std::unordered_map<Val, std::vector<Reader>> readers_;
  std::unordered_map<Val, std::vector<int>> users_;  // groups
};

class ScatterSorter : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  Vals rewrite(const Op& op) override {
    return op.code == Opcode::scatter ? copy(with_independent_loops_first(op)) : copy(op);
  }
};

// A part that no kernel computes needs one to bring it to its place.
class PartCopier : public Rewriter {
 public:
  PartCopier(Builder& builder, const Target& target) : Rewriter(builder), target_(target) {}

 private:
  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::read && copies_.contains(&op))
      return {b.read(copies_[&op], map(op.indices))};
    const auto joined = as_concatenation_in_place(op, target_);
    for (const Concatenation::Part& part :
         joined ? joined->parts : std::vector<Concatenation::Part>()) {
      const Val tensor = map(part.tensor());
      if (tensor->def && is_loop_nest(*tensor->def)) continue;
      copies_[part.read] = b.generic(tensor->type.shape, [&](std::span<const Val> at) {
        return b.read(tensor, as_exprs(at));
      });
    }
    return copy(op);
  }

  const Target& target_;
  std::unordered_map<const Op*, Val> copies_;
};

Function with_parts_copied(const Function& function, const Target& target) {
  const auto is_joined = [&](const Op* op) {
    return as_concatenation_in_place(*op, target).has_value();
  };
  if (std::ranges::none_of(function.body.ops, is_joined)) return function;
  Builder builder(function);
  return PartCopier(builder, target).run(function);
}

// Each result is the caller's own memory, so an argument, a constant or a repeat must be copied.
Function with_distinct_results(const Function& function) {
  Builder b(function);
  Vals results = ScatterSorter(b).inline_region(function.body);
  std::unordered_set<Val> seen;
  // A scatter is best kept for the alias of the parameter that it starts from.
  std::vector<bool> is_in_place(results.size());
  for (const auto& [result, parameter] : function.aliases) {
    is_in_place[result] = first_version(results[result]) == parameter;
    if (is_in_place[result]) seen.insert(results[result]);
  }
  for (Val& result : results) {
    if (is_in_place[&result - results.data()]) continue;
    if (result->def && is_loop_nest(*result->def) && seen.insert(result).second) continue;
    result = b.generic(result->type.shape,
                       [&](std::span<const Val> at) { return b.read(result, as_exprs(at)); });
  }
  return b.finish(results);
}

class GroupWriter : public Rewriter {
 public:
  using Rewriter::Rewriter;

  Function write(const Function& function, const std::vector<const Group*>& groups) {
    std::unordered_set<Val> escaping(function.body.yields.begin(), function.body.yields.end());
    for (const Op* op : function.body.ops)
      escaping.insert(op->operands.begin(), op->operands.end());
    for (const Group* group : groups) {
      for (const Member& member : group->members) {
        for (const Op* read : reads_of(*member.op)) {
          const Val tensor = read->operands[0];
          if (std::ranges::count(group->members, tensor->def, &Member::op) == 0)
            escaping.insert(tensor);
        }
      }
    }

    const auto copy_all = [&](Opcode code) {
      Region selected;
      std::ranges::copy_if(function.body.ops, std::back_inserter(selected.ops),
                           [&](const Op* op) { return op->code == code; });
      inline_region(selected);
    };
    copy_all(Opcode::dense);
    for (const Group* group : groups) write_group(*group, escaping);
    copy_all(Opcode::assertion);
    return b.finish(map(function.body.yields));
  }

 private:
  void write_group(const Group& group, const std::unordered_set<Val>& escaping) {
    std::vector<Op> members;
    Region body;
    std::vector<Type> types;
    for (const Member& member : group.members) {
      members.emplace_back(*member.op).axes = member.axes;
      for (const Val result : member.op->results) {
        if (escaping.contains(result)) types.push_back(body.yields.emplace_back(result)->type);
      }
    }
    for (const Op& member : members) body.ops.push_back(&member);

    Op op{.code = Opcode::group, .location = members.back().location};
    b.add_region(op, {}, [&] { return inline_region(body); });
    const Vals results = b.append(std::move(op), types);
    bind(body.yields, results);
    for (std::size_t i = 0; i < results.size(); ++i)
      b.suggest_name(results[i], body.yields[i]->name);
  }
};

}  // namespace

Function fuse(const Function& function, const Options& options) {
  const Function prepared = with_readers_first(
      with_distinct_results(with_parts_copied(with_generics(function), options.target)));
  Overwrites overwrites = find_overwrites(prepared);
  Grouper grouper(options);
  for (const Op* op : prepared.body.ops) {
    if (is_loop_nest(*op)) grouper.add(*op, overwrites[op]);
  }
  Builder builder(prepared);
  return GroupWriter(builder).write(prepared, grouper.in_order());
}

}  // namespace kiln::passes
