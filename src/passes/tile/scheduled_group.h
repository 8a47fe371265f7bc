// A group as its schedule arranges it: its stages, the loops that they share, and its nests.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "analysis/access.h"
#include "analysis/attention.h"
#include "analysis/contraction.h"
#include "analysis/target.h"
#include "passes/tile/choices.h"

namespace kiln::passes {

// About how many iterations make a task.
inline constexpr std::int64_t kTilePoints = 4096;

using Buffers = std::unordered_map<ir::Val, ir::Val>;  // by the result that they hold

// A member of the group.
struct Stage {
  analysis::AccessPattern pattern;
  // Its loops: the shared dimensions, then its own parallel ones, then the reduced ones. Any other
  // loop has extent 1, as written or after merging.
  std::vector<int> loops;
  int lane = -1;  // a position in `loops`

  // The reduced loops of a contraction or an attention. They are not in `loops`: its register
  // blocks run first, and the stage then only hands each accumulator on.
  std::vector<int> k_loops;

  bool is_elementwise() const { return op().code == ir::Opcode::generic || !k_loops.empty(); }
  const ir::Op& op() const { return pattern.nest(); }
  const ir::Expr& extent(int position) const { return pattern.extent(loops[position]); }
  int parallel_count() const;
  int position_of(int loop) const;  // in `loops`, or -1

  // What it carries from step to step: its results, or for a scan the arguments of its body.
  ir::Vals accumulators() const;

  // Whether `access` takes just the element that `producer` computes at the same point of its
  // loops.
  bool reads_own_point(const analysis::Access& access, const Stage& producer) const;
};

// Stages that run in the same loops, once per tile.
struct Nest {
  std::vector<const Stage*> stages;
  int lane = -1;
  int parallel_count = 0;  // the later loops are reduced

  // The rest is for a CPU.

  // With lanes along a parallel loop, a long reduction takes this many steps for one vector, then
  // for the next, and keeps its accumulators in memory. So it reads whole rows, not one column. 0
  // if not.
  std::int64_t reduction_block = 0;

  // For each loop, the consecutive iterations that are unrolled inside the vectorized one. What is
  // left of a loop is a shorter block, or else runs one at a time.
  std::vector<int> unroll;
  int unroll_of(int position) const { return unroll.empty() ? 1 : unroll[position]; }

  // The next nest, if it runs on each point of this one as its reductions end.
  const Nest* epilogue = nullptr;
  bool is_epilogue = false;

  // Where the vectorized loop is cut, so that no piece of a concatenation or a padding needs masks.
  std::set<std::int64_t> cuts;

  // Or else where it needs no clamp and no guard. What lies outside is peeled off.
  std::optional<analysis::Span> interior;

  // A parallel loop that runs inside the vectorized one, where its steps share a gather's offsets.
  int inner_rows = -1;

  // How far ahead it prefetches, if at all: in tiles, for the earlier nests or a transposed tile,
  // and in steps of its last loop.
  int tiles_prefetched = 0;
  std::int64_t steps_prefetched = 0;

  int cost() const;  // of one point, in instructions

  // Whether each lane of a short reduced loop runs the other reduced loops itself.
  bool sums_columns_first() const;

  std::string describe() const;  // such as "generic + reduce add"
};

// What sets a group apart from one that is a kernel of its own, and fills its own buffers.
struct Surroundings {
  std::unordered_map<const ir::Op*, analysis::Home> homes = {};  // by member
  bool is_in_chain = false;  // so one worker runs all its tasks, and halos are computed twice
  ir::Expr tiles = 1;        // of that chain, if the results go on to memory
};

struct ScheduledGroup {
  const ir::Op& group;
  const Surroundings around;
  std::vector<Stage> stages;
  std::vector<Nest> nests;
  ir::Shape shape;  // of the shared dimensions
  ir::Shape tile;

  // If the first stage is a contraction, and the others its epilogue. The back end settles its
  // rows and columns, and then calls `form_epilogue`, which makes those shared dimensions.
  std::optional<analysis::Contraction> contraction;

  // Likewise if it is an attention.
  std::optional<analysis::Attention> attention;

  // Reads that are contiguous along `transposed_dimension` go through a transposed copy of the
  // tile.
  int transposed_dimension = -1;
  std::vector<const analysis::Access*> transposed_reads;

  int fastest_dimension = -1;  // from task to task, if not the last

  // The results and accumulators of which a worker keeps the current tile.
  std::unordered_set<ir::Val> in_scratch;

  ScheduledGroup(const ir::Op& group, const ir::Prover& prover, const Target& target,
                 Choices& choices, Surroundings surroundings = {});
  ScheduledGroup(const ScheduledGroup&) = delete;
  ScheduledGroup& operator=(const ScheduledGroup&) = delete;

  void form_epilogue(bool has_lanes_along_rows);

  // The shared dimension along which all of an epilogue can have its lanes, or -1.
  int epilogue_lane() const { return std::ranges::min(nests, {}, &Nest::lane).lane; }

  int shared_count() const { return static_cast<int>(shape.size()); }
  const Stage* producer_of(ir::Val tensor) const;
  const Stage& heaviest() const;

  // The shared dimension along which `producer` and all its readers have their lanes, or -1. A CPU
  // keeps that one contiguous in scratch memory.
  int common_lane(const Stage& producer) const;
  bool reads(ir::Val tensor) const;

  // Whether `next` is elementwise work on just the results of `nest` at the same point.
  bool may_be_epilogue(const Nest& nest, const Nest& next) const;

  // The stages and loops that the positions in a schedule refer to, a line for each nest.
  std::vector<std::string> outline() const;
  std::string describe() const;
  std::string describe_nests(bool marks_scalar_loops = true) const;
};

// "[64, ?]"
std::string describe_sizes(const ir::Shape& shape);

}  // namespace kiln::passes
