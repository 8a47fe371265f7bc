// One group to be written as kernels, and the calls that those are to serve.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gpu/chip.h"
#include "gpu/choose/constants.h"
#include "ir/rewriter.h"
#include "passes/passes.h"
#include "passes/tile/tiling.h"

namespace kiln::gpu {

struct Job {
  ir::Builder& builder;
  ir::Rewriter& outer;  // knows the buffers of the tensors that the group reads
  const passes::ScheduledGroup& schedule;
  const passes::Options& options;
  passes::Buffers buffers;  // of the results that go to memory
  passes::Choices& all_choices;
  bool is_written;  // false while schedules are only being chosen

  std::string variant = {};  // starts the names of its choices
  ir::Expr applies = 1;      // 1 in the calls that it serves, and 0 in the others
  passes::Multiples multiples = {};

  const Chip& chip() const { return *options.target.chip; }

  passes::Choices& choices() const { return all_choices.in(variant); }

  ir::Expr sized(const ir::Expr& size) const { return passes::with_multiples(size, multiples); }

  // The job for the calls in which `size` is at most `limit`, and that for the others.
  std::pair<Job, Job> split_at(const ir::Expr& size, std::int64_t limit) const;

  int cost() const;  // of one point of every stage, in instructions
  bool writes(ir::Val buffer) const;
};

// An access of a stage, seen along one loop.
struct Touch {
  ir::Val tensor;
  ir::Expr offset;
  ir::Val loop;
  ir::Expr extent;
};

using Touches = std::vector<Touch>;

// What `stage` reads from outside the group and writes to memory. With `part`, only its reads.
Touches touches_along(const Job& job, const passes::Stage& stage, ir::Val loop,
                      const ir::Expr& extent, const ir::Region* part = nullptr);

// The same along the loop at `position`, for several stages that run in the same loops.
Touches touches_along(const Job& job, std::span<const passes::Stage* const> stages, int position);

// The results and the reads of stages that have no loops of their own, along one dimension.
Touches touches_of_all(const Job& job, int dimension);

// The size of the tensors in which the loop leads to the next element.
double contiguous_bytes(const Touches& touches);

// How many consecutive steps a thread should take, so that the large accesses are wide and aligned.
int run_width(const Job& job, const Touches& touches);

// The largest of the accesses, if it is contiguous and could be wider than `run_width`; and how
// wide.
std::optional<std::pair<Touch, int>> misaligned_stream(const Job& job, const Touches& touches);

// `job` alone or, if dynamic sizes decide how wide the runs can be, a job for the calls in which
// they are all wide, and one for the others.
std::vector<Job> split_by_alignment(const Job& job, const std::vector<Touches>& runs);

// The least power of two that reaches `size`, within the limits.
int power_of_two_for(double size, int least, int most);

// The threads of a workgroup. It prefers a small one if `threads` in all would leave cores idle.
int choose_workgroup(const Job& job, std::optional<double> threads, int fewest = 1);

// The largest that `size` can be or, if there is no telling, a guess.
double likely_size(const ir::Expr& size);

}  // namespace kiln::gpu
