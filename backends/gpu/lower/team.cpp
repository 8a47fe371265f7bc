#include "gpu/lower/team.h"

#include <algorithm>

#include "ir/combiner.h"

namespace kiln::gpu {

using namespace ir;

namespace {

constexpr std::size_t kMostPartsAtOnce = 16;  // buffers of up to 2 KiB

}  // namespace

Team::Team(ThreadWriter& writer, int size, int stride)
    : w_(writer),
      stride_(stride),
      span_(size * stride),
      unit_(std::max(writer.chip.subgroup, stride)) {}

Val Team::has_bit(int mask) { return w_.less(0, mod(floordiv(w_.thread, mask), 2)); }

Val Team::allocate_parts(DType type) {
  return spans_subgroups() ? w_.b.alloc(type, {w_.threads / unit_ * stride_}, "parts") : nullptr;
}

void Team::store_part(Val parts, Val value) {
  w_.store_run(parts, {value}, floordiv(w_.thread, unit_) * stride_ + mod(w_.thread, stride_),
               w_.less(mod(w_.thread, unit_), stride_));
}

Val Team::load_part(Val parts, int number) {
  const Expr unit = floordiv(w_.thread, span_) * (span_ / unit_) + number;
  return w_.b.load(parts, unit * stride_ + mod(w_.thread, stride_));
}

Vals Team::join(Vals values, const Merge& merge, bool is_memory_free) {
  for (int mask = stride_; mask < std::min(span_, unit_); mask *= 2) {
    Vals others;
    for (const Val value : values) others.push_back(w_.exchange(value, mask));
    values = merge(values, others, has_bit(mask));
  }
  if (!spans_subgroups()) return values;

  std::vector<Vals> units(span_ / unit_);
  for (std::size_t first = 0; first < values.size(); first += kMostPartsAtOnce) {
    // These buffers take the memory of the last ones.
    if (!is_memory_free || first > 0) w_.b.barrier();
    Vals buffers;
    for (std::size_t k = first; k < std::min(first + kMostPartsAtOnce, values.size()); ++k)
      store_part(buffers.emplace_back(allocate_parts(values[k]->element())), values[k]);
    w_.b.barrier();
    for (int number = 0; number < std::ssize(units); ++number) {
      for (const Val parts : buffers) units[number].push_back(load_part(parts, number));
    }
  }
  values = units[0];
  for (const Vals& others : std::span(units).subspan(1))
    values = merge(values, others, w_.b.integer(i1, 0));
  return values;
}

Team::Prefix Team::prefix(Val value, Opcode combiner, Val parts) {
  Builder& b = w_.b;
  const Val nothing = b.constant(identity(combiner, value->element()));
  Prefix found{nothing, value};
  for (int mask = stride_; mask < std::min(span_, unit_); mask *= 2) {
    const Val other = w_.exchange(found.all, mask);
    const Val is_later = has_bit(mask);
    found.before = b.select(is_later, b.scalar(combiner, {other, found.before}), found.before);
    found.all = b.scalar(
        combiner, {b.select(is_later, other, found.all), b.select(is_later, found.all, other)});
  }
  if (!parts) return found;

  b.barrier();
  store_part(parts, found.all);
  b.barrier();
  Prefix units{nothing, nothing};
  for (int number = 0; number < span_ / unit_; ++number) {
    units.all = b.scalar(combiner, {units.all, load_part(parts, number)});
    const Val is_earlier = w_.less(number, floordiv(mod(w_.thread, span_), unit_));
    units.before = b.select(is_earlier, units.all, units.before);
  }
  return {b.scalar(combiner, {units.before, found.before}), units.all};
}

}  // namespace kiln::gpu
