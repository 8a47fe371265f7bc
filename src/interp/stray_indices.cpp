#include "interp/stray_indices.h"

#include <cmath>
#include <utility>

namespace kiln::interp {

using namespace ir;

bool StrayIndices::watch(const Op& nest) {
  checked_axes_.clear();
  strays_.clear();
  if (!has_checked_access(nest)) return false;
  indexing_.emplace(nest);
  for (const Op* access : indexing_->accesses()) {
    if (std::vector<int> axes = indexing_->data_axes(*access); access->is_checked && !axes.empty())
      checked_axes_[access] = std::move(axes);
  }
  return !checked_axes_.empty();
}

void StrayIndices::run(const Op& op, const std::function<void()>& execute) {
  const Stray before = std::exchange(used_, {});
  execute();
  const Stray inside = std::exchange(used_, before);
  const Stray stray = inside.access ? inside : behind_result(op);
  for (const Val result : op.results) {
    if (stray.access) {
      strays_[result] = stray;
    } else if (!strays_.empty()) {
      strays_.erase(result);
    }
  }
}

void StrayIndices::yield(const Region& region) {
  for (const Val value : region.yields) {
    if (!used_.access) used_ = behind(value);
  }
}

void StrayIndices::discard(const std::function<void()>& execute) {
  const Stray before = used_;
  execute();
  used_ = before;
}

void StrayIndices::write(const Op& scatter) {
  const Stray stray = own(scatter);
  if (used_.access || !stray.access) return;
  Val value = scatter.body().yields[0];
  while (value->def && indexing_->discards(*value->def) && indexing_->depends_on_old(value)) {
    const std::optional<Scalar> condition = known(value->def->operands[0]);
    if (!condition) return;
    value = value->def->operands[condition->bits ? 1 : 2];
  }
  if (value != scatter.body().args[0]) used_ = stray;
}

void StrayIndices::raise() const {
  if (!used_.access) return;
  throw Error(
      Error::Kind::assertion,
      with_index_and_size(describe_stray_index(*used_.access, used_.axis), used_.index, used_.size),
      used_.access->location.source());
}

StrayIndices::Stray StrayIndices::behind(Val value) const {
  const auto found = strays_.find(value);
  return found == strays_.end() ? Stray() : found->second;
}

StrayIndices::Stray StrayIndices::behind_result(const Op& op) {
  const Vals& in = op.operands;
  Stray stray;
  if (!op.regions.empty()) {
    // The machine skips control flow that a doubtful value steers.
    for (const Val used : captures(op)) {
      if (!used->type.is_tensor && !is_float(used->element()) && has_checked_access(op))
        known(used);
      if (!stray.access) stray = behind(used);
    }
    return stray;
  }
  for_each_use(op, [&](Val used) { stray = stray.access ? stray : behind(used); });
  if (!stray.access) return own(op);
  if (indexing_->discards(op) && !behind(in[0]).access) {
    const std::optional<Scalar> condition = known(in[0]);
    return condition ? behind(in[condition->bits ? 1 : 2]) : Stray();
  }
  for (std::size_t k = 0; indexing_->may_remove(op) && k < in.size(); ++k) {
    if (const auto term = value_of_(in[k]); term && term->as_double() == -INFINITY)
      return behind(in[k]);
  }
  return stray;
}

StrayIndices::Stray StrayIndices::own(const Op& access) {
  const auto found = checked_axes_.find(&access);
  if (found == checked_axes_.end()) return {};
  bool is_known = true;
  const auto evaluate = [&](const Expr& expr) {
    return expr.evaluate([&](Val value) {
      const std::optional<Scalar> number = known(value);
      is_known &= number.has_value();
      return number ? number->as_signed() : 0;
    });
  };
  for (const int axis : found->second) {
    const std::int64_t index = evaluate(subscripts_of(access)[axis]);
    const std::int64_t size = evaluate(access.operands[0]->type.shape[axis]);
    if (is_known && (index < 0 || index >= size)) return {&access, axis, index, size};
  }
  return {};
}

std::optional<Scalar> StrayIndices::known(Val value) {
  const std::optional<Scalar> number = value_of_(value);
  is_in_doubt_ |= !number;
  return number;
}

}  // namespace kiln::interp
