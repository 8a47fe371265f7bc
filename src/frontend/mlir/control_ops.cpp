// The func, cf and util dialects.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "frontend/mlir/importer.h"
#include "frontend/mlir/literal.h"
#include "frontend/mlir/ops.h"
#include "ir/bounds.h"

namespace kiln::mlir {
namespace {

using ir::Relation;

Vals call(Importer& importer, const Operation& op) {
  return importer.call(op, op.attribute("callee").value().name('@'));
}

Vals load_global(Importer& importer, const Operation& op) {
  const std::string_view name = op.attribute("global").value().name('@');
  const Global* global = importer.find_global(name);
  if (!global) op.fail(fmt::format("reads '@{}', which is mutable or has no value", name));
  const Type& type = op.result_type();
  if (global->type != type)
    op.fail(fmt::format("reads '@{}' as {}, but it is {}", name, type.text(), global->type.text()));
  Scanner value = global->value.value();
  return {type.is_tensor ? read_tensor(importer.b, value, type)
                         : importer.b.fill({}, read_scalar(value, type.element))};
}

// A comparison of dimensions needs no kernel, and tells the compiler about the shapes.
bool require_comparison(ir::Builder& b, Val condition, const std::string& message) {
  if (!condition->is(Opcode::generic)) return false;
  const ir::Op* op = condition->def->body().yields[0]->def;
  if (!op || op->operands.size() != 2) return false;
  const auto x = as_index(op->operands[0]);
  const auto y = as_index(op->operands[1]);
  if (!x || !y || !range(*x).is_bounded() || !range(*y).is_bounded()) return false;
  switch (op->code) {
    case Opcode::eq: b.require(Relation::equal, *x, *y, message); return true;
    case Opcode::sle: b.require(Relation::at_most, *x, *y, message); return true;
    case Opcode::sge: b.require(Relation::at_most, *y, *x, message); return true;
    case Opcode::slt: b.require(Relation::at_most, *x + 1, *y, message); return true;
    case Opcode::sgt: b.require(Relation::at_most, *y + 1, *x, message); return true;
    default: return false;
  }
}

Vals assertion(Importer& importer, const Operation& op) {
  const std::string message = op.attribute("msg").value().string();
  const Variable& condition = op.operand(0);
  if (importer.in_body() || condition.type != Type{i1} ||
      !require_comparison(importer.b, importer.value(condition), message)) {
    importer.check([&] { return importer.scalar(op, 0); }, message);
  }
  return {};
}

struct Assumption {
  std::uint64_t least = 0;
  std::uint64_t most = UINT64_MAX;
  std::uint64_t divisor = 1;
};

// `<umin = 1, umax = 8, udiv = 2>`, or a list of these, of which any one may hold.
Assumption read_assumption(const Attribute& attribute) {
  const std::vector<Attribute> rows =
      attribute.value().at('[') ? attribute.elements() : std::vector{attribute};
  if (rows.empty()) return {};
  Assumption all{UINT64_MAX, 0, 0};
  for (const Attribute& row : rows) {
    Scanner in = row.value();
    if (in.at('#')) in.name('#');
    Assumption one;
    in.list("<", ">", [&] {
      std::uint64_t* bound = in.take("umin")   ? &one.least
                             : in.take("umax") ? &one.most
                             : in.take("udiv") ? &one.divisor
                                               : nullptr;
      if (!bound) in.expected("'umin', 'umax' or 'udiv'");
      in.expect("=");
      *bound = in.unsigned_integer();
    });
    all = {std::min(all.least, one.least), std::max(all.most, one.most),
           std::gcd(all.divisor, one.divisor)};
  }
  return all;
}

void assume_one(Importer& importer, const Operation& op, std::size_t operand, Assumption assumed) {
  ir::Builder& b = importer.b;
  const Variable& variable = op.operand(operand);
  const DType type = variable.type.element;
  if (variable.type.is_tensor || is_float(type))
    op.fail(fmt::format("needs an integer, but '%{}' is {}", variable.name, variable.type.text()));
  const auto reason = [&](std::string_view what, std::uint64_t bound) {
    return fmt::format("'{}' is assumed to be {} {}", variable.name, what, bound);
  };

  // A requirement speaks of signed numbers, so it suits only a value that cannot be negative.
  std::optional<Expr> known;
  if (!importer.in_body() && std::max(assumed.least, assumed.divisor) <= INT64_MAX)
    known = importer.sizes.element(importer.value(variable), {});
  if (known && (type != i64 || assumed.most <= INT64_MAX || range(*known).low >= 0)) {
    const Expr value = importer.sizes.as_unsigned(*known, type);
    const auto number = [](std::uint64_t bound) { return Expr(static_cast<std::int64_t>(bound)); };
    b.require(Relation::at_most, number(assumed.least), value, reason("at least", assumed.least));
    if (assumed.most < INT64_MAX)
      b.require(Relation::at_most, value, number(assumed.most), reason("at most", assumed.most));
    b.require(Relation::multiple_of, value, number(assumed.divisor),
              reason("a multiple of", assumed.divisor));
    return;
  }
  const auto apply = [&](Opcode code, std::uint64_t bound) {
    const Val wide = b.convert(Opcode::zext, importer.scalar(op, operand), i64);
    return b.scalar(code, {wide, b.constant({i64, bound})});
  };
  const auto [least, most, divisor] = assumed;
  if (least > 0)
    importer.check([&] { return apply(Opcode::uge, assumed.least); }, reason("at least", least));
  if (most < UINT64_MAX)
    importer.check([&] { return apply(Opcode::ule, assumed.most); }, reason("at most", most));
  if (divisor > 1) {
    importer.check(
        [&] { return b.scalar(Opcode::eq, {apply(Opcode::urem, assumed.divisor), b.index(0)}); },
        reason("a multiple of", divisor));
  }
}

Vals assume(Importer& importer, const Operation& op) {
  std::vector<Attribute> assumptions;
  for (const Attribute& attribute : op.attributes) {
    if (attribute.name != "assumption") continue;
    attribute.was_asked_for = true;
    assumptions.push_back(attribute);
  }
  if (const Attribute* list = op.find_attribute("assumptions")) assumptions = list->elements();
  op.expect_operands(assumptions.size());
  Vals results;
  for (std::size_t i = 0; i < assumptions.size(); ++i) {
    assume_one(importer, op, i, read_assumption(assumptions[i]));
    results.push_back(importer.value(op.operand(i)));
  }
  return results;
}

constexpr std::string_view kCall = "@callee ( %... ) : $function";
constexpr std::string_view kReturn = "%... :? $each ;";

constexpr OpInfo kControlOps[] = {
    {"call", kCall, Level::anywhere, call},
    {"func.call", kCall, Level::anywhere, call},
    {"util.call", kCall, Level::anywhere, call},
    {"util.global.load", "immutable? ; @global : $result", Level::tensor, load_global},
    {"ml_program.global_load_const", "@global : $result", Level::tensor, load_global},
    {"cf.assert", "% , @msg", Level::anywhere, assertion},
    {"util.assume.int", "*assumptions", Level::anywhere, assume},

    {"return", kReturn, Level::terminator},
    {"func.return", kReturn, Level::terminator},
    {"util.return", kReturn, Level::terminator},
    {"linalg.yield", kReturn, Level::terminator},
    {"iree_linalg_ext.yield", kReturn, Level::terminator},
    {"tensor.yield", kReturn, Level::terminator},
    {"tm_tensor.yield", kReturn, Level::terminator},
};

}  // namespace

std::span<const OpInfo> control_ops() { return kControlOps; }

}  // namespace kiln::mlir
