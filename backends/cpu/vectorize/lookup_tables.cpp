#include "cpu/vectorize/lookup_tables.h"

#include <algorithm>

namespace kiln::cpu {
namespace {

using namespace ir;

std::vector<int> repeating_picks(int lanes) {
  std::vector<int> picks(lanes);
  for (int lane = 0; lane < lanes; ++lane) picks[lane] = lane / kTableLanes;
  return picks;
}

// If `vector` is constant within each table: a lane for each table, or one scalar for them all.
Val one_for_each_table(Val vector) {
  const int lanes = vector->type.lanes;
  const bool repeats = vector->is(Opcode::shuffle) &&
                       vector->def->operands[0]->type.lanes == lanes / kTableLanes &&
                       vector->def->axes == repeating_picks(lanes);
  return repeats || vector->is(Opcode::broadcast) ? vector->def->operands[0] : nullptr;
}

struct TableRead {
  Val table = nullptr;
  Val keys = nullptr;
};

TableRead as_table_read(Builder& b, Val vector) {
  if (vector->is(Opcode::lookup)) return {vector->def->operands[0], vector->def->operands[1]};
  if (!vector->is(Opcode::bit_and) || vector->element() != i32) return {};
  for (const int side : {0, 1}) {
    const Val mask = one_for_each_table(vector->def->operands[side]);
    if (mask && mask->as_constant() == Scalar::integer(i32, kTableLanes - 1)) {
      return {b.scalar(Opcode::bit_and, {b.iota(i32, vector->type.lanes), mask}),
              vector->def->operands[1 - side]};
    }
  }
  return {};
}

Val applied_to(Builder& b, const Op& op, Vals operands) {
  return scalar_op(op.code).is_conversion()
             ? b.convert(op.code, operands[0], op.result()->element())
             : b.scalar(op.code, std::move(operands));
}

}  // namespace

Val through_table(Builder& b, Val value) {
  const int lanes = value->type.lanes;
  if (lanes % kTableLanes != 0 || !value->def || !is_scalar_op(value->def->code)) return value;
  const Op& op = *value->def;
  Vals operands = op.operands;

  // What repeats is computed before it is spread, which keeps it in sight for the next op.
  if (std::ranges::all_of(operands, one_for_each_table)) {
    std::ranges::transform(operands, operands.begin(), one_for_each_table);
    const Val few = applied_to(b, op, std::move(operands));
    return few->type.lanes == 1 ? b.broadcast(few, lanes)
                                : b.shuffle(few, few, repeating_picks(lanes));
  }

  if (size_of(value->element()) != 4) return value;
  Val keys = nullptr;
  for (Val& operand : operands) {
    if (one_for_each_table(operand)) continue;
    const TableRead read = as_table_read(b, operand);
    if (!read.table || (keys && keys != read.keys)) return value;
    operand = read.table;
    keys = read.keys;
  }
  const Val table = b.broadcast(applied_to(b, op, std::move(operands)), lanes);
  return b.append({.code = Opcode::lookup, .operands = {table, keys}}, {value->type})[0];
}

}  // namespace kiln::cpu
