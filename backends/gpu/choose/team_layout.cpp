#include "gpu/choose/team_layout.h"

#include <algorithm>

#include "analysis/contraction.h"
#include "analysis/cost.h"
#include "gpu/alignment.h"
#include "ir/bounds.h"
#include "ir/running_total.h"

namespace kiln::gpu {

using namespace ir;
using passes::Nest;
using passes::Stage;

namespace {

int own_loops(const Nest& nest, int shared) {
  return static_cast<int>(nest.stages[0]->loops.size()) - shared;
}

bool can_share_reduction(const Nest& nest) {
  return nest.parallel_count < std::ssize(nest.stages[0]->loops) &&
         std::ranges::all_of(
             nest.stages,
             [](const Stage* stage) {
               return stage->is_elementwise() || stage->op().code == Opcode::reduce;
             });
}

// The running total that is all that `nest` carries, if threads may share it; or null.
const Stage* shareable_scan(const Job& job, const Nest& nest) {
  const auto is_elementwise = [](const Stage* stage) { return stage->is_elementwise(); };
  const auto scan = std::ranges::find_if_not(nest.stages, is_elementwise);
  const int shared = job.schedule.shared_count();
  if (scan == nest.stages.end() || !std::all_of(scan + 1, nest.stages.end(), is_elementwise) ||
      nest.parallel_count != shared || own_loops(nest, shared) != 1)
    return nullptr;
  const std::optional<RunningTotal> running = as_running_total((*scan)->op());
  if (!running) return nullptr;
  const bool rounds = is_float(running->term->element()) &&
                      (running->combiner == Opcode::add || running->combiner == Opcode::mul);
  return rounds && job.options.strict_fp ? nullptr : *scan;
}

// An extent that depends on other loops counts as its largest value, or else as its first.
Expr points_from(const Nest& nest, int first, int end) {
  Expr count = 1;
  for (int p = first; p < end; ++p) {
    const Expr& extent = nest.stages[0]->extent(p);
    const Expr start = extent.substitute(
        [](Val value) { return value->role == Role::loop ? Expr(0) : Expr(value); });
    count =
        count * (start.as_constant() ? Expr(std::min(range(extent).high, kShortRow << 10)) : start);
  }
  return count;
}

// Of the positions [first, end), the one whose accesses are the most contiguous; the last of
// equals.
int best_position(const Job& job, const Nest& nest, int first, int end) {
  int best = -1;
  double most = 0;
  for (int p = first; p < end; ++p) {
    // Ordered loops keep their order.
    if (p >= nest.parallel_count && p + 1 < end && !can_share_reduction(nest)) continue;
    const double bytes = contiguous_bytes(touches_along(job, nest.stages, p));
    if (bytes >= most) {
      best = p;
      most = bytes;
    }
  }
  return best;
}

std::vector<int> positions_ending_in(int first, int end, int fastest) {
  std::vector<int> positions;
  for (int p = first; p < end; ++p) {
    if (p != fastest) positions.push_back(p);
  }
  if (first <= fastest && fastest < end) positions.push_back(fastest);
  return positions;
}

// Whether it needs nothing that a body computes.
bool is_over_loops(const Expr& offset) {
  bool is_plain = true;
  offset.for_each_value(
      [&](Val value) { is_plain &= value->role == Role::loop || value->is_symbol(); });
  return is_plain;
}

class LayoutChooser {
 public:
  explicit LayoutChooser(const Job& job)
      : schedule_(job.schedule),
        shared_(schedule_.shared_count()),
        leader_(*std::ranges::max_element(schedule_.nests, {}, [&](const Nest& nest) {
          return std::pair(analysis::points(nest.stages[0]->op()), own_loops(nest, shared_));
        })) {
    const int fastest = best_position(job, leader_, 0, end_of(leader_));
    is_by_columns_ = fastest >= 0 && fastest < shared_;
    for (const Nest& nest : schedule_.nests) {
      const int p = is_by_columns_ ? fastest : best_position(job, nest, shared_, end_of(nest));
      fastest_.push_back(p);
      if (p >= 0 && 4 * analysis::points(nest.stages[0]->op()) >= leader_points()) {
        const Touches own = touches_along(job, nest.stages, p);
        touches_.insert(touches_.end(), own.begin(), own.end());
      }
    }
    const bool is_shared =
        can_share_reduction(leader_) || (!is_by_columns_ && shareable_scan(job, leader_));
    const int end = is_shared ? end_of(leader_) : leader_.parallel_count;
    row_ = points_from(leader_, shared_, end);
  }

  std::vector<std::pair<Job, TeamLayout>> choose(const Job& job) const {
    const Interval length = range(row_);
    const bool may_be_either = !is_by_columns_ && shared_ > 0 && length.low <= kShortRow &&
                               length.high > kShortRow && !leader_.stages[0]->op().is_partial;
    std::vector<std::pair<Job, TeamLayout>> layouts;
    for (const Job& variant : split_by_alignment(job, {touches_})) {
      // A quantized product has no parts, so while it decodes only large teams fill the cores.
      const Expr results = product(schedule_.shape);
      if (is_by_columns_ && analysis::has_dot_products(leader_.stages[0]->op()) &&
          range(results).low <= kFewResults && range(results).high > kFewResults) {
        const auto [few, many] = variant.split_at(results, kFewResults);
        layouts.emplace_back(few, lay_out(few, kWorkgroup / kFewestTeamsAcross));
        layouts.emplace_back(many, lay_out(many, 0));
        continue;
      }
      if (!may_be_either) {
        layouts.emplace_back(variant, lay_out(variant, 0));
        continue;
      }
      const auto [short_rows, long_rows] = variant.split_at(row_, kShortRow);
      layouts.emplace_back(short_rows, lay_out(short_rows, job.chip().subgroup));
      layouts.emplace_back(long_rows, lay_out(long_rows, kWorkgroup));
    }
    return layouts;
  }

 private:
  static int end_of(const Nest& nest) { return static_cast<int>(nest.stages[0]->loops.size()); }
  double leader_points() const { return analysis::points(leader_.stages[0]->op()); }

  bool allows_runs(const Job& job, const Nest& nest, int position, int width) const {
    return position >= 0 && std::ranges::all_of(nest.stages, [&](const Stage* stage) {
             return alignment_of(job.sized(stage->extent(position))) >= width &&
                    !stage->pattern.sets_an_extent(stage->loops[position]);
           });
  }

  int width_for(const Job& job) const {
    const int width = run_width(job, touches_);
    const auto allows = [&](const Nest& nest) {
      return allows_runs(job, nest, fastest_[0], width);
    };
    return !is_by_columns_ || std::ranges::all_of(schedule_.nests, allows) ? width : 1;
  }

  int team_for(const Job& job, int width) const {
    const double row = likely_size(row_);
    const double rows = analysis::estimate(schedule_.shape);
    const double busy = static_cast<double>(job.chip().cores) * kBusyThreads;
    if (is_by_columns_) {
      return power_of_two_for(std::min(busy * width / rows, row / 4), 1,
                              kWorkgroup / kFewestTeamsAcross);
    }
    const bool revisits = std::ranges::count_if(schedule_.nests, [&](const Nest& nest) {
                            return own_loops(nest, shared_) > 0;
                          }) > 1;
    const bool fits_registers = revisits && row <= kLargestWorkgroup * kPointsInRegisters;
    // A team reads whole cache lines, and is larger where rows are too few to fill the cores.
    const double least = std::max(32.0 / std::min(width, 4), busy / rows);
    return std::max(power_of_two_for(std::min(least, row / width), 1, kWorkgroup),
                    power_of_two_for(row / (revisits ? kRevisitedPoints : kStreamedPoints), 1,
                                     fits_registers ? kLargestWorkgroup : kWorkgroup));
  }

  // `usual_team` is 0 unless the variant is for one length of row.
  TeamLayout lay_out(const Job& job, int usual_team) const {
    using passes::Range;
    TeamLayout layout{is_by_columns_, positions_ending_in(0, shared_, fastest_[0])};
    const int widest = width_for(job);
    layout.width =
        job.choices().number("width", Range::powers_of_two(1, widest), [&] { return widest; });
    const auto misaligned = is_by_columns_ ? std::nullopt : misaligned_stream(job, touches_);
    const bool is_long = usual_team != job.chip().subgroup && likely_size(row_) >= kShortRow;
    if (job.choices().flag("align_rows", misaligned.has_value(), [&] { return is_long; }))
      layout.peeled_width = misaligned->second;
    const int teams_across = is_by_columns_ ? kFewestTeamsAcross : 1;
    layout.team = job.choices().number(
        "team", Range::powers_of_two(1, kLargestWorkgroup / teams_across), [&] {
          return usual_team > 0 ? usual_team
                                : team_for(job, std::max(layout.width, layout.peeled_width));
        });
    std::optional<double> threads;
    if (const auto positions = product(schedule_.shape).as_constant())
      threads = static_cast<double>(*positions) / (is_by_columns_ ? layout.width : 1) * layout.team;
    layout.threads = choose_workgroup(job, threads, layout.team * teams_across);
    for (const Nest& nest : schedule_.nests) layout.nests.push_back(lay_out(job, layout, nest));
    return layout;
  }

  NestLayout lay_out(const Job& job, const TeamLayout& all, const Nest& nest) const {
    const int fastest = fastest_[all.nests.size()];
    NestLayout layout{&nest, positions_ending_in(shared_, nest.parallel_count, fastest),
                      positions_ending_in(nest.parallel_count, end_of(nest), fastest)};
    layout.width = allows_runs(job, nest, fastest, all.width) ? all.width : 1;
    layout.runs_along_reduction = fastest >= nest.parallel_count;
    if (!is_by_columns_ && all.team > 1) layout.shared_scan = shareable_scan(job, nest);
    if (layout.shared_scan) layout.sharers = all.team;
    layout.is_serial = !layout.reduced.empty() && !can_share_reduction(nest) && !layout.shared_scan;
    const bool has_one_loop =
        own_loops(nest, shared_) == 1 && (can_share_reduction(nest) || layout.reduced.empty());
    const bool is_plain = std::ranges::all_of(nest.stages, [](const Stage* stage) {
      return stage->is_elementwise() || stage->op().code == Opcode::reduce;
    });
    if (all.peeled_width > 1 && has_one_loop && is_plain) {
      const auto misaligned = misaligned_stream(job, touches_along(job, nest.stages, fastest));
      if (misaligned && is_over_loops(misaligned->first.offset)) {
        layout.aligned = misaligned->first;
        layout.width = all.peeled_width;
      }
    }
    if (!can_share_reduction(nest)) return layout;
    if (layout.parallel.empty()) {
      layout.sharers = all.team;
    } else if (layout.runs_along_reduction) {
      const double points = likely_size(points_from(nest, nest.parallel_count, end_of(nest)));
      layout.sharers =
          power_of_two_for(points / layout.width, 1, std::min(all.team, job.chip().subgroup));
    }
    return layout;
  }

  const passes::ScheduledGroup& schedule_;
  int shared_;
  const Nest& leader_;
  bool is_by_columns_ = false;
  std::vector<int> fastest_;  // for each nest, the position of its runs, or -1
  Touches touches_;           // of the large nests, along their runs
  Expr row_;                  // the points that a team can share
};

}  // namespace

std::vector<std::pair<Job, TeamLayout>> choose_team_layouts(const Job& job) {
  return LayoutChooser(job).choose(job);
}

}  // namespace kiln::gpu
