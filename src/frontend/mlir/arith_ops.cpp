// The arith, math, index and affine dialects.
#include <fmt/core.h>

#include <limits>

#include "frontend/mlir/affine_map.h"
#include "frontend/mlir/importer.h"
#include "frontend/mlir/literal.h"
#include "frontend/mlir/ops.h"
#include "frontend/mlir/rounding.h"
#include "ir/bounds.h"

namespace kiln::mlir {
namespace {

using ir::Builder;

enum class Domain : std::uint8_t { floats, integers };

// The operands, which must be `count` of one type.
Vals alike(Importer& importer, const Operation& op, std::size_t count, Domain domain) {
  op.expect_operands(count);
  const Type& type = op.operand(0).type;
  for (const Variable* operand : op.operands) {
    if (operand->type != type)
      op.fail(fmt::format("mixes {} and {}", type.text(), operand->type.text()));
  }
  if (is_float(type.element) != (domain == Domain::floats))
    op.fail(fmt::format("takes {}, but got {}", domain == Domain::floats ? "floats" : "integers",
                        type.text()));
  return importer.scalars(op);
}

template <Domain kDomain>
Vals direct(Importer& importer, const Operation& op) {
  const Opcode code = op.info->code;
  return {importer.b.scalar(code, alike(importer, op, ir::scalar_op(code).arity, kDomain))};
}

Vals rounded(Importer& importer, const Operation& op) {
  const int arity = ir::scalar_op(op.info->code).arity;
  return {rounded_arithmetic(importer.b, op, alike(importer, op, arity, Domain::floats))};
}

// For an op whose operands differ in type.
Vals mixed(Importer& importer, const Operation& op) {
  return {importer.b.scalar(op.info->code, importer.scalars(op))};
}

Vals constant(Importer& importer, const Operation& op) {
  const Type& type = op.result_type();
  Scanner in = op.attribute("value").value();
  if (type.is_tensor) return {read_tensor(importer.b, in, type)};
  const ir::Scalar value = read_scalar(in, type.element);
  return {importer.in_body() ? importer.b.constant(value) : importer.b.fill({}, value)};
}

// ---- Comparisons ----

Vals compare_integers(Importer& importer, const Operation& op) {
  static constexpr std::string_view kNames[] = {"eq",  "ne",  "slt", "sle", "sgt",
                                                "sge", "ult", "ule", "ugt", "uge"};
  const Opcode code = *ir::opcode_named(kNames[op.attribute(op.info->detail).choice(kNames)]);
  return {importer.b.scalar(code, alike(importer, op, 2, Domain::integers))};
}

Vals compare_floats(Importer& importer, const Operation& op) {
  static constexpr std::string_view kNames[] = {"false", "oeq", "ogt", "oge", "olt", "ole",
                                                "one",   "ord", "ueq", "ugt", "uge", "ult",
                                                "ule",   "une", "uno", "true"};
  // What each of the second eight is the negation of.
  constexpr int kOpposites[] = {6, 5, 4, 3, 2, 1, 7, 0};
  Builder& b = importer.b;
  const Vals operands = alike(importer, op, 2, Domain::floats);
  const int predicate = op.attribute("predicate").choice(kNames);
  const int ordered = predicate < 8 ? predicate : kOpposites[predicate - 8];
  const Val result =
      ordered == 0 ? b.integer(i1, 0) : b.scalar(*ir::opcode_named(kNames[ordered]), operands);
  return {predicate < 8 ? result : b.logical_not(result)};
}

double least_normal(DType type) {
  const int fraction_bits = type == f64                            ? 52
                            : type == f32                          ? 23
                            : type == f16                          ? 10
                            : type == bf16                         ? 7
                            : type == f8E5M2 || type == f8E5M2FNUZ ? 2
                                                                   : 3;
  return ir::Scalar{type, std::uint64_t{1} << fraction_bits}.as_double();
}

Vals classify(Importer& importer, const Operation& op) {
  Builder& b = importer.b;
  const Val x = alike(importer, op, 1, Domain::floats)[0];
  const std::string_view test = op.info->name;
  if (test == "math.isnan") return {b.logical_not(b.scalar(Opcode::ord, {x, x}))};
  const DType wide = x->element() == f64 ? f64 : f32;  // some small floats have no infinity
  const Val size = b.scalar(Opcode::abs, {b.convert(Opcode::fcast, x, wide)});
  const Val infinity = b.real(wide, std::numeric_limits<double>::infinity());
  if (test == "math.isinf") return {b.scalar(Opcode::oeq, {size, infinity})};
  const Val finite = b.scalar(Opcode::olt, {size, infinity});
  if (test == "math.isfinite") return {finite};
  const Val least = b.real(wide, least_normal(x->element()));
  return {b.scalar(Opcode::bit_and, {finite, b.scalar(Opcode::oge, {size, least})})};
}

Vals flush_denormals(Importer& importer, const Operation& op) {
  Builder& b = importer.b;
  const Val x = alike(importer, op, 1, Domain::floats)[0];
  const DType type = x->element();
  const Val is_tiny =
      b.scalar(Opcode::olt, {b.scalar(Opcode::abs, {x}), b.real(type, least_normal(type))});
  return {b.select(is_tiny, b.scalar(Opcode::copysign, {b.real(type, 0), x}), x)};
}

// The row's code orders the zeros but returns a NaN, so the other operand takes a NaN's place.
Vals extreme_number(Importer& importer, const Operation& op) {
  Builder& b = importer.b;
  const Vals x = alike(importer, op, 2, Domain::floats);
  const auto number = [&](int i) {
    return b.select(b.scalar(Opcode::ord, {x[i], x[i]}), x[i], x[1 - i]);
  };
  return {b.scalar(op.info->code, {number(0), number(1)})};
}

// ---- Conversions ----

Vals convert(Importer& importer, const Operation& op) {
  op.expect_operands(1);
  const Type& from = op.operand(0).type;
  const Type& to = op.result_type();
  const int growth = ir::bit_width(to.element) - ir::bit_width(from.element);
  const std::string_view direction = op.info->detail;
  if (direction == "same-width" && growth != 0)
    op.fail(fmt::format("needs a type as wide as {}, but got {}", from.text(), to.text()));
  if ((direction == "wider" && growth <= 0) || (direction == "narrower" && growth >= 0))
    op.fail(fmt::format("needs a {} type than {}, but got {}", direction, from.text(), to.text()));
  return {importer.b.convert(op.info->code, importer.scalar(op, 0), to.element)};
}

Vals cast_index(Importer& importer, const Operation& op) {
  const Val x = alike(importer, op, 1, Domain::integers)[0];
  const DType to = op.result_type().element;
  return {importer.b.convert(to == i64 ? op.info->code : Opcode::itrunc, x, to)};
}

Vals convert_float(Importer& importer, const Operation& op) {
  convert(importer, op);  // checks the types
  return {rounded_conversion(importer.b, op, importer.scalar(op, 0))};
}

// ---- Ops that take several of kiln's ----

// The row's code is the truncating division, and its detail the direction.
Vals rounded_division(Importer& importer, const Operation& op) {
  Builder& b = importer.b;
  const Vals operands = alike(importer, op, 2, Domain::integers);
  const bool is_signed = op.info->code == Opcode::sdiv;
  const bool up = op.info->detail == "up";
  const auto x = as_index(operands[0]);
  const auto y = as_index(operands[1]);
  if (x && y && range(*x).is_bounded() && range(*y).is_bounded() && range(*y).low >= 0 &&
      (is_signed || range(*x).low >= 0) &&
      range(*x).high / 2 + range(*y).high / 2 < INT64_MAX / 2) {
    return {b.index(up ? ceildiv(*x, *y) : floordiv(*x, *y))};
  }
  const DType type = operands[0]->element();
  const Val zero = b.integer(type, 0);
  const Val remainder = b.scalar(is_signed ? Opcode::srem : Opcode::urem, operands);
  Val moves = b.scalar(Opcode::ne, {remainder, zero});
  if (is_signed) {
    const Val is_negative = b.scalar(Opcode::bit_xor, {b.scalar(Opcode::slt, {operands[0], zero}),
                                                       b.scalar(Opcode::slt, {operands[1], zero})});
    moves = b.scalar(Opcode::bit_and, {moves, up ? b.logical_not(is_negative) : is_negative});
  }
  const Val quotient = b.scalar(op.info->code, operands);
  return {
      b.scalar(up ? Opcode::add : Opcode::sub, {quotient, b.convert(Opcode::zext, moves, type)})};
}

// A sum or a difference, and whether it wrapped.
Vals with_carry(Importer& importer, const Operation& op) {
  const Vals operands = alike(importer, op, 2, Domain::integers);
  const Val result = importer.b.scalar(op.info->code, operands);
  const Opcode wrapped = op.info->code == Opcode::add ? Opcode::ult : Opcode::ugt;
  return {result, importer.b.scalar(wrapped, {result, operands[0]})};
}

// The upper half of an unsigned product of 64-bit numbers, from products of their halves.
Val upper_product(Builder& b, Val x, Val y) {
  const auto low = [&](Val v) {
    return b.scalar(Opcode::bit_and, {v, b.integer(i64, 0xFFFFFFFF)});
  };
  const auto high = [&](Val v) { return b.scalar(Opcode::lshr, {v, b.integer(i64, 32)}); };
  const auto product_plus = [&](Val p, Val q, Val r) {
    return b.scalar(Opcode::add, {b.scalar(Opcode::mul, {p, q}), r});
  };
  const Val first = product_plus(high(x), low(y), high(b.scalar(Opcode::mul, {low(x), low(y)})));
  const Val second = product_plus(low(x), high(y), low(first));
  return b.scalar(Opcode::add, {product_plus(high(x), high(y), high(first)), high(second)});
}

// The row's code is the extension.
Vals multiply_extended(Importer& importer, const Operation& op) {
  Builder& b = importer.b;
  const Vals operands = alike(importer, op, 2, Domain::integers);
  const DType type = operands[0]->element();
  const Val x = b.convert(op.info->code, operands[0], i64);
  const Val y = b.convert(op.info->code, operands[1], i64);
  Val upper = type == i64 ? upper_product(b, x, y)
                          : b.scalar(Opcode::lshr, {b.scalar(Opcode::mul, {x, y}),
                                                    b.integer(i64, ir::bit_width(type))});
  if (type == i64 && op.info->code == Opcode::sext) {
    const auto if_negative = [&](Val v, Val other) {
      return b.scalar(Opcode::bit_and, {b.scalar(Opcode::ashr, {v, b.integer(i64, 63)}), other});
    };
    upper = b.scalar(Opcode::sub,
                     {upper, b.scalar(Opcode::add, {if_negative(x, y), if_negative(y, x)})});
  }
  return {b.scalar(Opcode::mul, operands), b.convert(Opcode::itrunc, upper, type)};
}

Vals absolute(Importer& importer, const Operation& op) {
  Builder& b = importer.b;
  const Val x = alike(importer, op, 1, Domain::integers)[0];
  return {b.scalar(Opcode::smax, {x, b.scalar(Opcode::sub, {b.integer(x->element(), 0), x})})};
}

Vals clamp(Importer& importer, const Operation& op) {
  const Vals x = alike(importer, op, 3, Domain::floats);
  return {
      importer.b.scalar(Opcode::maximum, {importer.b.scalar(Opcode::minimum, {x[0], x[2]}), x[1]})};
}

Vals sine_and_cosine(Importer& importer, const Operation& op) {
  const Vals x = alike(importer, op, 1, Domain::floats);
  return {importer.b.scalar(Opcode::sin, x), importer.b.scalar(Opcode::cos, x)};
}

Vals index_width(Importer& importer, const Operation&) { return {importer.b.index(64)}; }

// The row's code joins the map's results.
Vals affine(Importer& importer, const Operation& op) {
  const AffineMap map = AffineMap::parse(op.attribute("map").value());
  op.expect_operands(map.inputs);
  if (map.results.empty() || (op.info->code == Opcode::constant && map.results.size() != 1))
    op.fail(fmt::format("cannot take a map with {} results", map.results.size()));
  std::vector<Expr> inputs;
  for (int i = 0; i < map.inputs; ++i) inputs.push_back(importer.subscript(op, i));
  Val joined = nullptr;
  for (const Expr& result : map(inputs)) {
    const Val value = importer.b.index(result);
    joined = joined ? importer.b.scalar(op.info->code, {joined, value}) : value;
  }
  return {joined};
}

constexpr std::string_view kAlike = "%... : $all =0";
constexpr std::string_view kTwoResults = "%... : $all =0 =0";
constexpr std::string_view kWithCarry = "% , % : $all =0 , $result";
constexpr std::string_view kTest = "% : $0 =bool";
constexpr std::string_view kCompare = "&predicate , % , % : $all =bool";
constexpr std::string_view kCast = "% : $0 to $result";
constexpr std::string_view kOnIndices = "% , % =index";
constexpr std::string_view kAffine = "@map ( %... ) [? %... ] ; =index";
constexpr Level kEach = Level::elementwise;

constexpr OpInfo on_floats(std::string_view name, Opcode code) {
  return {name, kAlike, kEach, direct<Domain::floats>, code};
}

constexpr OpInfo on_integers(std::string_view name, Opcode code) {
  return {name, name.starts_with("index.") ? kOnIndices : kAlike, kEach, direct<Domain::integers>,
          code};
}

constexpr OpInfo kArithOps[] = {
    {"arith.constant", "*constant", Level::anywhere, constant},
    {"arith.select", "% , % , % : *select", kEach, mixed, Opcode::select},
    {"arith.cmpi", kCompare, kEach, compare_integers, {}, "predicate"},
    {"arith.cmpf", kCompare, kEach, compare_floats},
    {"arith.addf", kAlike, kEach, rounded, Opcode::add},
    {"arith.subf", kAlike, kEach, rounded, Opcode::sub},
    {"arith.mulf", kAlike, kEach, rounded, Opcode::mul},
    {"arith.divf", kAlike, kEach, rounded, Opcode::div},
    on_floats("arith.remf", Opcode::rem),
    on_floats("arith.negf", Opcode::neg),
    on_floats("arith.maximumf", Opcode::maximum),
    on_floats("arith.minimumf", Opcode::minimum),
    on_floats("arith.maxnumf", Opcode::maxnum),
    on_floats("arith.minnumf", Opcode::minnum),
    {"arith.maximumnumf", kAlike, kEach, extreme_number, Opcode::maximum},
    {"arith.minimumnumf", kAlike, kEach, extreme_number, Opcode::minimum},
    {"arith.flush_denormals", kAlike, kEach, flush_denormals},
    on_integers("arith.addi", Opcode::add),
    on_integers("arith.subi", Opcode::sub),
    on_integers("arith.muli", Opcode::mul),
    on_integers("arith.divsi", Opcode::sdiv),
    on_integers("arith.divui", Opcode::udiv),
    on_integers("arith.remsi", Opcode::srem),
    on_integers("arith.remui", Opcode::urem),
    on_integers("arith.andi", Opcode::bit_and),
    on_integers("arith.ori", Opcode::bit_or),
    on_integers("arith.xori", Opcode::bit_xor),
    on_integers("arith.shli", Opcode::shl),
    on_integers("arith.shrsi", Opcode::ashr),
    on_integers("arith.shrui", Opcode::lshr),
    on_integers("arith.maxsi", Opcode::smax),
    on_integers("arith.maxui", Opcode::umax),
    on_integers("arith.minsi", Opcode::smin),
    on_integers("arith.minui", Opcode::umin),
    {"arith.ceildivsi", kAlike, kEach, rounded_division, Opcode::sdiv, "up"},
    {"arith.ceildivui", kAlike, kEach, rounded_division, Opcode::udiv, "up"},
    {"arith.floordivsi", kAlike, kEach, rounded_division, Opcode::sdiv, "down"},
    {"arith.addui_extended", kWithCarry, kEach, with_carry, Opcode::add},
    {"arith.subui_extended", kWithCarry, kEach, with_carry, Opcode::sub},
    {"arith.mulsi_extended", kTwoResults, kEach, multiply_extended, Opcode::sext},
    {"arith.mului_extended", kTwoResults, kEach, multiply_extended, Opcode::zext},
    {"arith.extf", kCast, kEach, convert, Opcode::fcast, "wider"},
    {"arith.extsi", kCast, kEach, convert, Opcode::sext, "wider"},
    {"arith.extui", kCast, kEach, convert, Opcode::zext, "wider"},
    {"arith.truncf", kCast, kEach, convert_float, Opcode::fcast, "narrower"},
    {"arith.convertf", kCast, kEach, convert_float, Opcode::fcast, "same-width"},
    {"arith.trunci", kCast, kEach, convert, Opcode::itrunc, "narrower"},
    {"arith.sitofp", kCast, kEach, convert, Opcode::sitofp},
    {"arith.uitofp", kCast, kEach, convert, Opcode::uitofp},
    {"arith.fptosi", kCast, kEach, convert, Opcode::fptosi},
    {"arith.fptoui", kCast, kEach, convert, Opcode::fptoui},
    {"arith.bitcast", kCast, kEach, convert, Opcode::bitcast},
    {"tensor.bitcast", kCast, kEach, convert, Opcode::bitcast},
    {"arith.index_cast", kCast, kEach, cast_index, Opcode::sext},
    {"arith.index_castui", kCast, kEach, cast_index, Opcode::zext},

    on_floats("math.absf", Opcode::abs),
    on_floats("math.acos", Opcode::acos),
    on_floats("math.acosh", Opcode::acosh),
    on_floats("math.asin", Opcode::asin),
    on_floats("math.asinh", Opcode::asinh),
    on_floats("math.atan", Opcode::atan),
    on_floats("math.atan2", Opcode::atan2),
    on_floats("math.atanh", Opcode::atanh),
    on_floats("math.cbrt", Opcode::cbrt),
    on_floats("math.ceil", Opcode::ceil),
    on_floats("math.copysign", Opcode::copysign),
    on_floats("math.cos", Opcode::cos),
    on_floats("math.cosh", Opcode::cosh),
    on_floats("math.erf", Opcode::erf),
    on_floats("math.erfc", Opcode::erfc),
    on_floats("math.exp", Opcode::exp),
    on_floats("math.exp2", Opcode::exp2),
    on_floats("math.expm1", Opcode::expm1),
    on_floats("math.floor", Opcode::floor),
    {"math.fma", kAlike, kEach, rounded, Opcode::fma},
    on_floats("math.log", Opcode::log),
    on_floats("math.log10", Opcode::log10),
    on_floats("math.log1p", Opcode::log1p),
    on_floats("math.log2", Opcode::log2),
    on_floats("math.powf", Opcode::pow),
    on_floats("math.round", Opcode::round),
    on_floats("math.roundeven", Opcode::roundeven),
    on_floats("math.rsqrt", Opcode::rsqrt),
    on_floats("math.sin", Opcode::sin),
    on_floats("math.sinh", Opcode::sinh),
    on_floats("math.sqrt", Opcode::sqrt),
    on_floats("math.tan", Opcode::tan),
    on_floats("math.tanh", Opcode::tanh),
    on_floats("math.trunc", Opcode::trunc),
    on_integers("math.ctlz", Opcode::ctlz),
    on_integers("math.ctpop", Opcode::ctpop),
    on_integers("math.cttz", Opcode::cttz),
    on_integers("math.ipowi", Opcode::ipow),
    {"math.fpowi", "% , % : $each =0", kEach, mixed, Opcode::powi},
    {"math.absi", kAlike, kEach, absolute},
    {"math.clampf", "% to [ % , % ] : $all =0", kEach, clamp},
    {"math.sincos", kTwoResults, kEach, sine_and_cosine},
    {"math.isnan", kTest, kEach, classify},
    {"math.isinf", kTest, kEach, classify},
    {"math.isfinite", kTest, kEach, classify},
    {"math.isnormal", kTest, kEach, classify},

    {"index.constant", "@value =index", Level::anywhere, constant},
    {"index.bool.constant", "@value =i1", Level::anywhere, constant},
    {"index.sizeof", "=index", Level::scalar, index_width},
    {"index.cmp", "&pred ( % , % ) =i1", kEach, compare_integers, {}, "pred"},
    {"index.casts", kCast, kEach, cast_index, Opcode::sext},
    {"index.castu", kCast, kEach, cast_index, Opcode::zext},
    {"index.ceildivs", kOnIndices, kEach, rounded_division, Opcode::sdiv, "up"},
    {"index.ceildivu", kOnIndices, kEach, rounded_division, Opcode::udiv, "up"},
    {"index.floordivs", kOnIndices, kEach, rounded_division, Opcode::sdiv, "down"},
    on_integers("index.add", Opcode::add),
    on_integers("index.sub", Opcode::sub),
    on_integers("index.mul", Opcode::mul),
    on_integers("index.divs", Opcode::sdiv),
    on_integers("index.divu", Opcode::udiv),
    on_integers("index.rems", Opcode::srem),
    on_integers("index.remu", Opcode::urem),
    on_integers("index.and", Opcode::bit_and),
    on_integers("index.or", Opcode::bit_or),
    on_integers("index.xor", Opcode::bit_xor),
    on_integers("index.shl", Opcode::shl),
    on_integers("index.shrs", Opcode::ashr),
    on_integers("index.shru", Opcode::lshr),
    on_integers("index.maxs", Opcode::smax),
    on_integers("index.maxu", Opcode::umax),
    on_integers("index.mins", Opcode::smin),
    on_integers("index.minu", Opcode::umin),

    {"affine.apply", kAffine, Level::scalar, affine},
    {"affine.min", kAffine, Level::scalar, affine, Opcode::smin},
    {"affine.max", kAffine, Level::scalar, affine, Opcode::smax},
};

}  // namespace

std::span<const OpInfo> arith_ops() { return kArithOps; }

}  // namespace kiln::mlir
