#include "gpu/choose/job.h"

#include <algorithm>

#include "analysis/cost.h"
#include "gpu/alignment.h"
#include "ir/bounds.h"

namespace kiln::gpu {

using namespace ir;

namespace {

// How many steps stay at one element, as two do for packed 4-bit numbers. 0 if it is not
// contiguous.
int steps_per_element(const Touch& touch) {
  if (!touch.offset.uses(touch.loop)) return 0;
  const Value any{.id = touch.loop->id, .role = Role::dimension};
  for (int steps = 1; steps <= 8; steps *= 2) {
    if (touch.offset.substitute(touch.loop, Expr(&any) * steps).stride(&any) == Expr(1))
      return steps;
  }
  return 0;
}

// The contiguous ones that are not far smaller than the largest, as a broadcast weight is.
Touches streamed(Touches touches) {
  std::erase_if(touches, [](const Touch& touch) { return steps_per_element(touch) == 0; });
  double largest = 0;
  for (const Touch& touch : touches)
    largest = std::max(largest, analysis::estimate(touch.tensor->type.shape));
  std::erase_if(touches, [&](const Touch& touch) {
    return 4 * analysis::estimate(touch.tensor->type.shape) < largest;
  });
  return touches;
}

int ideal_width(const Touches& streams) {
  int width = streams.empty() ? 1 : kWidestRun;
  for (const Touch& touch : streams) {
    width =
        std::min(width, kAccessBytes / size_of(touch.tensor->element()) * steps_per_element(touch));
  }
  return width;
}

// Of the symbols in `part`, the one that is nearest the end of `shape`.
Val innermost_symbol(const Expr& part, const Shape& shape) {
  Val found = nullptr;
  const auto position = [&](Val symbol) {
    return std::ranges::find_if(shape.rbegin(), shape.rend(),
                                [&](const Expr& size) { return size.uses(symbol); });
  };
  part.for_each_value([&](Val value) {
    if (value->is_symbol() && (!found || position(value) < position(found))) found = value;
  });
  return found;
}

void assume_aligned(Job& job, const Expr& expr, const Shape& shape, int width) {
  std::vector<Term> terms = expr.terms();
  std::ranges::sort(terms, {}, [](const Term& term) { return term.factors.size(); });
  for (const Term& term : terms) {
    const Val symbol = innermost_symbol(Expr(term), shape);
    if (!symbol || alignment_of(job.sized(Expr(term))) >= width) continue;
    std::erase_if(job.multiples, [&](const auto& known) { return known.first == symbol; });
    job.multiples.emplace_back(symbol, width);
  }
}

}  // namespace

std::pair<Job, Job> Job::split_at(const Expr& size, std::int64_t limit) const {
  const Expr is_more = min(max(size - limit, 0), 1);
  std::pair<Job, Job> jobs{*this, *this};
  jobs.first.variant += "up_to_" + std::to_string(limit) + '.';
  jobs.first.applies = min(applies, 1 - is_more);
  jobs.second.applies = min(applies, is_more);
  return jobs;
}

int Job::cost() const {
  int sum = 0;
  for (const passes::Stage& stage : schedule.stages) sum += analysis::cost(stage.op().body());
  return sum;
}

bool Job::writes(Val buffer) const {
  return std::ranges::any_of(buffers, [&](const auto& entry) { return entry.second == buffer; });
}

Touches touches_along(const Job& job, const passes::Stage& stage, Val loop, const Expr& extent,
                      const Region* part) {
  Touches touches;
  const Op& op = stage.op();
  const auto add = [&](Val tensor, Expr offset) {
    for (int other = 0; other < std::ssize(op.loops); ++other) {
      if (stage.pattern.extent(other) == 1) offset = offset.substitute(op.loops[other], 0);
    }
    touches.push_back({tensor, std::move(offset), loop, extent});
  };
  for (const analysis::Access& access : stage.pattern.reads()) {
    if (access.in_body && !job.schedule.producer_of(access.tensor()) &&
        (!part || std::ranges::count(part->ops, access.read) > 0))
      add(access.tensor(), access.offset);
  }
  for (const Val result : op.results) {
    if (!part && job.buffers.contains(result)) add(result, stage.pattern.store().offset);
  }
  return touches;
}

Touches touches_along(const Job& job, std::span<const passes::Stage* const> stages, int position) {
  Touches all;
  for (const passes::Stage* stage : stages) {
    const Touches own = touches_along(job, *stage, stage->op().loops[stage->loops[position]],
                                      stage->extent(position));
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

Touches touches_of_all(const Job& job, int dimension) {
  Touches all;
  for (const passes::Stage& stage : job.schedule.stages) {
    // The reads of a contraction or an attention belong to its blocks.
    Touches own = touches_along(job, stage, stage.op().loops[stage.loops[dimension]],
                                stage.extent(dimension));
    if (!stage.k_loops.empty())
      std::erase_if(own, [&](const Touch& touch) { return touch.tensor->def != &stage.op(); });
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

double contiguous_bytes(const Touches& touches) {
  double bytes = 0;
  for (const Touch& touch : streamed(touches))
    bytes += analysis::estimate(touch.tensor->type.shape) * size_of(touch.tensor->element());
  return bytes;
}

int run_width(const Job& job, const Touches& touches) {
  const Touches streams = streamed(touches);
  std::int64_t width = ideal_width(streams);
  std::int64_t best_start = 1;  // one misaligned operand should not narrow the others
  for (const Touch& touch : streams) {
    width = std::min(width, alignment_of(job.sized(touch.extent)));
    const Expr start = job.sized(touch.offset.substitute(touch.loop, 0));
    best_start = std::max(best_start, alignment_of(start) * steps_per_element(touch));
  }
  while (width > 1 && width * job.cost() > kDearestRun) width /= 2;
  return static_cast<int>(std::min(width, best_start));
}

std::optional<std::pair<Touch, int>> misaligned_stream(const Job& job, const Touches& touches) {
  const Touches streams = streamed(touches);
  int width = ideal_width(streams);
  while (width > 1 && width * job.cost() > kDearestRun) width /= 2;
  if (width <= run_width(job, touches)) return {};
  const Touch& largest = *std::ranges::max_element(streams, {}, [](const Touch& touch) {
    return analysis::estimate(touch.tensor->type.shape) * size_of(touch.tensor->element());
  });
  return steps_per_element(largest) == 1 ? std::optional(std::pair(largest, width)) : std::nullopt;
}

std::vector<Job> split_by_alignment(const Job& job, const std::vector<Touches>& runs) {
  Job aligned = job;
  for (const Touches& run : runs) {
    const Touches streams = streamed(run);
    Job wider = aligned;
    for (const Touch& touch : streams) {
      const Shape& shape = touch.tensor->type.shape;
      assume_aligned(wider, touch.extent, shape, ideal_width(streams));
      assume_aligned(wider, touch.offset.substitute(touch.loop, 0), shape, ideal_width(streams));
    }
    if (run_width(wider, run) > run_width(aligned, run)) aligned.multiples = wider.multiples;
  }
  if (aligned.multiples.empty()) return {job};
  Expr remainders;
  for (const auto& [symbol, divisor] : aligned.multiples)
    remainders = remainders + mod(symbol, divisor);
  auto [even, uneven] = job.split_at(remainders, 0);
  even.multiples = aligned.multiples;
  even.variant = job.variant;
  uneven.variant += "unaligned.";
  return {even, uneven};
}

int power_of_two_for(double size, int least, int most) {
  int power = least;
  while (power < size && power < most) power *= 2;
  return power;
}

int choose_workgroup(const Job& job, std::optional<double> threads, int fewest) {
  const Chip& chip = job.chip();
  const int least = std::max(fewest, chip.subgroup);
  return job.choices().number(
      "threads", passes::Range::powers_of_two(least, kLargestWorkgroup), [&] {
        return power_of_two_for(threads ? *threads / chip.cores : kWorkgroup, least, kWorkgroup);
      });
}

double likely_size(const Expr& size) {
  constexpr std::int64_t kNoRealBound = std::int64_t{1} << 30;
  const std::int64_t bound = range(size).high;
  return size.as_constant() || bound < kNoRealBound ? static_cast<double>(bound)
                                                    : analysis::estimate(size);
}

}  // namespace kiln::gpu
