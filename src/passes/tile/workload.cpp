#include "passes/tile/workload.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

int flops_of(const Op& op) {
  if (!is_scalar_op(op.code) || !is_float(op.result()->element())) return 0;
  if (op.code == Opcode::select || scalar_op(op.code).is_conversion()) return 0;
  return op.code == Opcode::fma ? 2 : 1;
}

// An extent that depends on other loops counts as its first value.
Expr iterations(const Op& nest) { return without_loops(product(extents(nest.loops))); }

}  // namespace

Workload estimate_workload(const ScheduledGroup& schedule, const Target& target) {
  constexpr std::int64_t kFraction = 16;  // instructions per point are counted in sixteenths
  Workload work;
  std::map<int, Expr> bytes_read;  // by tensor
  for (const Stage& stage : schedule.stages) {
    const Op& op = stage.op();
    Expr count = iterations(op);
    if (op.code == Opcode::attention) {
      Shape scores = extents(op.loops);
      if (schedule.attention->column >= 0) scores[schedule.attention->column] = 1;
      count = count + product(scores) * schedule.attention->head_size();
    }
    const bool is_contraction = !stage.k_loops.empty();
    const double per_point =
        is_contraction ? 2.0 / target.lanes()
                       : stage.pattern.cost_per_point(stage.lane < 0 ? -1 : stage.loops[stage.lane],
                                                      target.lanes());
    work.instructions =
        work.instructions + count * static_cast<std::int64_t>(std::ceil(per_point * kFraction));

    int flops = op.code == Opcode::reduce && is_float(op.result()->element()) ? 1 : 0;
    const Dependence dependence(op);
    for (const Op* inner : op.body().ops) {
      const bool is_hoisted =
          stage.lane >= 0 && !dependence.depends(inner->result(), stage.loops[stage.lane]);
      flops += is_hoisted ? 0 : flops_of(*inner);
    }
    work.flops = work.flops + count * (is_contraction ? 2 : flops);

    for (const Access& access : stage.pattern.reads()) {
      const Val tensor = access.tensor();
      if (schedule.producer_of(tensor)) continue;
      Expr& bytes = bytes_read[tensor->id];
      bytes = max(bytes, min(product(tensor->type.shape), count) * size_of(tensor->element()));
    }
  }
  work.instructions = floordiv(work.instructions, kFraction);
  for (const auto& entry : bytes_read) work.bytes = work.bytes + entry.second;
  for (const Val tensor : schedule.group.body().yields) {
    const Expr count =
        tensor->is(Opcode::scatter) ? iterations(*tensor->def) : product(tensor->type.shape);
    work.bytes_written = work.bytes_written + count * size_of(tensor->element());
  }
  work.bytes = work.bytes + work.bytes_written;
  return work;
}

}  // namespace kiln::passes
