#include "frontend/mlir/sizes.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "ir/blob.h"
#include "ir/bounds.h"
#include "ir/fold.h"
#include "ir/packing.h"
#include "ir/rewriter.h"

namespace kiln::mlir {
namespace {

using ir::Expr;
using ir::Opcode;
using ir::Relation;
using ir::Val;

constexpr int kMaxAtoms = 2000;
constexpr int kPlainAtoms = 64;
constexpr int kMaxDepth = 32;
constexpr std::size_t kMaxFrames = 1 << 18;

Expr value_of(ir::Scalar scalar) {
  return scalar.type == i1 ? static_cast<std::int64_t>(scalar.bits) : scalar.as_signed();
}

Expr as_signed(const Expr& value, DType type) { return type == i1 ? -value : value; }

// Index expressions wrap at 64 bits by themselves.
Expr wrap(const Expr& value, DType type) {
  if (type == i64) return value;
  if (type == i1) return mod(value, 2);
  const std::int64_t half = std::int64_t{1} << (ir::bit_width(type) - 1);
  return mod(value + half, 2 * half) - half;
}

// 1 or 0. There is no `x - y`, which would overflow on the INT64_MAX that ends an open slice.
Expr less(const Expr& x, const Expr& y) {
  const ir::Interval left = range(x);
  const ir::Interval right = range(y);
  if (left.high < right.low) return 1;
  if (left.low >= right.high) return 0;
  if (right.low != ir::Interval().low) return y - max(min(x, y), y - 1);
  return min(max(x, y), x + 1) - x;
}

// Of two values that are 0 or 1.
Expr differ(const Expr& x, const Expr& y) { return x + y - 2 * x * y; }

Expr compare(Opcode code, const Expr& x, const Expr& y) {
  using enum Opcode;
  switch (code) {
    case slt: return less(x, y);
    case ult: return differ(less(x, y), differ(less(x, 0), less(y, 0)));
    case ne: return x == y ? 0 : less(x, y) + less(y, x);
    case sgt: return compare(slt, y, x);
    case ugt: return compare(ult, y, x);
    case sge: return 1 - compare(slt, x, y);
    case uge: return 1 - compare(ult, x, y);
    case sle: return 1 - compare(sgt, x, y);
    case ule: return 1 - compare(ugt, x, y);
    default: return 1 - compare(ne, x, y);
  }
}

// `x & mask`, for a mask of all the bits below some position, or of all the others.
std::optional<Expr> masked(const Expr& x, std::int64_t mask) {
  const std::int64_t low_bits = mask < 0 ? ~mask : mask;
  if (low_bits == INT64_MAX || !std::has_single_bit(static_cast<std::uint64_t>(low_bits) + 1))
    return std::nullopt;
  return mask < 0 ? floordiv(x, low_bits + 1) * (low_bits + 1) : mod(x, low_bits + 1);
}

}  // namespace

bool is_small(const Expr& expr) { return is_manageable(expr, kMaxAtoms, kMaxDepth + 1); }

std::optional<Expr> as_index(Val value) {
  if (value->element() != i64) return std::nullopt;
  Expr lifted = ir::lift_arithmetic(value);
  bool exact = is_small(lifted);
  if (!exact) return std::nullopt;
  lifted.for_each_value([&](Val used) {
    exact &= used->role == ir::Role::dimension || used->role == ir::Role::loop;
  });
  return exact ? std::optional(std::move(lifted)) : std::nullopt;
}

std::optional<Expr> Sizes::element(Val tensor, const std::vector<Expr>& subscripts) {
  goals_.clear();
  if (Result known = read(tensor, subscripts); goals_.empty()) return known;
  while (!goals_.empty()) {
    const auto [frame, value] = goals_.back();
    const std::size_t waiting = goals_.size();
    const Result result = evaluate(*frame, *value->def);
    if (goals_.size() > waiting) continue;
    if (!result) return std::nullopt;
    if (!is_small(*result) || frames_.size() > kMaxFrames) {
      throw Error(Error::Kind::program, "the arithmetic behind this size is too complex",
                  b.location.source());
    }
    (*frame)[value] = *result;
    goals_.pop_back();
  }
  return read(tensor, subscripts);
}

Expr Sizes::read_size(Val tensor, const std::vector<Expr>& subscripts) {
  if (Result known = element(tensor, subscripts)) return *known;
  const Val symbol = b.computed_symbol(ir::Role::element, tensor->name + "_value");
  b.read_size(symbol, subscripts.empty() ? tensor : b.generic({}, [&](std::span<const Val>) {
    return b.read(tensor, subscripts);
  }));
  return computed_[{tensor, subscripts}] = symbol;
}

void Sizes::within_region(const std::function<void()>& build) {
  auto outer = computed_;
  build();
  computed_ = std::move(outer);
  frames_.clear();
}

std::optional<Expr> Sizes::from_dimensions(Val scalar) {
  const auto is_plain = [&](const ir::Op* op) {
    using enum Opcode;
    if (op->code == read) return plain_.contains(op->operands[0]);
    const auto is_natural = [](Val value) {
      const auto index = as_index(value);
      return index && range(*index).is_bounded() && range(*index).low >= 0;
    };
    switch (op->code) {
      case udiv:
      case urem:
      case umin:
      case umax:
      case lshr: return std::ranges::all_of(op->operands, is_natural);
      case sdiv:
      case srem: return is_natural(op->operands[1]);
      default: return true;
    }
  };
  if (scalar->is(Opcode::generic) && !std::ranges::all_of(scalar->def->body().ops, is_plain))
    return std::nullopt;
  try {
    Result known = element(scalar, {});
    if (!known || !range(*known).is_bounded() || !is_manageable(*known, kPlainAtoms, kMaxDepth))
      return std::nullopt;
    plain_.insert(scalar);
    return known;
  } catch (const Error&) {
    return std::nullopt;  // too complex, so a kernel computes it
  }
}

Sizes::Result Sizes::need(Frame& frame, Val value) {
  if (const auto found = frame.find(value); found != frame.end()) return found->second;
  if (is_float(value->element())) return std::nullopt;
  if (!value->def) return Expr(value);  // a symbol
  goals_.emplace_back(&frame, value);
  return std::nullopt;
}

Sizes::Result Sizes::need(Frame& frame, const Expr& expr) {
  bool ready = true;
  expr.for_each_value([&](Val value) { ready = ready && need(frame, value); });
  if (!ready) return std::nullopt;
  return expr.substitute([&](Val value) { return *need(frame, value); });
}

Sizes::Result Sizes::read(Val tensor, const std::vector<Expr>& subscripts) {
  if (is_float(tensor->element())) return std::nullopt;
  if (const auto found = computed_.find({tensor, subscripts}); found != computed_.end())
    return Expr(found->second);
  const ir::Shape& shape = tensor->type.shape;
  Expr inside = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const ir::Interval subscript = range(subscripts[axis]);
    if (subscript.high < 0 || subscript.low >= range(shape[axis]).high) return Expr(0);
    // A symbol is zero by itself if its offset is outside the parameter.
    if (tensor->role == ir::Role::parameter && shape.size() == 1) continue;
    inside = inside * less(-1, subscripts[axis]) * less(subscripts[axis], shape[axis]);
  }
  const Result element = read_inside(tensor, subscripts);
  return element ? Result(inside * *element) : std::nullopt;
}

Sizes::Result Sizes::read_inside(Val tensor, const std::vector<Expr>& subscripts) {
  const ir::Shape& shape = tensor->type.shape;
  const Expr offset = linearize(subscripts, shape);
  if (tensor->role == ir::Role::parameter) {
    if (is_computed(offset)) return std::nullopt;
    const auto position = shape.empty() ? std::nullopt : offset.as_constant();
    const std::string suffix = position ? fmt::format("_at_{}", *position) : "_value";
    return Expr(b.element_symbol(tensor, offset, tensor->name + suffix));
  }
  if (tensor->is(Opcode::dense) &&
      std::ranges::all_of(subscripts, [](const Expr& at) { return at.terms().empty(); })) {
    ir::Scalar element{tensor->element()};
    const int width = size_of(element.type);
    std::memcpy(&element.bits, &tensor->def->data->bytes()[offset.constant_term() * width], width);
    return value_of(element);
  }
  if (const auto constant = ir::fill_value(tensor)) return value_of(*constant);
  if (tensor->is(Opcode::pack) || tensor->is(Opcode::unpack)) {
    const ir::Op& op = *tensor->def;
    const Val source = op.operands[0];
    ir::Rewriter at(b);
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      at.bind_index(op.loops[axis], subscripts[axis]);
    const std::vector<Expr> place = at.map(source_subscripts(op));
    const bool may_be_padding =
        op.operands.size() > 1 &&
        !std::ranges::equal(place, source->type.shape,
                            std::bind_front(&ir::Prover::within, ir::Prover()));
    return may_be_padding ? std::nullopt : read(source, place);
  }
  if (!tensor->is(Opcode::generic)) return std::nullopt;
  Frame& frame = frames_[{tensor, subscripts}];
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    frame.emplace(tensor->def->loops[axis], subscripts[axis]);
  return need(frame, tensor->def->body().yields[0]);
}

Sizes::Result Sizes::evaluate(Frame& frame, const ir::Op& op) {
  if (op.code == Opcode::constant) return value_of(*op.result()->as_constant());
  if (op.code == Opcode::select) return select(frame, op);
  const bool has_subscripts = op.code == Opcode::index || op.code == Opcode::read;
  std::vector<Expr> inputs = has_subscripts ? op.indices : ir::as_exprs(op.operands);
  for (Expr& input : inputs) {
    Result known = need(frame, input);
    if (!known) return std::nullopt;
    input = std::move(*known);
  }
  if (op.code == Opcode::index) return inputs[0];
  if (op.code == Opcode::read) return read(op.operands[0], inputs);

  std::vector<ir::Scalar> constants;
  for (std::size_t i = 0; i < inputs.size() && inputs[i].as_constant(); ++i)
    constants.push_back(ir::Scalar::integer(op.operands[i]->element(), inputs[i].constant_term()));
  if (constants.size() == inputs.size())
    return value_of(ir::evaluate(op.code, constants, op.result()->element()));
  return arithmetic(op, inputs.front(), inputs.back());
}

Sizes::Result Sizes::select(Frame& frame, const ir::Op& op) {
  const Result condition = need(frame, op.operands[0]);
  if (!condition) return std::nullopt;
  if (condition->as_constant()) return need(frame, op.operands[*condition == 1 ? 1 : 2]);
  const Result x = need(frame, op.operands[1]);
  const Result y = x ? need(frame, op.operands[2]) : std::nullopt;
  if (!y) return std::nullopt;
  if (*condition == less(*x, *y) || *condition == 1 - less(*y, *x)) return min(*x, *y);
  if (*condition == less(*y, *x) || *condition == 1 - less(*x, *y)) return max(*x, *y);
  return *condition * *x + (1 - *condition) * *y;
}

Expr Sizes::as_unsigned(const Expr& value, DType type) {
  if (type == i1) return value;
  if (type != i64) return mod(value, std::int64_t{1} << ir::bit_width(type));
  b.require(Relation::at_most, 0, value, "a size that is used as unsigned must not be negative");
  return value;
}

// Rounds toward zero.
Expr Sizes::quotient(const Expr& x, const Expr& y) {
  if (range(y).high < 0) return -quotient(x, -y);
  b.require(Relation::at_most, 0, y, "the divisor of a size must not be negative");
  if (ir::Prover(b.function()).non_negative(x)) return floordiv(x, y);
  return floordiv(max(x, 0), y) - floordiv(max(-x, 0), y);
}

Sizes::Result Sizes::arithmetic(const ir::Op& op, const Expr& x, const Expr& y) {
  const DType type = op.operands[0]->element();
  const DType result = op.result()->element();
  Expr sx = as_signed(x, type);
  const Expr sy = as_signed(y, type);
  const auto u = [&](const Expr& value) { return as_unsigned(value, type); };
  if (ir::scalar_op(op.code).is_comparison()) return compare(op.code, sx, sy);

  using enum Opcode;
  if (op.code == shl || op.code == ashr || op.code == lshr) {
    const std::int64_t count = y.as_constant().value_or(-1);
    if (count < 0 || count >= std::min(ir::bit_width(type), 63)) return std::nullopt;
    const std::int64_t scale = std::int64_t{1} << count;
    return op.code == shl ? wrap(x * scale, type) : floordiv(op.code == ashr ? x : u(x), scale);
  }
  switch (op.code) {
    case add: return wrap(x + y, type);
    case sub: return wrap(x - y, type);
    case mul: return wrap(x * y, type);
    case sdiv: return wrap(quotient(sx, sy), type);
    case srem: return wrap(sx - sy * quotient(sx, sy), type);
    case udiv: return wrap(floordiv(u(x), u(y)), type);
    case urem: return wrap(mod(u(x), u(y)), type);
    case smin: return as_signed(min(sx, sy), type);
    case smax: return as_signed(max(sx, sy), type);
    case umin: return wrap(min(u(x), u(y)), type);
    case umax: return wrap(max(u(x), u(y)), type);
    case sext: return sx;
    case zext: return u(x);
    case itrunc: return wrap(x, result);
    case bit_and:
      if (type == i1) return min(x, y);
      return y.as_constant() ? masked(x, y.constant_term()) : std::nullopt;
    case bit_or: return type == i1 ? Result(max(x, y)) : std::nullopt;
    case bit_xor: return type == i1 ? Result(differ(x, y)) : std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace kiln::mlir
