// Strided accesses in a `lanes` loop that lie side by side, such as x[3*i], x[3*i + 1] and
// x[3*i + 2]. Together they take whole vectors and a few shuffles, not an instruction for each
// lane.
#pragma once

#include <deque>
#include <unordered_map>

#include "analysis/target.h"
#include "ir/builder.h"

namespace kiln::cpu {

// The elements at `first` plus each amount of a compact pattern. A scalar if they are all one.
ir::Val load_compact(ir::Builder& b, ir::Val buffer, const ir::Expr& first,
                     std::span<const std::int64_t> amounts, ir::Val guard);

class Interleaving {
 public:
  // Loads, or stores, of `count` consecutive elements in each lane.
  struct Run {
    int count = 0;
    const ir::Op* earliest = nullptr;
    const ir::Op* latest = nullptr;
    ir::Vals vectors;  // loaded at the earliest op, or collected until the latest
  };

  Interleaving(ir::Builder& builder, const ir::Op& loop, int lanes, const Target& target);

  bool is_empty() const { return runs_.empty(); }
  bool contains(const ir::Op& access) const { return places_.contains(&access); }

  // Each is called for all the ops of a run, in order. `first` is the offset in lane 0.
  ir::Val load(const ir::Op& op, ir::Val buffer, const ir::Expr& first, const ir::Expr& stride);
  void store(const ir::Op& op, ir::Val buffer, ir::Val value, const ir::Expr& first,
             const ir::Expr& stride, const ir::Expr& stream);

 private:
  void find_runs(const ir::Region& region);
  void add_runs(const std::vector<const ir::Op*>& accesses, const ir::Expr& stride);
  int block_lanes(ir::Val buffer) const;

  ir::Builder& b;
  const ir::Op& loop_;
  int lanes_;
  int shuffle_bytes_;
  std::deque<Run> runs_;
  std::unordered_map<const ir::Op*, std::pair<Run*, int>> places_;
};

// Whether `loop` both loads from `buffer` and stores to it.
bool updates(const ir::Op& loop, ir::Val buffer);

}  // namespace kiln::cpu
