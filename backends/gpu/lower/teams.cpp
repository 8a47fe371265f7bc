// Kernels whose stages have loops of their own: reductions, and work on whole rows.
//
// A team of threads takes each position along the shared dimensions, and its members take turns at
// the stages' own loops. Where those are contiguous in memory, a team is adjacent threads. Where a
// shared dimension is, as in a sum down columns, adjacent threads are in different teams, and each
// team takes a run of columns.
//
// The turns over a short row are unrolled, so the builder merges the loads and the arithmetic
// that several stages repeat: the row stays in registers.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/cost.h"
#include "gpu/choose/team_layout.h"
#include "gpu/compiler.h"
#include "gpu/lower/nest_writer.h"
#include "gpu/lower/team.h"
#include "gpu/lower/writers.h"
#include "ir/bounds.h"
#include "ir/places.h"
#include "ir/running_total.h"
#include "passes/combine.h"

namespace kiln::gpu {

using namespace ir;
using analysis::Access;
using passes::Nest;
using passes::Stage;

namespace {

constexpr int kUnrolledCost = 2048;  // instructions
constexpr int kBatchCost = 256;
constexpr int kLargestBatch = 4;

// How a stage gets at the result of another.
enum class Route : std::uint8_t {
  point,   // it is computed at the same point, if need be again
  kept,    // every member of the team has it
  memory,  // through its buffer, after a barrier
};

struct Routes {
  explicit Routes(const Job& job) {
    const passes::ScheduledGroup& schedule = job.schedule;
    for (const Stage& stage : schedule.stages) {
      is_in_place |= stage.op().code == Opcode::scatter;
      for (const Access& access : stage.pattern.reads())
        is_in_place |= job.writes(job.outer.map(access.tensor()));
    }
    for (const Nest& nest : schedule.nests) {
      for (const Stage* stage : nest.stages) {
        for (const Access& access : stage->pattern.reads()) {
          if (const Stage* producer = schedule.producer_of(access.tensor()))
            of[&access] = choose(schedule, nest, *stage, access, *producer);
        }
      }
    }
  }

  Route choose(const passes::ScheduledGroup& schedule, const Nest& nest, const Stage& stage,
               const Access& access, const Stage& producer) {
    if (std::ranges::count(nest.stages, &producer) > 0) return Route::point;
    if (!is_in_place) {
      if (producer.parallel_count() == schedule.shared_count() &&
          producer.op().code != Opcode::scan)
        return Route::kept;
      if (stage.reads_own_point(access, producer)) return Route::point;
    }
    if (std::ranges::count(in_memory, access.tensor()) == 0) in_memory.push_back(access.tensor());
    return Route::memory;
  }

  // Whether a result replaces an operand. Then nothing may be read twice, or by two threads.
  bool is_in_place = false;
  std::unordered_map<const Access*, Route> of;
  Vals in_memory;
};

class TeamWriter : public NestWriter {
 public:
  TeamWriter(const Job& job, const Routes& routes, const TeamLayout& layout)
      : NestWriter(job), routes_(routes), layout_(layout) {}

  void write() {
    Shape shape;
    for (const int d : layout_.shared) shape.push_back(map(job.schedule.shape[d]));
    const int teams = layout_.threads / layout_.team;
    const int width = layout_.is_by_columns ? layout_.width : 1;
    write_kernel(ceildiv(product(shape), teams * width), layout_.threads, describe(), [&] {
      const Expr team = layout_.is_by_columns ? mod(thread, teams) : floordiv(thread, layout_.team);
      member_ = layout_.is_by_columns ? floordiv(thread, teams) : mod(thread, layout_.team);
      member_stride_ = layout_.is_by_columns ? teams : 1;
      const Expr first = (task * teams + team) * width;
      at_.resize(shape.size());
      move(layout_.shared, shape, first, width);
      has_position_ = less(first, product(shape));
      for (const NestLayout& nest : layout_.nests) write_nest(nest);
    });
  }

 private:
  using Accumulators = Vals;  // of each reduction in the nest, for each result that the thread has
  using Turn = std::function<Accumulators(Val is_inside, const Accumulators&)>;

  // Loops that some threads take turns at.
  struct Turns {
    const std::vector<int>& positions;
    int width;
    int threads;
    Expr member;
    bool is_innermost;
    Expr first = 0;  // and the points that they take, unless all
    std::optional<Expr> count = {};
  };

  std::string describe() const {
    std::vector<std::string> nests;
    for (const NestLayout& nest : layout_.nests)
      nests.push_back(nest.nest->describe() + (nest.is_serial ? kSerialMark : ""));
    return fmt::format("{}; {} thread{} to {} of {}", fmt::join(nests, ", "), layout_.team,
                       layout_.team == 1 ? "" : "s",
                       layout_.is_by_columns ? "each run" : "a row, in runs",
                       std::max(layout_.width, layout_.peeled_width));
  }

  void move(const std::vector<int>& positions, const Shape& extents, const Expr& first, int width) {
    const Position position = locate(extents, first, width);
    for (std::size_t k = 0; k < positions.size(); ++k) at_[positions[k]] = position[k];
  }

  // ---- Loops ----

  // The points before the first aligned run, those runs, and the points after them.
  Accumulators take_aligned_turns(Turns turns, Val is_active, Accumulators accumulators,
                                  const Turn& turn) {
    if (!nest_->aligned || turns.positions.empty())
      return take_turns(turns, is_active, accumulators, turn);
    const int width = turns.width;
    for (const Stage* stage : nest_->nest->stages) enter(*stage, at_);
    const Expr start = rejoin(map(nest_->aligned->offset));
    const Expr length = max(map(nest_->aligned->extent), 0);
    // Written so that `start` cancels in the offsets, which are then visibly aligned.
    const Expr head = b.named(ceildiv(start, width)) * width - start;
    const Expr points = b.named(min(mod(-start, width), length));
    const Expr body = b.named(floordiv(max(length - points, 0), width)) * width;
    const auto take = [&](int run, const Expr& first, const Expr& count) {
      run_ = turns.width = run;
      turns.first = first;
      turns.count = count;
      accumulators = take_turns(turns, is_active, accumulators, turn);
    };
    take(1, 0, points);
    take(width, head, body);
    take(1, points + body, b.named(mod(max(length - points, 0), width)));
    return accumulators;
  }

  Accumulators take_turns(const Turns& turns, Val is_active, const Accumulators& initial,
                          const Turn& turn) {
    const Stage& first = *nest_->nest->stages[0];
    Shape extents;
    for_each_lane(results_, [&](int number) {
      if (number > 0) return;
      enter(first, at_);
      for (const int p : turns.positions) extents.push_back(max(map(first.extent(p)), 0));
    });
    const Expr count = turns.count.value_or(product(extents));
    const int stride = turns.threads * turns.width;

    const auto take = [&](const Expr& start, std::int64_t batch, Accumulators accumulators) {
      const auto go_to = [&](std::int64_t number) {
        const Expr point = (start + number) * stride + turns.member * turns.width;
        move(turns.positions, extents, turns.first + point, turns.width);
        return less(point, count);
      };
      for (std::int64_t k = 0; turns.is_innermost && k < batch; ++k) {
        reads = both(is_active, go_to(k));
        for_each_point([&](const Stage& stage, int) { preload(stage); });
      }
      for (std::int64_t k = 0; k < batch; ++k) accumulators = turn(go_to(k), accumulators);
      for (const int p : turns.positions) at_[p] = 0;
      return accumulators;
    };
    int cost = 1;
    for (const Stage* stage : nest_->nest->stages) cost += analysis::cost(stage->op().body());
    cost *= run_;
    const Expr trips = ceildiv(count, stride);
    const std::int64_t most = std::max<std::int64_t>(range(trips).high, 0);
    if (most <= 1 ||
        (turns.is_innermost && most <= kPointsInRegisters / run_ && most * cost <= kUnrolledCost))
      return take(0, most, initial);
    const int batch = turns.is_innermost ? std::clamp(kBatchCost / cost, 1, kLargestBatch) : 1;
    return b.for_loop(
        0, ceildiv(trips, batch), 1, initial, [&](Val index, std::span<const Val> accumulators) {
          return take(Expr(index) * batch, batch, {accumulators.begin(), accumulators.end()});
        });
  }

  // Visits each stage at each point of the run, with the number of the result that it is for.
  void for_each_point(const std::function<void(const Stage&, int)>& visit) {
    for_each_lane(run_, [&](int number) {
      for (const Stage* stage : nest_->nest->stages) {
        enter(*stage, at_);
        visit(*stage, results_ > 1 ? number : 0);
      }
      at_point_.clear();
    });
  }

  void for_each_reduction(const std::function<void(const Stage&)>& visit) {
    for_each_lane(results_, [&](int) {
      for (const Stage* stage : nest_->nest->stages) {
        if (stage->accumulators().empty()) continue;
        enter(*stage, at_);
        visit(*stage);
      }
      at_point_.clear();
    });
  }

  void write_nest(const NestLayout& nest) {
    nest_ = &nest;
    at_.resize(job.schedule.shared_count());
    at_.resize(nest.nest->stages[0]->loops.size());
    run_ = nest.width;
    const int along = nest.runs_along_reduction ? run_ : 1;
    const int across = layout_.is_by_columns ? 1 : run_ / along;
    results_ = layout_.is_by_columns ? run_ : 1;

    // With no loop to share out, all compute the same, and the first one stores it.
    const bool repeats = nest.parallel.empty() && nest.sharers == 1;
    const Val is_first = repeats ? less(member_, 1) : always();
    const Val is_active = routes_.is_in_place ? both(has_position_, is_first) : has_position_;
    const bool is_elementwise =
        std::ranges::all_of(nest.nest->stages, [](auto* stage) { return stage->is_elementwise(); });
    const Turns outer{nest.parallel, across, repeats ? 1 : layout_.team / nest.sharers,
                      repeats ? 0 : floordiv(member_, nest.sharers), is_elementwise};
    take_aligned_turns(outer, is_active, {}, [&](Val is_inside, const Accumulators&) {
      results_ = run_ / along;
      reads = both(is_active, is_inside);
      writes = both(reads, is_first);
      if (is_elementwise) {
        step({});
      } else if (nest.shared_scan) {
        scan_together(*nest.shared_scan, along);
      } else {
        reduce(along);
      }
      return Accumulators{};
    });

    const auto is_awaited = [&](const Stage* stage) {
      const Vals& results = stage->op().results;
      return routes_.is_in_place ||
             std::ranges::find_first_of(results, routes_.in_memory) != results.end();
    };
    if (layout_.team > 1 && &nest != &layout_.nests.back() &&
        std::ranges::any_of(nest.nest->stages, is_awaited))
      b.barrier();
  }

  void reduce(int width) {
    const Val may_read = reads;
    const Val may_write = writes;
    const Expr sharer = mod(member_, nest_->sharers);
    const Turns inner{nest_->reduced, width, nest_->sharers, sharer, true};
    Accumulators accumulators = take_aligned_turns(
        inner, may_read, start(), [&](Val is_inside, const Accumulators& before) {
          reads = both(may_read, is_inside);
          writes = both(may_write, is_inside);
          Accumulators after = step(before);
          for (std::size_t k = 0; k < after.size(); ++k)
            after[k] = b.select(is_inside, after[k], before[k]);
          return after;
        });
    if (nest_->sharers > 1) accumulators = join_accumulators(accumulators);
    writes = both(may_write, less(sharer, 1));
    reads = routes_.is_in_place ? writes : may_read;
    finish(accumulators);
  }

  // ---- Bodies ----

  // Threads that share a reduction start from nothing, and count its initial value at the end.
  Accumulators start() {
    Accumulators accumulators;
    for_each_reduction([&](const Stage& stage) {
      const Op& op = stage.op();
      const Vals first = nest_->sharers > 1
                             ? Vals{b.constant(identity(op.combiners[0], op.result()->element()))}
                             : inline_region(op.regions[0]);
      accumulators.insert(accumulators.end(), first.begin(), first.end());
      if (!is_arg_reduction(op)) return;
      const bool is_short = range(op.loops.back()->end).high <= (1 << 30);
      accumulators.push_back(b.integer(is_short ? i32 : i64, -1));
    });
    return accumulators;
  }

  static bool is_arg_reduction(const Op& op) {
    return op.code == Opcode::reduce && is_arg_combiner(op.combiners[0]);
  }

  Accumulators step(Accumulators accumulators) {
    std::size_t next = 0;
    for_each_point([&](const Stage& stage, int result) {
      const Op& op = stage.op();
      if (&stage == nest_->nest->stages[0]) next = result * accumulators.size() / results_;
      if (op.code == Opcode::scatter) return update_element(stage);
      if (stage.is_elementwise()) return hand_on(stage, op.result(), element(stage));
      const auto own = std::span(accumulators).subspan(next, op.results.size());
      next += own.size();
      bind(op.body().args, own);
      Vals values = inline_region(op.body());
      if (op.code == Opcode::reduce) {
        const Val position = is_arg_reduction(op) ? b.convert(Opcode::itrunc, map(op.loops.back()),
                                                              own[1]->element())
                                                  : nullptr;
        values = passes::combine(b, op.combiners[0], own, values[0], position);
      }
      for (std::size_t k = 0; op.code == Opcode::scan && k < values.size(); ++k)
        store_result(stage, op.results[k], values[k]);
      std::ranges::copy(values, own.begin());
    });
    return accumulators;
  }

  void finish(const Accumulators& accumulators) {
    auto next = accumulators.begin();
    for_each_reduction([&](const Stage& stage) {
      const Op& op = stage.op();
      Vals values(next, next + std::ssize(op.results));
      next += std::ssize(op.results);
      if (op.code == Opcode::scan) return;
      if (is_arg_reduction(op)) values[1] = b.convert(Opcode::sext, values[1], i64);
      if (nest_->sharers > 1) {
        const Vals initial{compute(op.regions[0]), b.integer(i64, -1)};
        values = passes::combine(b, merging(op.combiners[0]), initial, values[0], values.back());
      }
      for (std::size_t k = 0; k < values.size(); ++k) hand_on(stage, op.results[k], values[k]);
    });
  }

  void update_element(const Stage& stage) {
    const Op& op = stage.op();
    inline_region(op.regions[0]);
    const Val buffer = job.buffers.at(op.result());
    const Position subscripts = written_subscripts(op);
    bind(op.body().args[0], load(buffer, stage.pattern.store(), subscripts));
    store(buffer, compute(op.body()), stage.pattern.store(), subscripts);
  }

  Val element(const Stage& stage) {
    const Val value = compute(stage.op().body());
    return at_point_[stage.op().result()] = value;
  }

  void hand_on(const Stage& stage, Val result, Val value) {
    if (stage.parallel_count() == job.schedule.shared_count()) kept_[result].push_back(value);
    store_result(stage, result, value);
  }

  Val read_member(const Access& access) override {
    const Val tensor = access.tensor();
    const Route route = routes_.of.at(&access);
    if (route == Route::kept) return kept_.at(tensor)[layout_.is_by_columns ? lane_number() : 0];
    if (route == Route::memory) return load(job.buffers.at(tensor), access, access.read->indices);
    if (at_point_.contains(tensor)) return at_point_[tensor];
    const Stage& producer = *job.schedule.producer_of(tensor);
    enter(producer, at_);
    return element(producer);
  }

  // ---- Between the members of a team ----

  Accumulators merge(const Accumulators& x, const Accumulators& y, Val is_swapped) {
    Accumulators merged;
    for_each_reduction([&](const Stage& stage) {
      const Opcode combiner = merging(stage.op().combiners[0]);
      const std::size_t k = merged.size();
      if (is_arg_combiner(combiner)) {
        const Opcode equal = is_float(x[k]->element()) ? Opcode::oeq : Opcode::eq;
        const Val is_earlier_tie =
            both(b.scalar(equal, {y[k], x[k]}), b.scalar(Opcode::slt, {y[k + 1], x[k + 1]}));
        const Val wins =
            b.scalar(Opcode::bit_or, {b.scalar(combiner, {y[k], x[k]}), is_earlier_tie});
        for (const std::size_t part : {k, k + 1})
          merged.push_back(b.select(wins, y[part], x[part]));
      } else if (combiner == Opcode::maxnum || combiner == Opcode::minnum) {
        // Of two zeros these keep the first, and all members must get the same bits.
        merged.push_back(b.scalar(
            combiner, {b.select(is_swapped, y[k], x[k]), b.select(is_swapped, x[k], y[k])}));
      } else {
        merged.push_back(b.scalar(combiner, {x[k], y[k]}));
      }
    });
    return merged;
  }

  Accumulators join_accumulators(const Accumulators& accumulators) {
    Team team(*this, nest_->sharers, member_stride_);
    const bool is_memory_free = !has_used_shared_memory_;
    has_used_shared_memory_ |= team.spans_subgroups();
    return team.join(accumulators, std::bind_front(&TeamWriter::merge, this), is_memory_free);
  }

  // At each turn a thread accumulators its run, and the team then works out what came before each
  // run.
  void scan_together(const Stage& scan, int width) {
    const Op& op = scan.op();
    const RunningTotal running = *as_running_total(op);
    const Val nothing = b.constant(identity(running.combiner, op.result()->element()));
    const auto combined = [&](Val x, Val y) { return b.scalar(running.combiner, {x, y}); };
    const auto value_of = [&](Val value) { return compute(backward_slice(op.body(), value)); };
    Team team(*this, nest_->sharers, member_stride_);
    const Val parts = team.allocate_parts(op.result()->element());
    has_used_shared_memory_ |= team.spans_subgroups();

    const Val is_active = reads;
    enter(scan, at_);
    const Val initial = running.first ? nothing : compute(op.regions[0]);
    const Turns turns{nest_->reduced, width, nest_->sharers, member_, true};
    take_turns(turns, is_active, {initial}, [&](Val is_inside, const Accumulators& so_far) {
      activate(both(is_active, is_inside));
      Vals own{nothing};
      for_each_point([&](const Stage& stage, int) {
        if (&stage != &scan) return hand_on(stage, stage.op().result(), element(stage));
        Val term = value_of(running.term);
        if (running.is_first) {
          const Val first = running.first ? value_of(running.first) : nothing;
          term = b.select(value_of(running.is_first), first, term);
        }
        own.push_back(combined(own.back(), term));
      });
      const Team::Prefix prefix = team.prefix(own.back(), running.combiner, parts);
      const Val before = combined(so_far[0], prefix.before);
      for_each_lane(width, [&](int number) {
        enter(scan, at_);
        store_result(scan, op.result(), combined(before, own[number + 1]));
      });
      return Accumulators{combined(so_far[0], prefix.all)};
    });
  }

  const Routes& routes_;
  const TeamLayout& layout_;
  Expr member_;
  int member_stride_ = 1;  // between the numbers of a team's threads
  Val has_position_ = nullptr;
  bool has_used_shared_memory_ = false;
  std::unordered_map<Val, Vals> kept_;  // for each column of the run

  const NestLayout* nest_ = nullptr;
  Position at_;
  int run_ = 1;      // the points that a thread takes at once
  int results_ = 1;  // how many of those have accumulators of their own
};

}  // namespace

void write_teams(const Job& original) {
  const Routes routes(original);
  Job job = original;
  for (const Val result : routes.in_memory) {
    if (!job.buffers.contains(result))
      job.buffers[result] = job.builder.alloc(result->element(), result->type.shape, result->name);
  }
  for (const auto& [variant, layout] : choose_team_layouts(job)) {
    if (job.is_written) TeamWriter(variant, routes, layout).write();
  }
}

}  // namespace kiln::gpu
