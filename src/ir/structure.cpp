#include "ir/structure.h"

#include <type_traits>
#include <unordered_map>
#include <utility>

namespace kiln::ir {
namespace {

// Every list goes in with its length, so no two ops give the same numbers.
class Encoder {
 public:
  Structure numbers;

  template <class... Parts>
  void add(const Parts&... parts) {
    (encode(parts), ...);
  }

 private:
  template <class Number>
    requires std::is_integral_v<Number> || std::is_enum_v<Number>
  void encode(Number number) {
    numbers.push_back(static_cast<std::int64_t>(number));
  }

  template <class Item>
  void encode(const std::vector<Item>& list) {
    add(list.size());
    for (const Item& item : list) add(item);
  }

  void encode(Val value) {
    const auto [entry, is_new] = values_.try_emplace(value, values_.size());
    add(entry->second);
    if (!is_new) return;
    const Type& type = value->type;
    add(type.element, type.lanes, type.is_tensor, type.shape, value->begin, value->end);
    if (!type.is_tensor) add(value->role, value->declared.most, value->declared.divisor);
  }

  void encode(const Atom& atom) {
    add(atom.kind);
    atom.operands ? add(atom.lhs(), atom.rhs()) : add(atom.value);
  }

  void encode(const Term& term) { add(term.coefficient, term.factors); }
  void encode(const Expr& expr) { add(expr.constant_term(), expr.terms()); }
  void encode(const Region& region) { add(region.args, region.ops, region.yields); }

  void encode(const Op* op) {
    add(op->code, op->operands, op->indices, op->loops, op->rank, op->step, op->combiners, op->axes,
        op->regions, op->plain_axes, op->bits, op->scan_axis, op->panel_width, op->slot,
        op->is_partial, op->results);
    if (op->is_transposed || op->is_unique) add(true);
  }

  std::unordered_map<Val, std::size_t> values_;
};

}  // namespace

Structure structure_of(const Op& op) {
  Encoder encoder;
  encoder.add(captures(op), &op);
  return std::move(encoder.numbers);
}

}  // namespace kiln::ir
