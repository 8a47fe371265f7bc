// The scf dialect: branches and loops.
#include <fmt/core.h>

#include <algorithm>

#include "frontend/mlir/importer.h"
#include "frontend/mlir/ops.h"
#include "ir/new_sizes.h"

namespace kiln::mlir {
namespace {

using IrTypes = std::vector<ir::Type>;

// Whether the op can run in the body of a tensor op.
bool is_on_scalars(const Operation& op) {
  const auto is_tensor = [](const Variable* variable) { return variable->type.is_tensor; };
  if (op.info->level == Level::tensor || std::ranges::any_of(op.results, is_tensor) ||
      (op.info->level == Level::anywhere && std::ranges::any_of(op.operands, is_tensor)))
    return false;
  return std::ranges::all_of(op.regions, [](const Block& block) {
    return std::ranges::all_of(block.operations, is_on_scalars);
  });
}

// No scalar op can trap, so both branches run.
Vals select_branch(Importer& importer, const Operation& op) {
  std::vector<DType> types;
  for (const Variable* result : op.results) types.push_back(result->type.element);
  const auto choose = [&](Point, const Vals&) {
    ir::Builder& b = importer.b;
    const Val condition = importer.scalar(op, 0);
    Vals results = importer.run_region(op, op.region(0), {}, types, condition);
    if (op.regions.size() == 1 && types.empty()) return results;
    const Vals others = importer.run_region(op, op.region(1), {}, types, b.logical_not(condition));
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = b.select(condition, results[i], others[i]);
    return results;
  };
  return importer.in_body() ? choose({}, {}) : importer.generate({}, types.size(), choose);
}

Vals if_else(Importer& importer, const Operation& op) {
  op.expect_operands(1);
  if (is_on_scalars(op)) return select_branch(importer, op);
  if (importer.in_body()) op.fail("makes a tensor inside a region, which kiln does not support");
  if (op.operand(0).type != Type{i1}) op.fail("needs an i1 as its condition");
  ir::Op branch{.code = Opcode::branch, .operands = {importer.value(op.operand(0))}};
  for (const std::size_t side : {0, 1}) {
    importer.add_region(branch, {}, [&](const Vals&) {
      if (side == 1 && op.regions.size() == 1 && op.results.empty()) return Vals();
      return importer.run_on_tensors(op, op.region(side), {}, types_of(op.results));
    });
  }
  IrTypes types = ir::types_of(branch.regions[0].yields);
  add_new_sizes(importer.b, branch, types, ir::types_of(branch.regions[1].yields));
  return importer.b.append(std::move(branch), types);
}

// Adds the body of `loop`, which has its operands. Returns the types of its state.
IrTypes add_body(Importer& importer, ir::Op& loop, const std::function<Vals(const Vals&)>& step) {
  IrTypes state = ir::types_of(loop.operands);
  do {
    loop.regions.clear();
    importer.add_region(loop, state, step);
  } while (add_new_sizes(importer.b, loop, state, ir::types_of(loop.body().yields)));
  return state;
}

Vals operand_values(const Importer& importer, const Operation& op, std::size_t first) {
  Vals values;
  for (const Variable* operand : std::span(op.operands).subspan(first))
    values.push_back(importer.value(*operand));
  return values;
}

Vals for_loop(Importer& importer, const Operation& op) {
  ir::Builder& b = importer.b;
  const std::vector<Type> carried = types_of(op.results);
  const Type& counter = op.operand(0).type;
  std::vector<Type> operands(3, counter);
  operands.insert(operands.end(), carried.begin(), carried.end());
  if (counter.is_tensor || is_float(counter.element) || counter.element == i1 ||
      types_of(op.operands) != operands)
    op.fail(fmt::format("cannot count and carry {}", text_of(types_of(op.operands))));
  const auto bound = [&](int k) {
    return importer.sizes.read_size(importer.value(op.operand(k)), {});
  };
  const Expr begin = bound(0);
  const Expr end = bound(1);
  const Expr step = bound(2);
  b.require(ir::Relation::at_most, 1, step, "the step of 'scf.for' must be positive");
  ir::Op loop{.code = Opcode::sequence,
              .operands = operand_values(importer, op, 3),
              .indices = {ceildiv(end - begin, step)},
              .symbols = {b.computed_symbol(ir::Role::dimension, "step")}};
  const IrTypes state = add_body(importer, loop, [&](Vals arguments) {
    arguments.insert(arguments.begin(), importer.view({}, [&](Point) {
      return b.cast(b.index(begin + step * loop.symbols[0]), counter.element, /*is_signed=*/true);
    }));
    return importer.run_on_tensors(op, op.region(), arguments, carried);
  });
  return b.append(std::move(loop), state);
}

// The state is what the first region yields: the condition, and then the values that it passes on.
// So that region runs once before the loop, and again at the end of each step.
Vals while_loop(Importer& importer, const Operation& op) {
  std::vector<Type> passed = types_of(op.results);
  passed.insert(passed.begin(), Type{i1});
  const auto test = [&](const Vals& values) {
    return importer.run_on_tensors(op, op.region(0), values, passed);
  };
  if (types_of(op.operands) != types_of(op.region(0).arguments))
    op.fail(fmt::format("cannot start from {}", text_of(types_of(op.operands))));
  ir::Op loop{.code = Opcode::while_loop, .operands = test(operand_values(importer, op, 0))};
  const IrTypes state = add_body(importer, loop, [&](const Vals& now) {
    return test(importer.run_on_tensors(op, op.region(1), {now.begin() + 1, now.end()},
                                        types_of(op.operands)));
  });
  importer.add_region(loop, state, [](const Vals& now) { return Vals{now[0]}; });
  std::ranges::reverse(loop.regions);
  const Vals last = importer.b.append(std::move(loop), state);
  return {last.begin() + 1, last.end()};
}

constexpr OpInfo kScfOps[] = {
    {"scf.if", "% ->? $results ; {} else? {} ;", Level::anywhere, if_else},
    {"scf.for", "*for", Level::tensor, for_loop},
    {"scf.while", "*while", Level::tensor, while_loop},
    {"scf.yield", "%... :? $each ;", Level::terminator},
    {"scf.condition", "( % ) *passed", Level::terminator},
};

}  // namespace

std::span<const OpInfo> scf_ops() { return kScfOps; }

}  // namespace kiln::mlir
