#include "passes/tile/chain.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <ranges>
#include <set>

#include "analysis/access.h"
#include "analysis/body_part.h"
#include "ir/bounds.h"
#include "ir/places.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

constexpr std::int64_t kFarthest = 1 << 12;  // keeps the arithmetic on reaches from overflowing

Val shared_loop(const Op& group, std::size_t dimension) {
  const Op& first = *group.body().ops[0];
  return first.loops[first.axes[dimension]];
}

// What `subscript` covers, while `loop` covers `own`.
std::optional<Reach> compose(const Expr& subscript, Val loop, const Reach& own) {
  for (std::int64_t period = 1; period <= kLongestPeriod; ++period) {
    const std::int64_t step =
        (subscript.substitute(loop, Expr(loop) + period) - subscript).as_constant().value_or(0);
    if (step <= 0 || step > kFarthest) continue;
    Interval covered{kMaxDimension, -kMaxDimension};
    for (std::int64_t k = 0; k < period; ++k) {
      covered.low = std::min(covered.low, range(subscript.substitute(loop, own.before + k)).low);
      covered.high =
          std::max(covered.high, range(subscript.substitute(loop, own.after - 1 - k)).high);
    }
    // The reach of `loop` must start at a whole period, so `step` does not reduce `over`.
    const std::int64_t common = std::gcd(own.times, period);
    const Reach reach{own.source, own.times / common * step, own.over * (period / common),
                      covered.low, std::min(covered.high, kFarthest) + 1};
    const bool is_near = covered.low > -kFarthest && covered.high < kFarthest &&
                         std::max(reach.times, reach.over) <= kFarthest;
    return is_near ? std::optional(reach) : std::nullopt;
  }
  return std::nullopt;
}

class Inference {
 public:
  explicit Inference(std::span<const Op* const> groups) : groups_(groups) {
    for (const Op* group : groups) {
      for (const Op* member : group->body().ops) {
        for (const Val result : member->results) producers_[result] = member;
        for (std::size_t d = 0; d < member->axes.size(); ++d)
          leaders_[member->loops[member->axes[d]]] = shared_loop(*group, d);
        for (const Val loop : member->loops)
          loop->end.for_each_value([&](Val used) { needed_[leader_of(used)].reset(); });
      }
      for (std::size_t k = 0; k < group->results.size(); ++k)
        producers_[group->results[k]] = group->body().yields[k]->def;
    }
  }

  Reaches run() {
    const Op& last = *groups_.back();
    for (int d = 0; d < std::ssize(shared_shape(last)); ++d) need(shared_loop(last, d), Reach{d});
    for (const Val result : last.body().yields) {
      for (const Val loop : result->def->parallel_loops()) {
        if (!leaders_.contains(loop)) need(loop, std::nullopt);
      }
    }
    for (const Op* group : std::views::reverse(groups_)) {
      for (const Op* member : std::views::reverse(group->body().ops)) visit(*member);
    }
    return std::move(reaches_);
  }

 private:
  // The members of a group are cut alike along what they share.
  Val leader_of(Val loop) const { return leaders_.contains(loop) ? leaders_.at(loop) : loop; }

  void need(Val loop, const std::optional<Reach>& more) {
    const auto [entry, is_first] = needed_.try_emplace(leader_of(loop), more);
    std::optional<Reach>& all = entry->second;
    if (is_first || !all) return;
    if (!more || all->source != more->source || all->times != more->times ||
        all->over != more->over)
      return all.reset();
    all->before = std::min(all->before, more->before);
    all->after = std::max(all->after, more->after);
  }

  void visit(const Op& member) {
    for (const Val loop : member.parallel_loops()) {
      if (const std::optional<Reach>& reach = needed_[leader_of(loop)]) reaches_[loop] = *reach;
    }
    std::set<std::pair<Val, Expr>> seen;
    for (const Op* read : reads_of(member)) {
      if (!producers_.contains(read->operands[0])) continue;
      const Vals spanning = result_loops(*producers_[read->operands[0]]);
      for (std::size_t axis = 0; axis < spanning.size(); ++axis) {
        if (seen.emplace(spanning[axis], read->indices[axis]).second)
          need(spanning[axis], reach_of(read->indices[axis], member));
      }
    }
  }

  std::optional<Reach> reach_of(const Expr& subscript, const Op& member) const {
    bool uses_data = false;
    subscript.for_each_value([&](Val value) { uses_data |= value->role != Role::loop; });
    for (const Val loop : member.parallel_loops()) {
      if (uses_data || !reaches_.contains(loop) || !subscript.uses(loop)) continue;
      if (const auto reach = compose(subscript, loop, reaches_.at(loop))) return reach;
    }
    return std::nullopt;
  }

  std::span<const Op* const> groups_;
  std::unordered_map<Val, const Op*> producers_;
  std::unordered_map<Val, Val> leaders_;
  std::unordered_map<Val, std::optional<Reach>> needed_;  // nothing if it is all of the loop
  Reaches reaches_;
};

}  // namespace

Shape shared_shape(const Op& group) {
  const Op& first = *group.body().ops[0];
  Shape shape;
  for (const int loop : first.axes) shape.push_back(first.loops[loop]->end);
  return shape;
}

Reaches infer_reaches(std::span<const Op* const> groups) { return Inference(groups).run(); }

std::vector<std::int64_t> tile_units(std::span<const Op* const> groups, const Reaches& reaches) {
  std::vector<std::int64_t> units;
  for (std::size_t d = 0; d < shared_shape(*groups.back()).size(); ++d)
    units.push_back(reaches.contains(shared_loop(*groups.back(), d)) ? 1 : 0);
  for (const Op* group : groups) {
    for (const Op* member : group->body().ops) {
      for (const Val loop : member->parallel_loops()) {
        if (!reaches.contains(loop)) continue;
        std::int64_t& unit = units[reaches.at(loop).source];
        unit = std::lcm(unit, reaches.at(loop).over);
      }
    }
  }
  return units;
}

}  // namespace kiln::passes
