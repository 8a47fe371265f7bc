#include "analysis/access.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_set>

#include "analysis/cost.h"
#include "analysis/lane_pattern.h"
#include "analysis/records.h"
#include "ir/fold.h"
#include "ir/places.h"

namespace kiln::analysis {

using namespace ir;

namespace {

// In instructions.
constexpr double kLoopCost = 4;
constexpr double kEdgeCost = 6;
constexpr double kHorizontalCost = 16;
constexpr double kTransposeCost = 5;

constexpr int kLightLookupBody = 12;

constexpr std::int64_t kShortRow = 64;

// `subscript` where no minimum or maximum cuts `index` short. `keep` gets by how much each is
// clear.
Expr without_clamps(const Expr& subscript, Val index, const std::function<void(Expr)>& keep) {
  Expr sum = subscript.constant_term();
  for (const Term& term : subscript.terms()) {
    const Atom& atom = term.factors[0];
    const bool is_min = atom.kind == Atom::Kind::min;
    if (term.factors.size() > 1 || (!is_min && atom.kind != Atom::Kind::max) ||
        atom.lhs().uses(index) == atom.rhs().uses(index)) {
      sum = sum + Expr(term);
      continue;
    }
    const bool moves_left = atom.lhs().uses(index);
    const Expr moving = without_clamps(moves_left ? atom.lhs() : atom.rhs(), index, keep);
    const Expr& bound = moves_left ? atom.rhs() : atom.lhs();
    keep(is_min ? bound - moving : moving - bound);
    sum = sum + moving * term.coefficient;
  }
  return sum;
}

}  // namespace

bool Access::is_gather() const {
  bool is_computed = false;
  offset.for_each_value([&](Val value) {
    is_computed |= value->role == Role::result || value->role == Role::carried;
  });
  return is_computed;
}

AccessPattern::AccessPattern(const Op& nest, const Prover& prover, const Home* home)
    : nest_(&nest), dependence_(nest), extents_(ir::extents(nest.loops)) {
  const auto unproven = [&](const std::vector<Expr>& subscripts, const Shape& shape) {
    std::vector<int> axes;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (!prover.within(subscripts[axis], shape[axis])) axes.push_back(axis);
    }
    return axes;
  };
  const bool scatters = nest.code == Opcode::scatter;
  std::vector<Expr> place = written_subscripts(nest);
  for (std::size_t axis = 0; home && axis < place.size(); ++axis)
    place[axis] = place[axis] + home->origin[axis];
  store_.offset = linearize(place, home ? home->shape : nest.result()->type.shape);
  store_.in_body = nest.code == Opcode::generic || nest.code == Opcode::scan || scatters;
  if (scatters) store_.unproven = unproven(place, nest.result()->type.shape);
  for (const Region& region : nest.regions) {
    const std::unordered_set<const Op*> outermost(region.ops.begin(), region.ops.end());
    walk(region, [&](const Op& op) {
      if (op.code != Opcode::read) return;
      const Shape& shape = op.operands[0]->type.shape;
      reads_.push_back({&op, linearize(op.indices, shape), unproven(op.indices, shape),
                        scatters || &region == &nest.body(), !outermost.contains(&op)});
    });
  }
}

Expr AccessPattern::own_offset() const {
  return linearize(written_subscripts(*nest_), nest_->result()->type.shape);
}

bool AccessPattern::looks_up_along(const Access& access, int loop) const {
  bool is_computed = false;
  access.offset.for_each_value([&](Val value) {
    is_computed |= value != nest_->loops[loop] && dependence_.depends(value, loop);
  });
  return is_computed;
}

std::optional<Expr> AccessPattern::stride(const Access& access, int loop) const {
  if (is_flattened(loop) || looks_up_along(access, loop)) return std::nullopt;
  return access.offset.stride(nest_->loops[loop]);
}

bool AccessPattern::sets_an_extent(int loop) const {
  return std::ranges::any_of(extents_,
                             [&](const Expr& extent) { return extent.uses(nest_->loops[loop]); });
}

bool AccessPattern::can_merge(int outer, int inner) const {
  if ((outer < nest_->rank) != (inner < nest_->rank) || sets_an_extent(outer) ||
      sets_an_extent(inner))
    return false;
  for (const int loop : {outer, inner}) {
    if (!Prover().non_negative(extents_[loop]) && loop >= nest_->rank) return false;  // -1 * -1
  }

  // The indices may only appear in subscripts that need no check.
  bool is_observed = false;
  const auto observe = [&](Val value) {
    is_observed |= value == nest_->loops[outer] || value == nest_->loops[inner];
  };
  for (const Region& region : nest_->regions) {
    std::ranges::for_each(region.yields, observe);
    for (const Op* op : region.ops) {
      if (op->code != Opcode::read) for_each_use(*op, observe);
    }
  }
  for (const Access& access : reads_) {
    for (const int axis : access.unproven) access.read->indices[axis].for_each_value(observe);
  }

  const auto continues = [&](const Access& access) {
    const auto far = stride(access, outer);
    const auto near = stride(access, inner);
    if (far && near) return *far == *near * extents_[inner];
    // In panels, the steps of a sum may lie in words.
    const Val fast = nest_->loops[inner];
    const Val slow = nest_->loops[outer];
    return far && outer >= nest_->rank && access.read && access.read->panel_width > 0 &&
           !access.is_gather() &&
           access.offset.substitute(fast, extents_[inner] + fast) ==
               access.offset.substitute(slow, Expr(slow) + 1);
  };
  return !is_observed && continues(store_) && std::ranges::all_of(reads_, continues);
}

void AccessPattern::merge(int outer, int inner) {
  extents_[inner] = extents_[outer] * extents_[inner];
  extents_[outer] = 1;
}

void AccessPattern::flatten(int outer, int inner) {
  if (flattened_.empty()) flattened_.emplace_back(flat_loop_ = inner, extents_[inner]);
  flattened_.emplace_back(outer, extents_[outer]);
  merge(outer, inner);
}

int AccessPattern::transposed_along(const Access& access, int lane) const {
  constexpr double kShortest = 8;
  const auto step = stride(access, lane);
  if (nest_->code != Opcode::generic || !access.read || !access.unproven.empty() || !step ||
      *step == 0 || *step == 1 || estimate(extents_[lane]) < kShortest) {
    return -1;
  }
  // The block is copied before the body runs, so its address cannot come from the body.
  if (access.is_gather() || access.in_inner_loop) return -1;
  for (int loop = 0; loop < nest_->rank; ++loop) {
    if (stride(access, loop) == Expr(1) && estimate(extents_[loop]) >= kShortest &&
        !step->uses(nest_->loops[loop]))
      return loop;
  }
  return -1;
}

std::set<std::int64_t> AccessPattern::turning_points(int loop) const {
  std::set<std::int64_t> points;
  const auto add_crossing = [&](const Expr& moving, const Expr& bound) {
    const auto point = (Expr(nest_->loops[loop]) - moving + bound).as_constant();
    if (point && *point > 0 && *point < range(extents_[loop]).low) points.insert(*point);
  };
  for (const Access& access : reads_) {
    for (const int axis : access.unproven) {
      for (const Expr& edge : {Expr(0), access.tensor()->type.shape[axis]})
        add_crossing(access.read->indices[axis], edge);
    }
  }
  for (const Op* op : nest_->body().ops) {
    using enum Opcode;
    if ((op->code != slt && op->code != sge && op->code != ult) ||
        op->operands[0]->element() != i64)
      continue;
    const Expr moving = lift_arithmetic(op->operands[0]);
    const Expr bound = lift_arithmetic(op->operands[1]);
    if (!range(moving).is_bounded() || !range(bound).is_bounded()) continue;
    add_crossing(moving, bound);
    if (op->code == ult) add_crossing(moving, 0);
  }
  return points;
}

std::optional<Span> AccessPattern::interior(int loop) const {
  const Val index = nest_->loops[loop];
  Vals own_loops = nest_->loops;
  for (const Region& region : nest_->regions)
    walk(region, [&](const Op& op) { std::ranges::copy(op.loops, std::back_inserter(own_loops)); });
  std::optional<Span> span;
  // Keeps to where `slack` is not negative, if it moves in step with the loop.
  const auto keep = [&](Expr slack) {
    const std::int64_t step = slack.stride(index).value_or(0).as_constant().value_or(0);
    if (std::abs(step) != 1) return;
    slack = slack.substitute(index, 0);
    for (const Val other : nest_->loops) {
      const auto stride = slack.stride(other).value_or(Expr(other)).as_constant();
      if (!stride || (*stride != 0 && range(other->end).high > kMostUnrolled)) return;
      slack = slack.substitute(other, *stride < 0 ? other->end - 1 : 0);
    }
    if (std::ranges::any_of(own_loops, [&](Val own) { return slack.uses(own); })) return;
    if (!span) span = Span{0, index->end};
    step > 0 ? span->begin = max(span->begin, -slack) : span->end = min(span->end, slack + 1);
  };
  for (const Access& access : reads_) {
    for (int axis = 0; !access.is_gather() && axis < std::ssize(access.read->indices); ++axis) {
      const Expr inner = without_clamps(access.read->indices[axis], index, keep);
      if (std::ranges::count(access.unproven, axis) == 0) continue;
      keep(inner);
      keep(access.tensor()->type.shape[axis] - 1 - inner);
    }
  }
  if (!span) return std::nullopt;
  // Far from either end it is no border, as in a concatenation. A tile of a chain cannot tell.
  const bool is_tile =
      without_loops(span->end) != span->end || without_loops(span->begin) != span->begin;
  const bool is_near = range(span->begin).high <= kShortRow &&
                       Prover().non_negative(span->end + kShortRow - index->end);
  return is_tile || is_near ? span : std::nullopt;
}

bool AccessPattern::can_interleave(const Access& access) const {
  // Beside a long reduction, what it starts from and stores is not worth the copies.
  const bool is_frequent =
      access.in_body || estimate(std::span(extents_).subspan(nest_->rank)) <= kMostUnrolled;
  return is_frequent && (access.read ? access.tensor() : nest_->result())->element() != i1;
}

int AccessPattern::period(int loop) const {
  std::int64_t found = 1;
  if (loop >= nest_->rank || is_flattened(loop)) return 1;
  walk(nest_->body(), [&](const Op& op) {
    for (const Expr& index : op.indices) {
      for (const Term& term : index.terms()) {
        const Atom& atom = term.factors[0];
        if (atom.kind != Atom::Kind::mod || !(atom.lhs() - nest_->loops[loop]).as_constant())
          continue;
        const std::int64_t n = atom.rhs().as_constant().value_or(1);
        if (n > found && n <= kLongestPeriod && mod(extents_[loop], n) == 0) found = n;
      }
    }
  });
  return static_cast<int>(found);
}

bool AccessPattern::can_be_lanes(int loop) const {
  if (extents_[loop] == 1 || sets_an_extent(loop) ||
      (!nest_->body().args.empty() && loop >= nest_->rank) ||
      (nest_->code == Opcode::scatter && !stride(store_, loop)))
    return false;
  // Lanes run in step, so all must agree on the trip count of a loop in the body.
  bool diverges = false;
  for (const Region& region : nest_->regions) {
    walk(region, [&](const Op& op) {
      for (const Val inner : op.loops) {
        for (const Expr& bound : {inner->begin, inner->end}) {
          bound.for_each_value([&](Val value) { diverges |= dependence_.depends(value, loop); });
        }
      }
    });
  }
  return !diverges;
}

bool AccessPattern::sums_columns_first(int lane) const {
  return lane >= nest_->rank && range(extents_[lane]).high <= kShortRow &&
         std::ranges::none_of(nest_->reduced_loops(),
                              [&](Val loop) { return extents_[lane].uses(loop); });
}

// For each vector, beyond what a contiguous access costs.
double AccessPattern::access_cost(const Access& access, int lane, int lanes) const {
  const auto step = stride(access, lane);
  if (step == Expr(0) || step == Expr(1)) return 0;
  const Val index = nest_->loops[lane];
  if (!step && !access.is_gather() &&
      without_clamps(access.offset, index, [](const Expr&) {}).stride(index) == Expr(1))
    return kCompactCost;  // at its borders
  const int repeat = period(lane);
  const bool is_plain_read = access.read && !access.is_gather() &&
                             (repeat > 1 || std::ranges::none_of(access.unproven, [&](int axis) {
                                return access.read->indices[axis].uses(index);
                              }));
  if (is_plain_read && estimate(extents_[lane]) >= lanes &&
      has_compact_lanes(access.offset.substitute(index, Expr(index) * repeat), index, lanes))
    return kCompactCost;
  if (!step) return kGatherLaneCost * lanes;
  if (transposed_along(access, lane) >= 0) return kTransposeCost;

  for (int loop = 0; loop < std::ssize(extents_); ++loop) {
    // A short loop that has no stride permutes the elements of a record.
    const bool is_record = !access.is_gather() && range(*step).high <= kMostUnrolled;
    // Unrolling a parallel loop settles the guards that depend on it alone.
    const auto stays_guarded = [&](int axis) {
      return !access.read || loop >= nest_->rank ||
             !access.read->indices[axis].substitute(nest_->loops[loop], 0).as_constant();
    };
    if (!can_interleave(access) || std::ranges::any_of(access.unproven, stays_guarded) ||
        stride(access, loop).value_or(is_record ? 1 : 0) != 1)
      continue;
    const std::int64_t run = extents_[loop].as_constant().value_or(kMaxDimension);
    if (run > 1 && run <= kMostUnrolled) {
      // Runs with gaps between them are loaded one by one.
      const double pieces = range(*step).high > run ? lanes / static_cast<double>(run) : 0;
      return shuffles_to_interleave(static_cast<int>(run)) + pieces;
    }
    if (run > 1 && lane < nest_->rank && loop >= nest_->rank && !can_be_lanes(loop))
      return kTransposeCost;
  }
  // Rows that lie far apart tend to share a cache set, and stores suffer most from that. So does
  // a read whose place is looked up, as no run of later reads is sure to use the rest of its lines.
  const bool is_scattered = (!access.read || access.is_gather()) && estimate(*step) >= kFarStride;
  return (is_scattered ? kGatherLaneCost : kStridedLaneCost) * lanes;
}

double AccessPattern::cost_per_point(
    int lane, int lanes, const std::function<bool(const Access&)>& is_contiguous) const {
  const double work = cost(nest_->body()) + 1;
  if (lane < 0) return work;
  if (nest_->result()->element() == f64) lanes = std::max(lanes / 2, 1);

  const double reduced_points = estimate(std::span(extents_).subspan(nest_->rank));
  // Results that need no shuffles leave registers for more.
  const std::int64_t most_copies = is_contiguous ? 2 * kLongestPeriod : kLongestPeriod;
  const auto extra_cost = [&](const Access& access) {
    if (is_contiguous && is_contiguous(access)) return 0.0;
    // A very short loop that fills no whole part of a register will be unrolled instead, and its
    // copies share what does not depend on it.
    double sharers = access.in_body ? 1 : reduced_points;
    for (int loop = lane + 1; loop < nest_->rank; ++loop) {
      const std::int64_t copies = extents_[loop].as_constant().value_or(1);
      if (copies > 1 && copies <= most_copies && !std::has_single_bit<std::uint64_t>(copies) &&
          stride(access, loop) == Expr(0))
        sharers *= static_cast<double>(copies);
    }
    return access_cost(access, lane, lanes) /
           std::max(sharers, record_sharers(*this, access, lane, lanes));
  };
  double per_vector = work + 2 * extra_cost(store_);
  for (const Access& access : reads_) per_vector += extra_cost(access);

  const double extent = estimate(extents_[lane]);
  // The mask of a single trip is a constant.
  const bool has_edge = std::fmod(extent, lanes) != 0 && range(extents_[lane]).high > lanes;
  const double overhead =
      kLoopCost + (has_edge ? kEdgeCost : 0) + (lane >= nest_->rank ? kHorizontalCost : 0);
  // The loops inside share that. A long sum in one vector would wait on itself instead.
  const bool has_short_sum = lane < nest_->rank && reduced_points <= kMostUnrolled;
  const double rows = has_short_sum              ? reduced_points
                      : sums_columns_first(lane) ? reduced_points / extent
                                                 : 1;
  return (per_vector * std::ceil(extent / lanes) + overhead / rows) / extent;
}

bool AccessPattern::gathers_along(int lane) const {
  return std::ranges::any_of(
      reads_, [&](const Access& access) { return access.is_gather() && !stride(access, lane); });
}

// Vectors that are all filled a lane at a time do not repay a little arithmetic.
bool AccessPattern::is_all_lookups(int lane) const {
  const auto is_whole = [&](const Access& access) { return stride(access, lane) == Expr(1); };
  return gathers_along(lane) && nest_->code == Opcode::reduce &&
         cost(nest_->body()) <= kLightLookupBody &&
         (std::ranges::none_of(reads_, is_whole) || range(extents_[lane]).high < kMostUnrolled);
}

int AccessPattern::lane_loop(int lanes) const {
  int best = -1;
  double best_cost = 2 * cost_per_point(-1, lanes);  // scalar loops pay for counting, too
  for (int loop = 0; loop < std::ssize(extents_); ++loop) {
    if (!can_be_lanes(loop) || is_all_lookups(loop)) continue;
    if (const double loop_cost = cost_per_point(loop, lanes); loop_cost <= best_cost) {
      best = loop;
      best_cost = loop_cost;
    }
  }
  return best;
}

}  // namespace kiln::analysis
