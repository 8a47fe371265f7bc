// How a generic, reduce or fold walks through memory, and so which of its loops to vectorize.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "analysis/dependence.h"
#include "ir/bounds.h"
#include "ir/ir.h"

namespace kiln::analysis {

// A loop of at most this many iterations may be unrolled inside a vectorized one.
inline constexpr std::int64_t kMostUnrolled = 16;
inline constexpr std::int64_t kLongestPeriod = 4;

// In instructions, beyond a contiguous access: for lanes that lie close together, and for each lane
// of a strided or a gathered access.
inline constexpr double kCompactCost = 2;
inline constexpr double kStridedLaneCost = 1.5;
inline constexpr double kGatherLaneCost = 4;
inline constexpr std::int64_t kFarStride = 256;  // elements: such rows tend to share a cache set

struct Access {
  const ir::Op* read = nullptr;  // null for the store of the results
  ir::Expr offset;               // row-major, in elements
  std::vector<int> unproven;     // the axes whose subscripts may be out of range
  bool in_body = true;           // not in the initial value
  bool in_inner_loop = false;    // of the body, whose index may be part of the offset

  ir::Val tensor() const { return read->operands[0]; }

  // Whether the address uses a value that the body computes.
  bool is_gather() const;
};

struct Span {
  ir::Expr begin;
  ir::Expr end;
};

// Where the results of a nest lie in a larger tensor.
struct Home {
  ir::Shape origin;
  ir::Shape shape;
};

// Loops are named by their position in the op.
class AccessPattern {
 public:
  AccessPattern(const ir::Op& nest, const ir::Prover& prover, const Home* home = nullptr);

  const ir::Op& nest() const { return *nest_; }
  const std::vector<Access>& reads() const { return reads_; }
  const Access& store() const { return store_; }
  ir::Expr own_offset() const;  // in the result itself, wherever that is stored

  // The extent of each loop, after any merging.
  const ir::Expr& extent(int loop) const { return extents_[loop]; }
  const ir::Shape& extents() const { return extents_; }

  // How far `access` moves per step of `loop`; nothing if it moves irregularly, as a gather does.
  std::optional<ir::Expr> stride(const Access& access, int loop) const;

  // Whether running `inner` for the product of both extents, with `outer` at 0, does the same.
  bool can_merge(int outer, int inner) const;
  void merge(int outer, int inner);

  // Makes `inner` run for the product of both extents whatever the subscripts are, which leaves it
  // without a stride. `outer` is slower than any loop that `inner` has taken in before.
  void flatten(int outer, int inner);
  bool is_flattened(int loop) const { return loop == flat_loop_; }

  // The loops that a flattened one stands for, fastest first, each with its extent.
  const std::vector<std::pair<int, ir::Expr>>& flattened() const { return flattened_; }

  // A parallel loop along which `access` is contiguous although it is strided along `lane`, or -1.
  int transposed_along(const Access& access, int lane) const;

  // Whether `access` can join its neighbours in whole vectors. Masks cannot: they do not shuffle.
  bool can_interleave(const Access& access) const;

  // The small n for which the body uses `(loop + c) % n`, as one that interleaves n things does,
  // or 1.
  int period(int loop) const;

  // The values of `loop` at which a comparison with a constant changes, or a read leaves its
  // tensor.
  std::set<std::int64_t> turning_points(int loop) const;

  // The values of `loop` at which no subscript is clamped or out of range, if it has such borders.
  std::optional<Span> interior(int loop) const;

  bool gathers_along(int lane) const;
  bool looks_up_along(const Access& access, int loop) const;  // its address comes from data

  bool sets_an_extent(int loop) const;
  bool can_be_lanes(int loop) const;

  // Whether `lane` is a reduced loop so short that each lane should run the other reduced loops
  // itself. The lanes are then joined once, and not after every row.
  bool sums_columns_first(int lane) const;

  // The loop whose iterations are best made vector lanes, or -1 if scalar code is as good.
  int lane_loop(int lanes) const;

  // Instructions per iteration, with `lanes` iterations of `lane` at a time. `is_contiguous` names
  // the accesses whose memory would be laid out to suit that.
  double cost_per_point(int lane, int lanes,
                        const std::function<bool(const Access&)>& is_contiguous = {}) const;

 private:
  bool is_all_lookups(int lane) const;
  double access_cost(const Access& access, int lane, int lanes) const;

  const ir::Op* nest_;
  Dependence dependence_;
  std::vector<ir::Expr> extents_;
  std::vector<Access> reads_;
  Access store_;
  int flat_loop_ = -1;
  std::vector<std::pair<int, ir::Expr>> flattened_;
};

}  // namespace kiln::analysis
