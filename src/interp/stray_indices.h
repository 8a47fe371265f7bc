// Follows each element that a checked read took from outside its tensor, to see if it is used.
// The machine calls this as it runs a nest. ir/indexing.h has the rule.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/indexing.h"

namespace kiln::interp {

class StrayIndices {
 public:
  // `value_of` gives a scalar's present value, or nothing if that is in doubt.
  explicit StrayIndices(std::function<std::optional<ir::Scalar>(ir::Val)> value_of)
      : value_of_(std::move(value_of)) {}

  // The other members are needed only where this returns true.
  bool watch(const ir::Op& nest);

  void run(const ir::Op& op, const std::function<void()>& execute);
  void yield(const ir::Region& region);

  // What `execute` yields does not count.
  void discard(const std::function<void()>& execute);

  // After both regions of the scatter have run at a point.
  void write(const ir::Op& scatter);

  // Throws for the first index that was used.
  void raise() const;

  bool is_in_doubt() const { return is_in_doubt_; }

 private:
  struct Stray {
    const ir::Op* access = nullptr;
    int axis = 0;
    std::int64_t index = 0;
    std::int64_t size = 0;
  };

  Stray behind(ir::Val value) const;
  Stray behind_result(const ir::Op& op);
  Stray own(const ir::Op& access);
  std::optional<ir::Scalar> known(ir::Val value);

  std::function<std::optional<ir::Scalar>(ir::Val)> value_of_;
  std::optional<ir::Indexing> indexing_;
  std::unordered_map<const ir::Op*, std::vector<int>> checked_axes_;
  std::unordered_map<ir::Val, Stray> strays_;
  Stray used_;
  bool is_in_doubt_ = false;
};

}  // namespace kiln::interp
