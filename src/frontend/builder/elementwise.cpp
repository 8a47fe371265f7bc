// Operators, math functions and conversions, each defined once for indices, scalars and tensors.
#include <fmt/core.h>

#include <algorithm>

#include "frontend/builder/emitter.h"
#include "frontend/builder/nest.h"
#include "ir/fold.h"

namespace kiln::frontend {
namespace {

using ir::Expr;
using ir::Opcode;
using ir::Val;
using ir::Vals;
using Op = Opcode;

Val zero_like(ir::Builder& b, Val x) { return b.constant({x->element(), 0}); }

Val negate(ir::Builder& b, const Vals& x) { return b.scalar(Op::sub, {zero_like(b, x[0]), x[0]}); }

Val magnitude(ir::Builder& b, const Vals& x) { return b.scalar(Op::smax, {x[0], negate(b, x)}); }

Val complement(ir::Builder& b, const Vals& x) {
  return b.scalar(Op::bit_xor, {x[0], b.integer(x[0]->element(), -1)});
}

Val differs(ir::Builder& b, const Vals& x) { return b.logical_not(b.scalar(Op::oeq, x)); }

// Whether truncating division rounded up: the remainder and the divisor have opposite signs.
Val rounded_up(ir::Builder& b, const Vals& x) {
  const Val zero = zero_like(b, x[0]);
  const Val rest = b.scalar(Op::srem, x);
  return b.select(b.scalar(Op::slt, {x[1], zero}), b.scalar(Op::sgt, {rest, zero}),
                  b.scalar(Op::slt, {rest, zero}));
}

Val floor_divide(ir::Builder& b, const Vals& x) {
  const Val borrow = b.convert(Op::zext, rounded_up(b, x), x[0]->element());
  return b.scalar(Op::sub, {b.scalar(Op::sdiv, x), borrow});
}

Val floor_remainder(ir::Builder& b, const Vals& x) {
  const Val correction = b.select(rounded_up(b, x), x[1], zero_like(b, x[0]));
  return b.scalar(Op::add, {b.scalar(Op::srem, x), correction});
}

// What an operation does to one class of types: one scalar op, a few, or nothing.
struct Meaning {
  constexpr Meaning() = default;
  constexpr Meaning(Opcode single) : code(single) {}
  constexpr Meaning(Val (&several)(ir::Builder&, const Vals&)) : expand(several) {}

  std::optional<Opcode> code;
  Val (*expand)(ir::Builder&, const Vals&) = nullptr;
};

struct Rule {
  std::string_view name;
  std::size_t arity;
  Meaning floats;
  Meaning integers;
  Meaning booleans;
  Expr (*indices)(const Expr&, const Expr&) = nullptr;  // the second is the first, if alone
};

Expr negate_index(const Expr& x, const Expr&) { return -x; }
Expr subtract_indices(const Expr& x, const Expr& y) { return x - y; }

// clang-format off
constexpr Rule kRules[] = {
    // name  arity  floats        integers         booleans     indices
    {"+",       2, Op::add,      Op::add,         {},          ir::operator+},
    {"-",       2, Op::sub,      Op::sub,         {},          subtract_indices},
    {"-",       1, Op::neg,      negate,          {},          negate_index},
    {"*",       2, Op::mul,      Op::mul,         {},          ir::operator*},
    {"/",       2, Op::div,      floor_divide,    {},          ir::floordiv},
    {"%",       2, {},           floor_remainder, {},          ir::mod},
    {"maximum", 2, Op::maximum,  Op::smax,        Op::bit_or,  ir::max},
    {"minimum", 2, Op::minimum,  Op::smin,        Op::bit_and, ir::min},
    {"==",      2, Op::oeq,      Op::eq,          Op::eq},
    {"!=",      2, differs,      Op::ne,          Op::ne},
    {"<",       2, Op::olt,      Op::slt},
    {"<=",      2, Op::ole,      Op::sle},
    {">",       2, Op::ogt,      Op::sgt},
    {">=",      2, Op::oge,      Op::sge},
    {"&",       2, {},           Op::bit_and,     Op::bit_and},
    {"|",       2, {},           Op::bit_or,      Op::bit_or},
    {"^",       2, {},           Op::bit_xor,     Op::bit_xor},
    {"~",       1, {},           complement,      complement},
    {"<<",      2, {},           Op::shl},
    {">>",      2, {},           Op::ashr},
    {"&&",      2, {},           {},              Op::bit_and},
    {"||",      2, {},           {},              Op::bit_or},
    {"!",       1, {},           {},              complement},
    {"select",  3, Op::select,   Op::select,      Op::select},
    {"abs",     1, Op::abs,      magnitude},
    {"pow",     2, Op::pow,      Op::ipow},
    {"fmod",    2, Op::rem},
    {"fmax",    2, Op::maxnum},
    {"fmin",    2, Op::minnum},
};
// clang-format on

// Any other function is the floating-point op of its name.
Rule rule_for(std::string_view name, std::size_t arity) {
  const auto* rule = std::ranges::find_if(
      kRules, [&](const Rule& row) { return row.name == name && row.arity == arity; });
  return rule != std::end(kRules) ? *rule : Rule{name, arity, ir::opcode_named(name).value()};
}

bool is_handle(const Operand& operand) { return operand.kind == Operand::Kind::handle; }

bool is_index(const Operand& operand) {
  if (is_handle(operand)) return node_of(operand)->kind == Kind::index;
  return operand.kind == Operand::Kind::integer;
}

NodeRef index_of(const Operand& operand, bool any_sign) {
  if (is_handle(operand)) return node_of(operand);
  return make_size(number_as(operand, i64, any_sign).as_signed(), nullptr);
}

NodeRef apply_to_indices(const Rule& rule, Nodes indices) {
  const auto compute = [formula = rule.indices](const Expr& x, const Expr& y) {
    Expr result = formula(x, y);
    if (ir::is_manageable(result)) return result;
    throw Error(Error::Kind::program, "the index expression is too large; compute it on a Scalar");
  };
  if ((rule.name == "/" || rule.name == "%") && indices[1]->size == Expr(0))
    fail("the divisor is 0");
  const auto node = make_node(Kind::index, i64, indices, [compute](Emitter& out, const Vals& x) {
    return out.ir.index(compute(ir::lift_arithmetic(x.front()), ir::lift_arithmetic(x.back())));
  });
  if (node->scope) return node;
  return make_size(located([&] { return compute(*indices.front()->size, *indices.back()->size); }),
                   node->draft);
}

// The type of the first handle, which the other operands must share.
DType common_type(std::span<const Operand> operands) {
  const auto handle = std::ranges::find_if(operands, is_handle);
  return node_of(handle == operands.end() ? operands.front() : *handle)->type;
}

// Whether the result has the same bits if the operands are read as unsigned.
bool ignores_sign(std::string_view name) {
  constexpr std::string_view kNames[] = {"+", "-", "*", "&", "|", "^"};
  return std::ranges::count(kNames, name) > 0;
}

NodeRef apply_rule(const Rule& rule, std::span<const Operand> operands) {
  const bool any_sign = ignores_sign(rule.name);
  const bool on_indices = std::ranges::all_of(operands, is_index);
  Nodes nodes;
  if (rule.name == "select") {
    nodes.push_back(node_as(operands[0], i1));
    operands = operands.subspan(1);
  }
  const DType type = common_type(operands);
  const Meaning meaning = is_float(type) ? rule.floats : type == i1 ? rule.booleans : rule.integers;
  if (!meaning.code && !meaning.expand)
    fail(fmt::format("not defined for {}; convert the operand with cast", name_of(type)));
  for (const Operand& operand : operands)
    nodes.push_back(on_indices ? index_of(operand, any_sign) : node_as(operand, type, any_sign));
  if (on_indices && rule.indices) return apply_to_indices(rule, std::move(nodes));

  const bool compares = rule.integers.code && ir::scalar_op(*rule.integers.code).is_comparison();
  return map_elements(nodes, [&](Nodes elements) {
    auto node = make_node(Kind::scalar, compares ? i1 : type, std::move(elements),
                          [meaning](Emitter& out, const Vals& x) {
                            return meaning.code ? out.ir.scalar(*meaning.code, x)
                                                : meaning.expand(out.ir, x);
                          });
    node->operation = rule.name;
    return node;
  });
}

Val convert_value(ir::Builder& b, Val x, DType to, bool is_unsigned) {
  const DType from = x->element();
  if (from == to) return x;
  if (to == i1) {
    const Vals compared{x, zero_like(b, x)};
    return is_float(from) ? differs(b, compared) : b.scalar(Op::ne, compared);
  }
  return b.cast(x, to, !is_unsigned && from != i1);
}

NodeRef convert_node(const NodeRef& value, DType to, bool keeps_bits, bool is_unsigned) {
  if (keeps_bits && ir::bit_width(value->type) != ir::bit_width(to))
    fail(fmt::format("{} and {} differ in width", name_of(value->type), name_of(to)));
  check_usable(*value);
  if (value->type == to && value->kind != Kind::index) return value;
  return map_elements({value}, [&](Nodes element) {
    return make_node(Kind::scalar, to, std::move(element), [=](Emitter& out, const Vals& x) {
      return keeps_bits ? out.ir.convert(Op::bitcast, x[0], to)
                        : convert_value(out.ir, x[0], to, is_unsigned);
    });
  });
}

}  // namespace
}  // namespace kiln::frontend

namespace kiln::detail {

NodeRef apply(std::string_view name, std::initializer_list<Operand> operands, Caller at) {
  const frontend::Call call(name, at);
  return frontend::apply_rule(frontend::rule_for(name, operands.size()), operands);
}

NodeRef convert(std::string_view name, const Operand& operand, DType type, Caller at) {
  const frontend::Call call(name, at);
  const bool keeps_bits = name == "bitcast";
  const bool is_unsigned = name == "cast_unsigned";
  if (!keeps_bits && !frontend::is_handle(operand))
    return frontend::node_as(operand, type, is_unsigned);
  return frontend::convert_node(frontend::node_of(operand), type, keeps_bits, is_unsigned);
}

}  // namespace kiln::detail
