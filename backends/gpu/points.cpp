// Elementwise kernels. Adjacent threads take adjacent runs of the results. An operand that lies the
// other way passes through a square of shared memory, so that it is read along its own rows.
#include <fmt/core.h>

#include <algorithm>

#include "gpu/writers.h"

namespace kiln::gpu {

using namespace ir;
using passes::Stage;

namespace {

constexpr int kRunsInSquareRow = 8;
constexpr int kSmallestSquare = 32;
constexpr int kMostSquareBytes = 48 << 10;

int last_width(const Job& job) {
  const int shared = job.schedule.shared_count();
  return shared == 0 ? 1 : run_width(job, touches_of_all(job, shared - 1));
}

void write_flat(const Job& job, int widest, const std::string& description, const Merge& merge,
                const std::optional<passes::Workload>& work) {
  const int width = job.choices().number("width", passes::Range::powers_of_two(1, widest),
                                         [&] { return widest; });
  const Expr points = job.sized(product(job.schedule.shape));
  const double runs = likely_size(points) / width;
  const int threads =
      choose_workgroup(job, points.as_constant() ? std::optional(runs) : std::nullopt);
  const int turns = job.choices().number("turns", {1, merge ? 1 : kMostTurns}, [&] {
    const bool is_plenty = runs >= 8.0 * job.chip().cores * threads;
    return is_plenty && job.cost() <= kCheapPoint ? std::clamp(kPointsInFlight / width, 1, 4) : 1;
  });
  if (!job.is_written) return;

  ThreadWriter w(job);
  const Shape shape = w.map(job.schedule.shape);
  const Expr count = product(shape);
  const auto for_each_run = [&](const std::function<void(const Position&)>& visit) {
    for (int turn = 0; turn < turns; ++turn) {
      const Expr first = ((w.task * turns + turn) * threads + w.thread) * width;
      w.activate(w.less(first, count));
      visit(w.locate(shape, first, width));
    }
  };
  const auto body = [&] {
    for_each_run([&](const Position& position) {
      w.for_each_lane(width, [&](int) {
        for (const Stage& stage : std::span(job.schedule.stages).subspan(merge ? 1 : 0)) {
          w.enter(stage, position);
          w.preload(stage);
        }
      });
    });
    for_each_run([&](const Position& position) {
      const Vals firsts = merge ? merge(w, width, position) : Vals(width);
      w.for_each_lane(width, [&](int lane) { w.finish_point(position, firsts[lane]); });
    });
  };
  w.write_kernel(ceildiv(count, turns * threads * width), threads,
                 fmt::format("{}; runs of {}", description, width), body, work);
}

class SquareWriter : public ThreadWriter {
 public:
  explicit SquareWriter(const Job& job)
      : ThreadWriter(job),
        shape_(map(job.schedule.shape)),
        across_(job.schedule.transposed_dimension),
        along_(job.schedule.shared_count() - 1),
        read_width_(std::min(run_width(job, transposed_touches(job)), kRunsInSquareRow)),
        write_width_(std::min(last_width(job), kRunsInSquareRow)),
        side_(std::max(kRunsInSquareRow * std::max(read_width_, write_width_), kSmallestSquare)) {}

  static Touches transposed_touches(const Job& job) {
    Touches all = touches_of_all(job, job.schedule.transposed_dimension);
    std::erase_if(all, [&](const Touch& touch) {
      return std::ranges::count(job.schedule.transposed_reads, touch.tensor,
                                &analysis::Access::tensor) == 0;
    });
    return all;
  }

  void write() {
    Shape counts = shape_;
    for (const int d : {across_, along_}) counts[d] = ceildiv(shape_[d], side_);
    const std::string description = fmt::format("{0}; transposed through shared memory, {1} by {1}",
                                                job.schedule.describe_nests(false), side_);
    write_kernel(product(counts), kWorkgroup, description, [&] {
      origin_ = locate(counts, task);
      for (const int d : {across_, along_}) origin_[d] = origin_[d] * side_;
      fill_squares();
      b.barrier();
      cover(side_, side_, write_width_, 2, [&](std::span<const Spot> spots) {
        for (const Spot& spot : spots) finish_run(spot);
      });
    });
  }

 private:
  // Successive rows start one bank apart.
  Expr offset_in(Val square, const Expr& along, const Expr& across) const {
    return along * (side_ + std::max(4 / size_of(square->element()), 1)) + across;
  }

  Position move_to(const Expr& along, const Expr& across, const Spot& spot) {
    Position position = origin_;
    position[along_] = position[along_] + along;
    position[across_] = position[across_] + across;
    activate(both(spot.is_inside, both(less(position[along_], shape_[along_]),
                                       less(position[across_], shape_[across_]))));
    return position;
  }

  void fill_squares() {
    int bytes = 0;
    for (const Stage& stage : job.schedule.stages) {
      for (const analysis::Access& access : stage.pattern.reads()) {
        if (std::ranges::count(job.schedule.transposed_reads, &access) == 0) continue;
        const DType element = access.tensor()->element();
        bytes += side_ * (side_ + 4) * size_of(element);
        if (bytes > kMostSquareBytes) return;
        squares_.emplace_back(access.read, b.alloc(element, {side_ * (side_ + 4)}, "square"));
        fill(stage, access, squares_.back().second);
      }
    }
  }

  void fill(const Stage& stage, const analysis::Access& access, Val square) {
    cover(side_, side_, read_width_, 4, [&](std::span<const Spot> spots) {
      std::vector<Vals> runs;
      for (const Spot& spot : spots) {
        Position position = move_to(spot.row, spot.column, spot);
        position[across_] = position[across_] + lane(read_width_);
        Vals& run = runs.emplace_back();
        for_each_lane(read_width_, [&](int) {
          enter(stage, position);
          run.push_back(load(job.outer.map(access.tensor()), access, access.read->indices));
        });
      }
      for (std::size_t k = 0; k < spots.size(); ++k) {
        store_run(square, runs[k], offset_in(square, spots[k].row, spots[k].column),
                  spots[k].is_inside);
      }
    });
  }

  void finish_run(const Spot& spot) {
    Position position = move_to(spot.column, spot.row, spot);
    position[along_] = position[along_] + lane(write_width_);
    for_each_lane(write_width_, [&](int number) {
      for (const auto& [read, square] : squares_) {
        given[read] =
            b.load(square, offset_in(square, spot.column + number, spot.row), spot.is_inside);
      }
      finish_point(position, nullptr);
    });
  }

  Shape shape_;
  int across_;  // the dimension along which the transposed operands are contiguous
  int along_;
  int read_width_;
  int write_width_;
  int side_;
  Position origin_;
  std::vector<std::pair<const Op*, Val>> squares_;
};

}  // namespace

Touches touches_of_all(const Job& job, int dimension) {
  Touches all;
  for (const Stage& stage : job.schedule.stages) {
    // The reads of a contraction or an attention belong to its blocks.
    Touches own = touches_along(job, stage, stage.op().loops[stage.loops[dimension]],
                                stage.extent(dimension));
    if (!stage.k_loops.empty())
      std::erase_if(own, [&](const Touch& touch) { return touch.tensor->def != &stage.op(); });
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

void write_points(const Job& job) {
  const passes::ScheduledGroup& schedule = job.schedule;
  const int last = schedule.shared_count() - 1;
  const bool transposes =
      !schedule.transposed_reads.empty() && schedule.transposed_dimension != last;
  std::vector<Touches> runs;
  if (last >= 0) runs.push_back(touches_of_all(job, last));
  if (transposes) runs.push_back(SquareWriter::transposed_touches(job));
  for (const Job& variant : split_by_alignment(job, runs)) {
    if (!transposes)
      write_flat(variant, last_width(variant), schedule.describe_nests(false), nullptr,
                 std::nullopt);
    if (transposes && job.is_written) SquareWriter(variant).write();
  }
}

void write_merging_points(const Job& job, const Expr& part_bytes, int widest, const Merge& merge) {
  Job merging = job;
  merging.variant += "merge.";
  write_flat(merging, std::min(last_width(job), widest), "merges the parts", merge,
             passes::Workload{.bytes = part_bytes});
}

}  // namespace kiln::gpu
