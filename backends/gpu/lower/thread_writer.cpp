#include "gpu/lower/thread_writer.h"

#include <algorithm>
#include <bit>

#include "gpu/alignment.h"
#include "ir/bounds.h"

namespace kiln::gpu {

using namespace ir;

void ThreadWriter::add_kernel(Op header, const Expr& tasks, int thread_count, const Vals& buffers,
                              const std::function<void()>& body, Vals args) {
  header.code = Opcode::kernel;
  header.loops = {b.loop(0, tasks, "task"), b.loop(0, thread_count, "thread")};
  task = range(tasks).high <= 1 ? Expr(0) : Expr(header.loops[0]);
  thread = header.loops[1];
  threads = thread_count;
  b.add_region(header, std::move(args), [&] {
    for (const Val buffer : buffers) {
      if (!written_.contains(buffer)) b.freeze(buffer);
    }
    activate(always());
    body();
    return Vals{};
  });
  b.append(std::move(header), {});
}

// ---- Conditions ----

Val ThreadWriter::less(const Expr& x, const Expr& y) {
  return b.scalar(Opcode::slt, {b.index(x), b.index(y)});
}

void ThreadWriter::when(Val condition, const std::function<void()>& body) {
  if (condition == always()) return body();
  b.for_loop(0, min(max(b.convert(Opcode::zext, condition, i64), 0), 1), 1, {},
             [&](Val, std::span<const Val>) {
               body();
               return Vals{};
             });
}

// ---- Runs ----

Expr ThreadWriter::lane(int width) {
  if (width == 1) return 0;
  Val& number = lanes_[width];
  if (!number) number = b.loop(0, width, "lane");
  return number;
}

void ThreadWriter::for_each_lane(int width, const std::function<void(int)>& body) {
  number_ = lane(width).as_value();
  width_ = width;
  for (lane_ = 0; lane_ < width; ++lane_) body(lane_);
  number_ = nullptr;
  width_ = 1;
  lane_ = 0;
  places_.clear();
  varying_.clear();
  loaded_.clear();
}

void ThreadWriter::cover(int rows, int columns, int width, int batch,
                         const std::function<void(std::span<const Spot>)>& body) {
  const int runs_in_row = columns / width;
  const int turns = (rows * runs_in_row + threads - 1) / threads;
  const auto take = [&](const Expr& first_turn, int count) {
    std::vector<Spot> spots;
    for (int turn = 0; turn < count; ++turn) {
      const Expr run = (first_turn + turn) * threads + thread;
      spots.push_back({floordiv(run, runs_in_row), mod(run, runs_in_row) * width,
                       less(run, rows * runs_in_row)});
    }
    body(spots);
  };
  if (turns <= batch) return take(0, turns);
  b.for_loop(0, (turns + batch - 1) / batch, 1, {}, [&](Val index, std::span<const Val>) {
    take(Expr(index) * batch, batch);
    return Vals{};
  });
}

// ---- Bodies ----

void ThreadWriter::place(Val loop, const Expr& at) {
  if (!at.uses(number_)) {
    places_.erase(loop);
    return bind_index(loop, at);
  }
  places_[loop] = at;
  bind_index(loop, at.substitute(number_, lane_));
}

Vals ThreadWriter::rewrite(const Op& op) {
  if (number_ && lane_ == 0 && varies(op)) varying_.insert(op.results.begin(), op.results.end());
  if (op.code == Opcode::read || op.code == Opcode::load) return {read(op)};
  if (op.code == Opcode::index) return {b.index(in_this_lane(op.indices[0]))};
  ++nesting_;
  Vals results = copy(op);
  --nesting_;
  return results;
}

// ---- Indices over the lanes ----

// Whether `index` counts the lanes from a multiple of their number, and `size` is such a multiple.
bool ThreadWriter::is_aligned_run(const Expr& index, const Expr& size) const {
  return number_ && index.stride(number_) == Expr(1) && !size.uses(number_) &&
         std::min(alignment_of(index - number_), alignment_of(size)) >= width_;
}

// So each is computed once for a run, and outside the loops that it does not depend on.
Expr ThreadWriter::name_divisions(const Expr& expr) {
  const auto name = [&](const Atom& atom) {
    if (atom.kind != Atom::Kind::floordiv && atom.kind != Atom::Kind::mod) return Expr(atom);
    const Expr dividend = name_divisions(atom.lhs());
    const bool never_carries = is_aligned_run(dividend, atom.rhs()) && range(atom.rhs()).low >= 0;
    const Expr own = never_carries ? Expr(number_) : 0;
    const Expr rest = apply(atom.kind, dividend - own, atom.rhs());
    return (rest.uses(number_) ? rest : b.named(rest)) + (atom.kind == Atom::Kind::mod ? own : 0);
  };
  Expr sum = expr.constant_term();
  for (const Term& term : expr.terms()) {
    Expr part = term.coefficient;
    for (const Atom& atom : term.factors) part = part * name(atom);
    sum = sum + part;
  }
  return sum;
}

// `original`, with the loops that differ between lanes written over the number of the lane.
Expr ThreadWriter::over_lanes(const Expr& original) {
  const Expr spread = rejoin(original.substitute([&](Val value) {
    const auto found = places_.find(value);
    return found == places_.end() ? map(Expr(value)) : found->second;
  }));
  return count_divisions(original) > 0 ? name_divisions(spread) : spread;
}

Expr ThreadWriter::in_this_lane(const Expr& original) {
  return count_divisions(original) > 0 ? over_lanes(original).substitute(number_, lane_)
                                       : rejoin(map(original));
}

// Nothing if it uses a value that each lane computes.
std::optional<Expr> ThreadWriter::in_every_lane(const Expr& original) {
  bool is_computed = false;
  original.for_each_value(
      [&](Val value) { is_computed |= varies(value) && !places_.contains(value); });
  return is_computed ? std::nullopt : std::optional(over_lanes(original));
}

bool ThreadWriter::varies(Val original) const {
  return original->role == Role::carried || places_.contains(original) ||
         varying_.contains(original);
}

bool ThreadWriter::varies(const Op& op) {
  bool uses_varying = false;
  for_each_use(op, [&](Val used) { uses_varying |= varies(used); });
  if (!uses_varying || op.indices.empty() || count_divisions(op.indices[0]) == 0)
    return uses_varying;
  // A quotient may be the same in every lane, though its dividend is not.
  return std::ranges::any_of(op.operands, [&](Val used) { return varies(used); }) ||
         std::ranges::any_of(op.indices, [&](const Expr& index) {
           return in_every_lane(index).value_or(number_).uses(number_);
         });
}

bool ThreadWriter::is_in_range_together(const Expr& subscript, const Expr& size) {
  if (!number_ || lane_ > 0) return true;
  const std::optional<Expr> spread = in_every_lane(subscript);
  return spread && (!spread->uses(number_) || is_aligned_run(*spread, map(size)));
}

// ---- Memory ----

bool ThreadWriter::may_share(const Guard& guard) const {
  return number_ && lane_ == 0 && nesting_ == 0 && guard.is_shared;
}

// An idle thread may as well read what is there anyway, so that the load can be shared or hoisted.
Val ThreadWriter::load_guard(Val buffer, Val guard, const Expr& first, int count) {
  const Interval bounds = range(first);
  const bool is_there =
      bounds.is_bounded() && bounds.low >= 0 && !written_.contains(buffer) &&
      bounds.high <= std::max<std::int64_t>(range(product(buffer->type.shape)).low, 0) - count;
  return is_there ? guard : both(guard, reads);
}

// Each lane's element, or nothing if they do not lie together.
Vals ThreadWriter::load_run(Val buffer, const Expr& original, Val guard) {
  const std::optional<Expr> offset = in_every_lane(original);
  if (!offset) return {};
  const Expr start = offset->substitute(number_, 0);
  std::vector<std::int64_t> distances;
  for (int lane = 0; lane < width_; ++lane) {
    const auto distance = (offset->substitute(number_, lane) - start).as_constant();
    if (!distance || std::abs(*distance) >= width_) return {};
    distances.push_back(*distance);
  }
  const auto [low, high] = std::ranges::minmax(distances);
  const auto count = static_cast<int>(high - low + 1);
  if (!std::has_single_bit(static_cast<unsigned>(count))) return {};
  if (count < width_ && written_.contains(buffer)) return {};  // a lane may need the last's store
  const Expr first = start + low;
  const Val run = b.load(buffer, first, load_guard(buffer, guard, first, count), count);
  Vals elements;
  for (const std::int64_t distance : distances)
    elements.push_back(element_of(run, static_cast<int>(distance - low)));
  return elements;
}

Val ThreadWriter::load(Val buffer, const Expr& offset, const Guard& guard) {
  if (number_ && lane_ == 0)
    loaded_[&offset] = may_share(guard) ? load_run(buffer, offset, guard.value) : Vals();
  if (number_ && !loaded_[&offset].empty()) return loaded_[&offset][lane_];
  const Expr own = in_this_lane(offset);
  return b.load(buffer, own, load_guard(buffer, guard.value, own, 1));
}

void ThreadWriter::store(Val buffer, Val value, const Expr& offset, const Guard& guard) {
  if (!pending_.contains(buffer)) {
    const Val is_stored = both(guard.value, writes);
    const std::optional<Expr> spread = may_share(guard) ? in_every_lane(offset) : std::nullopt;
    if (!spread || spread->stride(number_) != Expr(1))
      return store_run(buffer, {value}, in_this_lane(offset), is_stored);
    pending_[buffer] = {*spread - number_, is_stored};
  }
  PendingStore& run = pending_[buffer];
  run.values.push_back(value);
  if (lane_ + 1 < width_) return;
  store_run(buffer, run.values, run.offset, run.guard);
  pending_.erase(buffer);
}

// ---- Between threads ----

Val ThreadWriter::element_of(Val vector, int lane) {
  return vector->type.lanes == 1 ? vector : b.shuffle(vector, vector, {lane});
}

void ThreadWriter::store_run(Val buffer, const Vals& values, const Expr& offset, Val guard) {
  const Val run = b.join(values);
  b.store(buffer, run, offset, guard == always() ? nullptr : b.broadcast(guard, run->type.lanes));
}

Val ThreadWriter::exchange(Val value, int mask) {
  const auto word = [&](Val bits) {
    return b.append({.code = Opcode::exchange, .operands = {bits}, .axes = {mask}},
                    {Type::scalar(i32)})[0];
  };
  const DType type = bits_type(value->element());
  Val bits = b.convert(Opcode::bitcast, value, type);
  if (type == i64) {
    const Val shift = b.integer(i64, 32);
    const auto half = [&](Val wide) {
      return b.convert(Opcode::zext, word(b.convert(Opcode::itrunc, wide, i32)), i64);
    };
    const Val low = half(bits);
    const Val high = half(b.scalar(Opcode::lshr, {bits, shift}));
    bits = b.scalar(Opcode::bit_or, {low, b.scalar(Opcode::shl, {high, shift})});
  } else {
    bits = b.convert(Opcode::itrunc, word(b.convert(Opcode::zext, bits, i32)), type);
  }
  return b.convert(Opcode::bitcast, bits, value->element());
}

}  // namespace kiln::gpu
