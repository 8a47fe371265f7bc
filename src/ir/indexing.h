// Which subscripts must be in range.
//
// A checked read or scatter is one that a user wrote with no `else`. If a subscript of it comes
// from data and is out of range, the call fails, unless the body discards the element. If a
// subscript is out of range at every point, the program does not compile.
#pragma once

#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "ir/bounds.h"
#include "ir/ir.h"

namespace kiln::ir {

// The reads of one loop nest and, if it is a scatter, its write.
class Indexing {
 public:
  explicit Indexing(const Op& nest);

  const std::vector<const Op*>& accesses() const { return accesses_; }

  // Those whose subscript comes from an element or a scalar argument. A `size` that gives the nest
  // or the tensor its shape is not data to a read, so padding may be as wide as an argument says.
  std::vector<int> data_axes(const Op& access) const;

  std::optional<int> axis_always_outside(const Op& access, const Prover& prover) const;

  // Whether `value` depends on the element that the scatter replaces. Only the scatter itself can
  // compute such a value, so no check may rely on one.
  bool depends_on_old(Val value) const { return from_old_.contains(value); }

  // Whether `op` is a select that discards its other operand, as far as checks go.
  bool discards(const Op& op) const {
    return op.code == Opcode::select && !depends_on_old(op.operands[0]);
  }

  // Whether `op` is a sum in an attention, where an operand of -inf discards the other.
  bool may_remove(const Op& op) const {
    return nest_.code == Opcode::attention && op.code == Opcode::add &&
           is_float(op.result()->element());
  }

 private:
  void follow(const Op& op);
  bool is_data(Val value, const Op& access) const;

  const Op& nest_;
  std::vector<const Op*> accesses_;
  Vals loops_;  // at any depth
  std::unordered_set<Val> from_elements_;
  std::unordered_set<Val> from_old_;
};

std::vector<Expr> subscripts_of(const Op& access);

bool has_checked_access(const Op& op);

// "an index is out of range for axis 0 of 'table'"
std::string describe_stray_index(const Op& access, int axis);

// "<message>: the index is 977, but the size is 53"
std::string with_index_and_size(const std::string& message, std::int64_t index, std::int64_t size);

// Every read gives zero outside its tensor, and every scatter skips such a place.
Function without_index_checks(const Function& function);

}  // namespace kiln::ir
