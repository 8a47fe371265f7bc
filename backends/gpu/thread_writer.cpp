#include "gpu/thread_writer.h"

#include <algorithm>
#include <bit>

#include "gpu/alignment.h"
#include "ir/bounds.h"
#include "passes/combine.h"

namespace kiln::gpu {

using namespace ir;
using analysis::Access;
using passes::Stage;

namespace {

// The reads of `stage` that wait for nothing of the group's, with what their subscripts need.
Region early_reads_of(const Stage& stage, const passes::ScheduledGroup& schedule) {
  const Region& body = stage.op().body();
  if (stage.op().code == Opcode::scatter) return {};
  Region early;
  std::unordered_set<Val> late(body.args.begin(), body.args.end());
  for (const Op* op : body.ops) {
    bool is_late =
        !op->regions.empty() || (op->code == Opcode::read && schedule.producer_of(op->operands[0]));
    for_each_use(*op, [&](Val used) { is_late |= late.contains(used); });
    is_late ? late.insert(op->results.begin(), op->results.end()) : early.ops.push_back(op);
  }
  keep_needed_ops(early, [](const Op& op) { return op.code == Opcode::read; });
  return early;
}

}  // namespace

ThreadWriter::ThreadWriter(Job job_to_do) : Rewriter(job_to_do.builder), job(std::move(job_to_do)) {
  for (const auto& [symbol, divisor] : job.multiples) bind_index(symbol, job.sized(symbol));
  for (const Stage& stage : job.schedule.stages) {
    for (const Access& access : stage.pattern.reads()) accesses_[access.read] = &access;
  }
}

void ThreadWriter::write_kernel(const Expr& tasks, int thread_count, const std::string& description,
                                const std::function<void()>& body,
                                std::optional<passes::Workload> work) {
  if (!work) work = passes::estimate_workload(job.schedule, job.options.target);
  Op kernel{.code = Opcode::kernel,
            .indices = {work->instructions, work->bytes, work->flops},
            .loops = {b.loop(0, tasks * job.applies, "task"), b.loop(0, thread_count, "thread")},
            .text = description};
  task = tasks == 1 ? Expr(0) : Expr(kernel.loops[0]);
  thread = kernel.loops[1];
  threads = thread_count;
  b.add_region(kernel, {}, [&] {
    for (const auto& [read, access] : accesses_) {
      const Val buffer = job.outer.map(access->tensor());
      if (!job.schedule.producer_of(access->tensor()) && !job.writes(buffer)) b.freeze(buffer);
    }
    activate(always());
    body();
    return Vals{};
  });
  if (skips_work_) kernel.indices = {work->instructions, 0, 0};
  b.append(std::move(kernel), {});
}

// ---- Indices and conditions ----

Expr ThreadWriter::named(const Expr& expr) {
  if (expr.as_constant()) return expr;
  const std::int64_t alignment = alignment_of(expr);
  return Expr(b.index(floordiv(expr, alignment))) * alignment;
}

Position ThreadWriter::locate(const Shape& extents, const Expr& first, int width) {
  if (extents.size() < 2) return Position(extents.size(), first + lane(width));
  Position position(extents.size());
  Expr rest = floordiv(first, width);
  for (std::size_t d = extents.size() - 1; d > 0; --d) {
    // Where a loop is empty no point is used, so it may as well divide by 1.
    const Expr count = max(floordiv(extents[d], d + 1 == extents.size() ? width : 1), 1);
    const Expr next = named(floordiv(rest, count));
    position[d] = named(mod(rest, count));
    rest = next;
  }
  position[0] = rest;
  position.back() = position.back() * width + lane(width);
  return position;
}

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
  lane(width);
  width_ = width;
  for (lane_ = 0; lane_ < width; ++lane_) {
    body(lane_);
    at_point_.clear();
  }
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
  if (width_ == 1 || !at.uses(lanes_[width_])) {
    places_.erase(loop);
    return bind_index(loop, at);
  }
  places_[loop] = at;
  bind_index(loop, at.substitute(lanes_[width_], lane_));
}

void ThreadWriter::enter(const Stage& stage, const Position& position) {
  for (const Val loop : stage.op().loops) place(loop, 0);
  for (std::size_t p = 0; p < stage.loops.size(); ++p)
    place(stage.op().loops[stage.loops[p]], position[p]);
}

void ThreadWriter::preload(const Stage& stage) {
  if (!early_reads_.contains(&stage)) early_reads_[&stage] = early_reads_of(stage, job.schedule);
  inline_region(early_reads_[&stage]);
}

void ThreadWriter::finish_point(const Position& position, Val first) {
  for (const Stage& stage : job.schedule.stages) {
    enter(stage, position);
    const Val value = first ? std::exchange(first, nullptr) : compute(stage.op().body());
    at_point_[stage.op().result()] = value;
    store_result(stage, stage.op().result(), value);
  }
}

Vals ThreadWriter::rewrite(const Op& op) {
  if (width_ > 1 && lane_ == 0) {
    bool is_varying = op.code == Opcode::read && job.schedule.producer_of(op.operands[0]);
    for_each_use(op, [&](Val used) { is_varying |= varies(used); });
    if (is_varying) varying_.insert(op.results.begin(), op.results.end());
  }
  if (const auto found = given.find(&op); found != given.end()) return {found->second};
  if (op.code == Opcode::read) return {read(*accesses_.at(&op))};
  if (op.regions.empty()) return copy(op);
  ++nesting_;
  Vals results = op.code == Opcode::lanes ? sum_in_order(op) : copy(op);
  --nesting_;
  return results;
}

// A sum in the body of an attention runs in order.
Vals ThreadWriter::sum_in_order(const Op& op) {
  const Val loop = op.loops[0];
  return b.for_loop(map(loop->begin), map(loop->end), 1, map(op.operands),
                    [&](Val index, std::span<const Val> accumulators) {
                      place(loop, index);
                      Vals next = inline_region(op.body());
                      for (std::size_t k = 0; k < next.size(); ++k)
                        next[k] = passes::combine(b, op.combiners[k], accumulators.subspan(k),
                                                  next[k])[0];
                      return next;
                    });
}

Val ThreadWriter::read(const Access& access) {
  const Val tensor = access.tensor();
  if (!job.schedule.producer_of(tensor))
    return load(job.outer.map(tensor), access, access.read->indices);
  const Val is_inside = in_bounds(tensor->type.shape, access, access.read->indices);
  return b.select(is_inside, read_member(access), b.constant({tensor->element(), 0}));
}

Val ThreadWriter::read_member(const Access& access) { return at_point_.at(access.tensor()); }

// ---- Memory ----

bool ThreadWriter::varies(Val original) const {
  return original->role == Role::carried || places_.contains(original) ||
         varying_.contains(original);
}

// `original` over the number of the lane. Nothing if it uses a value that each lane computes.
std::optional<Expr> ThreadWriter::in_every_lane(const Expr& original) const {
  bool is_computed = false;
  Expr spread = original.substitute([&](Val value) {
    if (const auto found = places_.find(value); found != places_.end()) return found->second;
    is_computed |= varies(value);
    return map(Expr(value));
  });
  return is_computed ? std::nullopt : std::optional(std::move(spread));
}

// The offset in every lane, if all of them are in range or none is.
std::optional<Expr> ThreadWriter::run_offset(Val buffer, const Access& access,
                                             const Position& subscripts) const {
  if (width_ == 1 || nesting_ > 0) return std::nullopt;
  const Val number = lanes_.at(width_);
  for (const int axis : access.unproven) {
    const std::optional<Expr> subscript = in_every_lane(subscripts[axis]);
    if (!subscript) return std::nullopt;
    if (subscript->uses(number) &&
        (subscript->stride(number) != Expr(1) || alignment_of(*subscript - number) < width_ ||
         alignment_of(map(buffer->type.shape[axis])) < width_))
      return std::nullopt;
  }
  const std::optional<Expr> offset = in_every_lane(access.offset);
  return offset ? std::optional(rejoin(*offset)) : std::nullopt;
}

Val ThreadWriter::in_bounds(const Shape& shape, const Access& access, const Position& subscripts) {
  Val guard = always();
  for (const int axis : access.unproven)
    guard = both(guard, b.in_range(map(subscripts[axis]), max(map(shape[axis]), 0)));
  return guard;
}

// An idle thread may as well read what is there anyway, so that the load can be shared or hoisted.
Val ThreadWriter::load_guard(Val buffer, const Access& access, const Position& subscripts,
                             const Expr& first, int count) {
  const Val guard = in_bounds(buffer->type.shape, access, subscripts);
  const Interval bounds = range(first);
  const bool is_there =
      bounds.is_bounded() && bounds.low >= 0 && !job.writes(buffer) &&
      bounds.high <= std::max<std::int64_t>(range(product(buffer->type.shape)).low, 0) - count;
  return is_there ? guard : both(guard, reads);
}

// Each lane's element, or nothing if they do not lie together.
Vals ThreadWriter::load_run(Val buffer, const Access& access, const Position& subscripts,
                            const Expr& displacement) {
  const std::optional<Expr> offset = run_offset(buffer, access, subscripts);
  if (!offset) return {};
  const Val number = lanes_[width_];
  const Expr start = offset->substitute(number, 0);
  std::vector<std::int64_t> distances;
  for (int lane = 0; lane < width_; ++lane) {
    const auto distance = (offset->substitute(number, lane) - start).as_constant();
    if (!distance || std::abs(*distance) >= width_) return {};
    distances.push_back(*distance);
  }
  const auto [low, high] = std::ranges::minmax(distances);
  const auto count = static_cast<int>(high - low + 1);
  if (!std::has_single_bit(static_cast<unsigned>(count))) return {};
  if (count < width_ && job.writes(buffer)) return {};  // a lane may need the last one's store
  const Expr first = start + low + displacement;
  const Val run =
      b.load(buffer, first, load_guard(buffer, access, subscripts, first, count), count);
  Vals elements;
  for (const std::int64_t distance : distances)
    elements.push_back(element_of(run, static_cast<int>(distance - low)));
  return elements;
}

Val ThreadWriter::load(Val buffer, const Access& access, const Position& subscripts,
                       const Expr& displacement) {
  if (width_ > 1 && lane_ == 0)
    loaded_[&access] = load_run(buffer, access, subscripts, displacement);
  if (width_ > 1 && !loaded_[&access].empty()) return loaded_[&access][lane_];
  const Expr offset = rejoin(map(access.offset)) + displacement;
  return b.load(buffer, offset, load_guard(buffer, access, subscripts, offset, 1));
}

void ThreadWriter::store(Val buffer, Val value, const Access& access, const Position& subscripts,
                         const Expr& displacement) {
  if (!pending_.contains(buffer)) {
    const Val guard = both(in_bounds(buffer->type.shape, access, subscripts), writes);
    const Expr first = rejoin(map(access.offset)) + displacement;
    const auto offset = lane_ == 0 ? run_offset(buffer, access, subscripts) : std::nullopt;
    if (!offset || offset->stride(lanes_[width_]) != Expr(1))
      return store_run(buffer, {value}, first, guard);
    pending_[buffer] = {first, guard};
  }
  PendingStore& run = pending_[buffer];
  run.values.push_back(value);
  if (lane_ + 1 < width_) return;
  store_run(buffer, run.values, run.offset, run.guard);
  pending_.erase(buffer);
}

void ThreadWriter::store_result(const Stage& stage, Val result, Val value) {
  if (job.buffers.contains(result)) store(job.buffers.at(result), value, stage.pattern.store());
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
