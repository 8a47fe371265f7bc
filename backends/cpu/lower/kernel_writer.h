// Writes the kernel for a group of plain loop nests, as its schedule says.
#pragma once

#include <functional>
#include <map>
#include <tuple>
#include <unordered_map>

#include "ir/rewriter.h"
#include "passes/tile/groups.h"
#include "passes/tile/scheduled_group.h"
#include "passes/tile/workload.h"

namespace kiln::cpu {

class KernelWriter : public ir::Rewriter {
 public:
  explicit KernelWriter(const passes::GroupToLower& group);

  // A task for each tile, if `applies` is 1, and none if it is 0.
  void write(const ir::Expr& applies);

 private:
  ir::Vals rewrite(const ir::Op& op) override;

  void write_nest(const passes::Nest& nest);

  // Makes `stage` the current one, at the given position in the tile.
  void enter(const passes::Stage& stage, const std::vector<ir::Expr>& position);

  ir::Rewriter& outer_;
  const passes::ScheduledGroup& schedule_;
  const Target& target_;
  const passes::Buffers& outputs_;
  ir::Expr streams_;  // positive if the results are to bypass the caches

  ir::Expr task_;

  // Along each shared dimension: the size of a full tile, and the start and size of this one.
  ir::Shape tile_;
  ir::Shape origin_;
  ir::Shape size_;

  std::vector<ir::Expr> at_;  // the index of each of the nest's loops, from the tile's start
  std::vector<int> copies_;   // of each parallel one, in the block that is being written

  using Accumulators = ir::Vals;  // the running results of the nest's reductions, one after another

  ir::Shape origin_of(const ir::Expr& index);
  void locate_tile(const ir::Expr& index, const ir::Shape& tile);
  ir::Shape tile_shape(const passes::Stage& stage, ir::Val value, const ir::Shape& tile) const;
  void prepare_buffers(const ir::Shape& tile);
  void transpose_tile(const passes::Stage& stage, const analysis::Access& access);

  ir::Expr extent(int p);
  Accumulators loops(std::span<const int> positions, const Accumulators& accumulators,
                     const std::function<Accumulators(const Accumulators&)>& step);
  void for_each_block(std::span<const int> positions, const std::function<void()>& body);
  void peel(const std::function<void()>& body);
  void for_each_lane(const std::function<void()>& body);

  // The parallel loops at `copied` are unrolled inside all others. Each of their points has its
  // own accumulators, and those of all lie one after another.
  void for_each_copy(std::span<const int> copied, const std::function<void()>& body);
  ir::Vals of_each_copy(std::span<const int> copied, const std::function<ir::Vals()>& values);
  Accumulators run_copies(std::span<const int> copied, std::span<const int> reduced,
                          const Accumulators& initial);
  void finish_copies(std::span<const int> copied, const Accumulators& accumulators);

  void reduce_across_lanes(std::span<const int> copied, std::span<const int> reduced);
  void reduce_in_blocks(std::span<const int> reduced);

  void for_each_reduction(const std::function<void(const ir::Op&)>& visit);
  void run_bodies(const std::function<void(const ir::Op&)>& reduction);
  Accumulators start();
  Accumulators step(const Accumulators& accumulators);
  // Stores the accumulators of the current point, and returns any that follow them.
  Accumulators finish(const Accumulators& accumulators, bool is_final = true, bool is_kept = true);

  ir::Expr streams(ir::Val result);
  void store_result(ir::Val result, ir::Val value, bool is_final = true, bool is_kept = true);
  void update_element();
  ir::Val in_bounds(const analysis::Access& access, ir::Val tensor,
                    const std::vector<ir::Expr>& subscripts);
  ir::Expr scratch_offset(const passes::Stage& producer, ir::Val value,
                          const std::vector<ir::Expr>& subscripts);
  ir::Expr own_scratch_offset(ir::Val value);

  // ---- kernel_prefetch.cpp ----

  void request(ir::Val buffer, const ir::Expr& offset);
  bool runs_along_lanes(const passes::Stage& stage, const analysis::Access& access) const;
  void prefetch(const passes::Stage& stage, const analysis::Access& access,
                const std::vector<ir::Expr>& position);
  void prefetch_runs(const passes::Nest& nest, const std::vector<ir::Expr>& position);
  void prefetch_results(const passes::Nest& nest, const std::vector<ir::Expr>& position);
  void prefetch_ahead();

  ir::Shape counts_;  // of the tiles along each shared dimension
  std::unordered_map<const ir::Op*, const analysis::Access*> accesses_;
  passes::Buffers scratch_;
  std::map<std::tuple<int, ir::Expr, ir::Expr>, ir::Val> tile_copies_;
  std::unordered_map<const analysis::Access*, ir::Val> transposed_;

  const passes::Nest* nest_ = nullptr;
  const passes::Stage* stage_ = nullptr;
  std::unordered_map<ir::Val, ir::Val> in_registers_;
  std::vector<std::pair<ir::Val, ir::Expr>> requested_;  // by the prefetches at this point
};

}  // namespace kiln::cpu
