#include "ir/running_total.h"

#include "ir/combiner.h"

namespace kiln::ir {

std::optional<RunningTotal> as_running_total(const Op& scan) {
  if (scan.code != Opcode::scan || scan.results.size() != 1) return std::nullopt;
  const Val total = scan.body().args[0];
  const auto from_total = with_dependents({total}, scan.body());

  RunningTotal running{};
  Val step = scan.body().yields[0];
  if (step->is(Opcode::select)) {
    const Vals& choice = step->def->operands;
    if (!choice[0]->is(Opcode::eq) || choice[0]->def->operands[0] != scan.loops.back() ||
        choice[0]->def->operands[1]->as_constant() != Scalar{i64, 0})
      return std::nullopt;
    running.is_first = choice[0];
    running.first = choice[1] == total ? nullptr : choice[1];
    step = choice[2];
  }
  if (!step->def || step->def->operands.size() != 2 || is_small_float(total->element()) ||
      !is_combiner(step->def->code, total->element()) || is_arg_combiner(step->def->code))
    return std::nullopt;
  const Vals& operands = step->def->operands;
  running.combiner = step->def->code;
  running.term = operands[operands[0] == total ? 1 : 0];
  // Of two zeros these keep the first, so their operands cannot change places.
  const bool is_ordered = running.combiner == Opcode::maxnum || running.combiner == Opcode::minnum;
  if ((operands[0] != total && (is_ordered || operands[1] != total)) ||
      from_total.contains(running.term) || from_total.contains(running.first))
    return std::nullopt;
  return running;
}

}  // namespace kiln::ir
