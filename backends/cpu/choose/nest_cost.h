// The cost model for the loops of one nest.
//
// An op runs once for each trip of the loops around the innermost one that it depends on, as the
// builder hoists it out of the others. So an arrangement of the loops is priced by counting, for
// each op, its runs times its instructions. Unrolling removes a loop, settles the guards and the
// index arithmetic that depend on it alone, and brings strided accesses side by side.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "passes/tile/scheduled_group.h"

namespace kiln::cpu {

struct Arrangement {
  std::vector<std::int64_t> unroll;  // for each loop
  bool has_rows_inside = false;      // the loop before the vector loop runs inside it
  int jammed = -1;                   // a long parallel loop, of which a few steps are unrolled
};

// Whether neighbouring iterations of a parallel loop read the same elements, as a filter's do.
bool has_overlapping_steps(const passes::Nest& nest, int position);

class NestCost {
 public:
  // `trips` has the iterations of each loop in one tile.
  NestCost(const passes::ScheduledGroup& schedule, const passes::Nest& nest,
           std::vector<double> trips, bool is_cut, const Target& target);

  // Among those that `unroll` admits for each loop. A later one must repay its code.
  Arrangement cheapest(const std::vector<passes::Range>& unroll, bool may_have_rows_inside) const;

 private:
  using Loops = std::uint64_t;  // a bit for each position

  // All that a body reads of one tensor, and how far that moves with each loop.
  struct Window {
    std::set<std::int64_t> offsets;
    std::vector<std::int64_t> steps;

    auto operator<=>(const Window&) const = default;
  };

  struct Memory {
    std::vector<std::optional<std::int64_t>> strides;  // nothing if irregular; large if dynamic
    Loops guard = 0;                                   // what its bounds check depends on
    double share = 1;  // of its copies that are in range, once those checks are settled
    int size = 1;      // of an element
    bool is_read = false;
    bool is_compact = false;
    bool can_interleave = false;
    std::int64_t neighbours = 1;  // accesses of the body that differ only in a constant
    std::optional<Window> window = {};
  };

  struct Instruction {
    Loops loops = 0;
    double cost = 0;
    std::optional<Loops> settled_by = {};  // it vanishes if these loops are unrolled
    int registers = 1;                     // for a vector of its result
    std::optional<Memory> memory = {};
    bool accumulates = false;
    // Loops with shared steps, of which it uses only the quotient; and for what settles it, only
    // the remainder.
    Loops by_quotient = 0;
    Loops by_remainder = 0;
  };

  void add_stage(const passes::Stage& stage);
  Memory describe(const passes::Stage& stage, const analysis::Access& access) const;
  double access_cost(const Memory& memory, const Arrangement& arrangement) const;
  double distinct_share(const Memory& memory, const Arrangement& arrangement) const;
  bool has_blocks(const Arrangement& arrangement) const;
  bool unrolls_outer_sums(const Arrangement& arrangement) const;
  double block_penalty(const Arrangement& arrangement) const;
  double registers_per_trip(const Arrangement& arrangement) const;
  bool alternates_streams(const Instruction& access, const Arrangement& arrangement) const;
  double rereading(const Instruction& access, const Arrangement& arrangement) const;
  double spill_penalty(const Instruction& accumulation, const Arrangement& arrangement) const;
  double horizontal_stalls(const Arrangement& arrangement) const;
  double price(const Arrangement& arrangement) const;  // instructions for one tile
  bool is_settled(const Instruction& instruction, const Arrangement& arrangement) const;
  double code_size(const Arrangement& arrangement) const;
  std::set<std::int64_t> counts_to_try(int position) const;
  double price_with_rest(const Arrangement& arrangement) const;
  double price_with_code(const Arrangement& arrangement) const;
  Arrangement with_jam(const Arrangement& plain, const std::vector<passes::Range>& unroll) const;
  std::vector<int> loop_order(const Arrangement& arrangement) const;

  const passes::ScheduledGroup& schedule_;
  const passes::Nest& nest_;
  std::vector<double> trips_;
  bool is_cut_;  // where a guard along the vector loop changes sides
  const Target& target_;
  std::vector<Instruction> instructions_;
  std::vector<bool> overlaps_;  // for each parallel loop
  std::vector<int> shared_steps_;
  mutable std::map<std::pair<Window, std::vector<std::int64_t>>, double> shares_;
  double least_size_ = 1;  // of the code, with nothing unrolled
  double waiting_ = 0;     // for memory, in instructions for one tile
  int period_ = 1;         // of the subscripts along the vector loop
};

}  // namespace kiln::cpu
