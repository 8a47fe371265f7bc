#include "gpu/lower/nest_writer.h"

#include "passes/tile/workload.h"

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

NestWriter::NestWriter(Job job_to_do)
    : ThreadWriter(job_to_do.builder, job_to_do.chip()), job(std::move(job_to_do)) {
  for (const auto& [symbol, divisor] : job.multiples) bind_index(symbol, job.sized(symbol));
  for (const auto& [result, buffer] : job.buffers) written_.insert(buffer);
  for (const Stage& stage : job.schedule.stages) {
    for (const Access& access : stage.pattern.reads()) accesses_[access.read] = &access;
  }
}

void NestWriter::write_kernel(const Expr& tasks, int thread_count, const std::string& description,
                              const std::function<void()>& body) {
  const passes::Workload work = passes::estimate_workload(job.schedule, job.options.target);
  Vals buffers;
  for (const auto& [read, access] : accesses_) buffers.push_back(job.outer.map(access->tensor()));
  add_kernel({.indices = {work.instructions, work.bytes, work.flops}, .text = description},
             tasks * job.applies, thread_count, buffers, body);
}

Position NestWriter::locate(const Shape& extents, const Expr& first, int width) {
  if (extents.size() < 2) return Position(extents.size(), first + lane(width));
  Position position(extents.size());
  Expr rest = floordiv(first, width);
  for (std::size_t d = extents.size() - 1; d > 0; --d) {
    // Where a loop is empty no point is used, so it may as well divide by 1.
    const Expr count = max(floordiv(extents[d], d + 1 == extents.size() ? width : 1), 1);
    const Expr next = b.named(floordiv(rest, count));
    position[d] = b.named(mod(rest, count));
    rest = next;
  }
  position[0] = rest;
  position.back() = position.back() * width + lane(width);
  return position;
}

void NestWriter::enter(const Stage& stage, const Position& position) {
  for (const Val loop : stage.op().loops) place(loop, 0);
  for (std::size_t p = 0; p < stage.loops.size(); ++p)
    place(stage.op().loops[stage.loops[p]], position[p]);
}

void NestWriter::preload(const Stage& stage) {
  if (!early_reads_.contains(&stage)) early_reads_[&stage] = early_reads_of(stage, job.schedule);
  inline_region(early_reads_[&stage]);
}

void NestWriter::finish_point(const Position& position) {
  for (const Stage& stage : job.schedule.stages) {
    enter(stage, position);
    const Val value = compute(stage.op().body());
    at_point_[stage.op().result()] = value;
    store_result(stage, stage.op().result(), value);
  }
}

Val NestWriter::read(const Op& op) {
  const Access& access = *accesses_.at(&op);
  const Val tensor = access.tensor();
  if (!job.schedule.producer_of(tensor)) return load(job.outer.map(tensor), access, op.indices);
  varying_.insert(op.result());
  const Val is_inside = in_bounds(tensor, access, op.indices).value;
  return b.select(is_inside, read_member(access), b.constant({tensor->element(), 0}));
}

Val NestWriter::read_member(const Access& access) { return at_point_.at(access.tensor()); }

NestWriter::Guard NestWriter::in_bounds(Val tensor, const Access& access,
                                        const Position& subscripts) {
  Guard guard{always(), true};
  for (const int axis : access.unproven) {
    const Expr& size = tensor->type.shape[axis];
    guard.value = both(guard.value, b.in_range(map(subscripts[axis]), max(map(size), 0)));
    guard.is_shared &= is_in_range_together(subscripts[axis], size);
  }
  return guard;
}

Val NestWriter::load(Val buffer, const Access& access, const Position& subscripts) {
  return ThreadWriter::load(buffer, access.offset, in_bounds(buffer, access, subscripts));
}

void NestWriter::store(Val buffer, Val value, const Access& access, const Position& subscripts) {
  ThreadWriter::store(buffer, value, access.offset, in_bounds(buffer, access, subscripts));
}

void NestWriter::store_result(const Stage& stage, Val result, Val value) {
  if (job.buffers.contains(result)) store(job.buffers.at(result), value, stage.pattern.store());
}

}  // namespace kiln::gpu
