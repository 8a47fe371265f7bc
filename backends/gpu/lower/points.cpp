// Elementwise kernels. Adjacent threads take adjacent runs of the results. An operand that lies the
// other way passes through a square of shared memory, so that it is read along its own rows.
#include <fmt/core.h>

#include <algorithm>

#include "gpu/lower/nest_writer.h"
#include "gpu/lower/writers.h"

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

void write_flat(const Job& job) {
  const int widest = last_width(job);
  const int width = job.choices().number("width", passes::Range::powers_of_two(1, widest),
                                         [&] { return widest; });
  const Expr points = job.sized(product(job.schedule.shape));
  const double runs = likely_size(points) / width;
  const int threads =
      choose_workgroup(job, points.as_constant() ? std::optional(runs) : std::nullopt);
  const int turns = job.choices().number("turns", {1, kMostTurns}, [&] {
    const bool is_plenty = runs >= 8.0 * job.chip().cores * threads;
    return is_plenty && job.cost() <= kCheapPoint ? std::clamp(kPointsInFlight / width, 1, 4) : 1;
  });
  if (!job.is_written) return;

  NestWriter w(job);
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
        for (const Stage& stage : job.schedule.stages) {
          w.enter(stage, position);
          w.preload(stage);
        }
      });
    });
    for_each_run([&](const Position& position) {
      w.for_each_lane(width, [&](int) { w.finish_point(position); });
    });
  };
  w.write_kernel(ceildiv(count, turns * threads * width), threads,
                 fmt::format("{}; runs of {}", job.schedule.describe_nests(false), width), body);
}

class SquareWriter : public NestWriter {
 public:
  explicit SquareWriter(const Job& job)
      : NestWriter(job),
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
      for (const auto& [op, square] : squares_) {
        from_squares_[op] =
            b.load(square, offset_in(square, spot.column + number, spot.row), spot.is_inside);
      }
      finish_point(position);
    });
  }

  Val read(const Op& op) override {
    return from_squares_.contains(&op) ? from_squares_[&op] : NestWriter::read(op);
  }

  Shape shape_;
  int across_;  // the dimension along which the transposed operands are contiguous
  int along_;
  int read_width_;
  int write_width_;
  int side_;
  Position origin_;
  std::vector<std::pair<const Op*, Val>> squares_;
  std::unordered_map<const Op*, Val> from_squares_;  // reads, at the current point
};

}  // namespace

void write_points(const Job& job) {
  const passes::ScheduledGroup& schedule = job.schedule;
  const int last = schedule.shared_count() - 1;
  const bool transposes =
      !schedule.transposed_reads.empty() && schedule.transposed_dimension != last;
  std::vector<Touches> runs;
  if (last >= 0) runs.push_back(touches_of_all(job, last));
  if (transposes) runs.push_back(SquareWriter::transposed_touches(job));
  for (const Job& variant : split_by_alignment(job, runs)) {
    if (!transposes) write_flat(variant);
    if (transposes && job.is_written) SquareWriter(variant).write();
  }
}

}  // namespace kiln::gpu
