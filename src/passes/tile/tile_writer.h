// What the tiles of contractions and of attention share: tasks, the bodies of a group at any point,
// the epilogue, and the parts of a split reduction.
#pragma once

#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/rewriter.h"
#include "passes/tile/groups.h"

namespace kiln::passes {

// Both write the kernel, if the group `is_written`. They return the group that merges its parts,
// not yet appended, or an op with no region.
ir::Op tile_contraction(const GroupToLower& group, const Tiling& tiling);
ir::Op tile_attention(const GroupToLower& group, const Tiling& tiling);

class TileWriter : public ir::Rewriter {
 protected:
  using Position = std::vector<ir::Expr>;
  using Loops = std::span<const ir::Val>;

  TileWriter(const GroupToLower& group, const Tiling& tiling);

  // ---- Tasks ----

  // One task for each point of `counts`. A worker joins tasks along dimension `joinable`, after
  // which all counts must be 1.
  void write_kernel(const ir::Shape& counts, std::size_t joinable,
                    const std::function<void(const Position& task, const ir::Expr& joined)>& body);

  // Point number `index` of loops with these extents, the last fastest.
  static Position locate(const ir::Shape& extents, const ir::Expr& index);

  // How much of `length` lies in `count` tiles of `size`, from tile `index` on.
  ir::Expr piece(const ir::Expr& length, const ir::Expr& size, const ir::Expr& index,
                 const ir::Expr& count = 1);

  // ---- Bodies ----

  // Binds the loops of `stage` to a position along the shared dimensions.
  void enter(const Stage& stage, const Position& position);
  ir::Val compute(const ir::Region& region) { return inline_region(region)[0]; }
  ir::Vals rewrite(const ir::Op& op) override;

  ir::Val tile(const char* name, const ir::Shape& shape, const ir::Builder::Body& body,
               ir::Schedule attributes = {});
  void for_each_point(const ir::Shape& shape, const std::function<void(Loops)>& body);

  // Computes and stores the stages at one point, given the value of the first.
  void finish_point(const Position& position, ir::Val first);

  // ---- Parts ----

  // Cuts so many blocks into `parts_`. Those of one part are [first, second).
  void split(const ir::Expr& blocks);
  std::pair<ir::Expr, ir::Expr> blocks_of(const ir::Expr& part) const;

  // One tensor of `shape` for each part.
  ir::Val allocate_parts(ir::Shape shape, const char* name);
  void store_part(ir::Val partials, const ir::Expr& part, const ir::Expr& offset, ir::Val value);

  // A group in which `merge` computes the first stage, and the other stages follow. Loop `own` of
  // the first stage, unless it is -1, is no longer shared.
  class Merger;
  ir::Op merging_group(int own, const std::function<ir::Val(Merger&)>& merge);

  const GroupToLower& group_;
  const ScheduledGroup& schedule_;
  const Tiling& tiling_;
  const Stage& first_;
  const DType type_;
  ir::Expr blocks_;
  ir::Expr parts_ = 1;
  bool skips_work_ = false;  // whether the kernel decides how much to do as it runs
  std::unordered_map<const ir::Op*, ir::Val> given_;  // in place of computing these ops

 private:
  std::unordered_map<const ir::Op*, const analysis::Access*> accesses_;
};

// Builds the members of a merging group, over the loops of the first stage.
class TileWriter::Merger : public ir::Rewriter {
 public:
  Merger(ir::Builder& builder, const ir::Op& first, const ir::Expr& parts, int own);

  // A generic or, with a `combiner`, a reduction over the parts, whose loop comes last.
  ir::Val member(const ir::Shape& shape, const ir::Builder::Body& body);
  ir::Val member(ir::Opcode combiner, const ir::Shape& shape, const ir::Builder::Body& initial,
                 const ir::Builder::Body& body);

  // Reads `partials` at `at`, whose last element is the part.
  ir::Val read_part(ir::Val partials, Position at);

  // What the first stage's `regions[0]` gives at a point.
  ir::Val initial(Loops at);

 private:
  ir::Vals rewrite(const ir::Op& op) override;
  std::vector<int> shared(std::vector<int> axes) const;

  const ir::Op& first_;
  ir::Expr parts_;
  std::ptrdiff_t dropped_;  // of the group's shared dimensions
};

}  // namespace kiln::passes
