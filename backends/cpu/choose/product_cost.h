// The cost model for the strategies of a contraction.
//
// Its unit is the time of one vector multiply-add at the peak rate. A strategy pays for its
// multiply-adds, padding included, for each vector that it packs or transposes, for each sum across
// lanes, and for what it takes from beyond the core's cache.
#pragma once

#include <optional>

#include "passes/tile/scheduled_group.h"

namespace kiln::cpu {

class ProductCost {
 public:
  // The rows and columns of `contraction` are loops of the stage's op. `steps` are multiplied at
  // once in a panel, but not while streaming.
  ProductCost(const passes::Stage& stage, const analysis::Contraction& contraction,
              const Target& target, int steps = 1);

  bool should_pack_columns() const;

  // The most rows for which streaming beats panels.
  int most_streamed_rows() const;

  // By the better strategy, with the results on their way to memory.
  double total() const;

 private:
  struct Side {
    double count = 1;
    double work = 0;  // to compute a vector of it, beyond loading that
    bool runs_along_k = true;
    bool is_plain = false;
    bool is_far = false;
    bool is_contiguous_in_results = false;
    std::optional<double> in_place = {};  // beyond each multiply-add, if it can be read so
  };

  Side describe(ir::Val operand, int loop) const;
  std::optional<double> cost_in_place(const analysis::Access& read, int loop, bool is_far) const;
  double packing(const Side& side, bool transposes) const;  // one vector
  double in_panels(double rows, bool packs) const;
  double streamed(double rows) const;

  const analysis::AccessPattern& pattern_;
  const Target& target_;
  DType type_;
  double lanes_;
  double steps_;
  double k_size_;
  Side rows_;
  Side columns_;
};

}  // namespace kiln::cpu
