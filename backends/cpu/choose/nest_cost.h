// The cost model for the loops of one nest.
//
// An op runs once for each trip of the loops around the innermost one that it depends on, as the
// builder hoists it out of the others. So an arrangement of the loops is priced by counting, for
// each op, its runs times its instructions. Unrolling removes a loop, settles the guards and the
// index arithmetic that depend on it alone, and brings strided accesses side by side.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "passes/tile/scheduled_group.h"

namespace kiln::cpu {

struct Arrangement {
  std::vector<std::int64_t> unroll;  // for each loop
  bool has_rows_inside = false;      // the loop before the vector loop runs inside it
};

class NestCost {
 public:
  // `trips` has the iterations of each loop in one tile.
  NestCost(const passes::ScheduledGroup& schedule, const passes::Nest& nest,
           std::vector<double> trips, bool is_cut, const Target& target);

  // Among those that `unroll` admits for each loop. A later one must repay its code.
  Arrangement cheapest(const std::vector<passes::Range>& unroll, bool may_have_rows_inside) const;

 private:
  using Loops = std::uint64_t;  // a bit for each position

  struct Memory {
    std::vector<std::optional<std::int64_t>> strides;  // nothing if irregular; large if dynamic
    Loops guard = 0;                                   // what its bounds check depends on
    double share = 1;  // of its copies that are in range, once those checks are settled
    int size = 1;      // of an element
    bool is_compact = false;
    bool can_interleave = false;
    std::int64_t neighbours = 1;  // accesses of the body that differ only in a constant
  };

  struct Instruction {
    Loops loops = 0;
    double cost = 0;
    std::optional<Loops> settled_by = {};  // it vanishes if these loops are unrolled
    int registers = 1;                     // for a vector of its result
    std::optional<Memory> memory = {};
  };

  void add_stage(const passes::Stage& stage);
  Memory describe(const passes::Stage& stage, const analysis::Access& access) const;
  double access_cost(const Memory& memory, const Arrangement& arrangement) const;
  double registers_per_trip(const Arrangement& arrangement) const;
  bool alternates_streams(const Instruction& access, const Arrangement& arrangement) const;
  double price(const Arrangement& arrangement) const;  // instructions for one tile
  std::vector<int> loop_order(const Arrangement& arrangement) const;

  const passes::ScheduledGroup& schedule_;
  const passes::Nest& nest_;
  std::vector<double> trips_;
  bool is_cut_;  // where a guard along the vector loop changes sides
  const Target& target_;
  std::vector<Instruction> instructions_;
  double waiting_ = 0;  // for memory, in instructions for one tile
  int period_ = 1;      // of the subscripts along the vector loop
};

}  // namespace kiln::cpu
