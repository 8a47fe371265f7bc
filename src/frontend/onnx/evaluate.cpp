#include "onnx/evaluate.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "frontend/builder/axes.h"
#include "frontend/builder/emitter.h"
#include "ir/blob.h"
#include "ir/bounds.h"
#include "ir/combiner.h"
#include "kiln/view.h"
#include "ops/common.h"

namespace kiln::onnx {
namespace {

using ir::Expr;
using ir::Opcode;
using ir::Val;

// A constant, or else `size / divisor`. An i1 is 0 or 1, and only a float has a divisor: a power of
// two, so that float arithmetic on a size is followed only as long as it is exact.
struct Known {
  std::optional<ir::Scalar> constant;
  Expr size;
  std::int64_t divisor = 1;
};

using Maybe = std::optional<Known>;

constexpr std::int64_t kMaxDivisor = 256;
constexpr int kFirstId = 1 << 30;  // of the values that are built here; a symbol's is lower

Known known_integer(const Expr& size, DType type) {
  if (const auto value = size.as_constant()) return {ir::Scalar::integer(type, *value)};
  return {std::nullopt, size};
}

Maybe as_fraction(const Known& x) {
  if (!x.constant) return x;
  const ir::Scalar value = *x.constant;
  if (!is_float(value.type))
    return Known{{}, value.type == i1 ? static_cast<std::int64_t>(value.bits) : value.as_signed()};
  for (std::int64_t divisor = 1; divisor <= kMaxDivisor; divisor *= 2) {
    const double scaled = value.as_double() * divisor;
    if (std::abs(scaled) <= 0x1p24 && scaled == std::trunc(scaled))
      return Known{{}, static_cast<std::int64_t>(scaled), divisor};
  }
  return std::nullopt;
}

bool is_at_least(const Expr& a, const Expr& b) { return ir::Prover().non_negative(a - b); }

Expr is_less(const Expr& a, const Expr& b) {
  if (is_at_least(a, b)) return 0;
  if (is_at_least(b, a + 1)) return 1;
  return ir::min(ir::max(b - a, 0), 1);
}

std::optional<Expr> truncating_quotient(const Expr& a, const Expr& b) {
  if (b == 1 || b == -1) return a * b;
  if (b == 0 || !is_at_least(b, 0)) return std::nullopt;
  if (is_at_least(a, 0)) return ir::floordiv(a, b);
  return ir::floordiv(ir::max(a, 0), b) - ir::floordiv(ir::max(-a, 0), b);
}

std::optional<Expr> on_integers(Opcode code, const Expr& a, const Expr& b, DType from) {
  using enum Opcode;
  switch (code) {
    case add: return a + b;
    case sub: return a - b;
    case mul: return a * b;
    case smax: return ir::max(a, b);
    case smin: return ir::min(a, b);
    case sdiv: return truncating_quotient(a, b);
    case srem: {
      const std::optional<Expr> quotient = truncating_quotient(a, b);
      return quotient ? std::optional(ir::rejoin(a - *quotient * b)) : std::nullopt;
    }
    case eq: return 1 - is_less(a, b) - is_less(b, a);
    case ne: return is_less(a, b) + is_less(b, a);
    case slt: return is_less(a, b);
    case sgt: return is_less(b, a);
    case sle: return 1 - is_less(b, a);
    case sge: return 1 - is_less(a, b);
    default: break;
  }
  if (from != i1) return code == sext ? std::optional(a) : std::nullopt;
  switch (code) {
    case zext: return a;
    case bit_and: return a * b;
    case bit_or: return a + b - a * b;
    case bit_xor: return a + b - a * b * 2;
    default: return std::nullopt;
  }
}

Maybe on_floats(Opcode code, const Known& a, const Known& b, DType type) {
  using enum Opcode;
  switch (code) {
    case sitofp:
    case fcast: return size_of(type) >= 4 ? Maybe(a) : std::nullopt;
    case add: return Known{{}, a.size * b.divisor + b.size * a.divisor, a.divisor * b.divisor};
    case sub: return Known{{}, a.size * b.divisor - b.size * a.divisor, a.divisor * b.divisor};
    case mul: return Known{{}, a.size * b.size, a.divisor * b.divisor};
    case div: {
      const std::int64_t by = b.size.as_constant().value_or(0);
      if (by < 1 || (by & (by - 1)) != 0) return std::nullopt;
      return Known{{}, a.size * b.divisor, a.divisor * by};
    }
    case floor: return Known{{}, ir::floordiv(a.size, a.divisor)};
    case ceil: return Known{{}, ir::ceildiv(a.size, a.divisor)};
    default: return std::nullopt;
  }
}

Maybe compute(Opcode code, const std::vector<Known>& operands, DType from, DType type) {
  if (std::ranges::all_of(operands, [](const Known& x) { return x.constant.has_value(); })) {
    std::vector<ir::Scalar> constants;
    for (const Known& operand : operands) constants.push_back(*operand.constant);
    return Known{ir::evaluate(code, constants, type)};
  }
  const Maybe a = as_fraction(operands.front());
  const Maybe b = as_fraction(operands.back());
  if (!a || !b || std::max(a->divisor, b->divisor) > kMaxDivisor) return std::nullopt;
  if (is_float(type)) return on_floats(code, *a, *b, type);
  std::optional<Expr> result;
  if (size_of(type) < 4 && type != i1) {
    // A size would wrap.
  } else if (code == Opcode::fptosi || code == Opcode::itrunc) {
    if (type != i1) result = truncating_quotient(a->size, a->divisor);
  } else if (code == Opcode::select) {
    if (const Maybe then = as_fraction(operands[1]))
      result = b->size + a->size * (then->size - b->size);
  } else if (!is_float(from)) {
    result = on_integers(code, a->size, b->size, from);
  }
  if (!result || !ir::is_manageable(*result)) return std::nullopt;
  return known_integer(*result, type);
}

class Evaluator {
 public:
  // None outside the tensor, where a read may be an error.
  Maybe element(Val tensor, const ops::Integers& place) {
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < place.size(); ++axis) {
      const std::int64_t size = tensor->type.shape[axis].as_constant().value_or(0);
      if (place[axis] < 0 || place[axis] >= size) return std::nullopt;
      if (tensor->is(Opcode::dense)) offset = offset * size + place[axis];
    }
    const ir::Op* op = tensor->def;
    if (!op) return std::nullopt;
    if (op->code == Opcode::fill) return Known{ir::fill_value(tensor)};
    if (op->code == Opcode::dense) {
      if (op->data->is_deferred()) return std::nullopt;
      ir::Scalar value{tensor->element()};
      const int width = size_of(value.type);
      std::memcpy(&value.bits, &op->data->bytes()[offset * width], width);
      return Known{value};
    }
    Scalars scalars;
    for (std::size_t axis = 0; axis < place.size() && axis < op->loops.size(); ++axis)
      scalars[op->loops[axis]] = known_integer(place[axis], i64);
    if (op->code == Opcode::generic) return scalar(op->body().yields[0], scalars);
    return op->code == Opcode::reduce ? reduction(*op, scalars) : std::nullopt;
  }

 private:
  using Scalars = std::map<Val, Maybe>;

  Maybe reduction(const ir::Op& op, const Scalars& outer) {
    const DType type = op.result()->element();
    const auto count = ir::product(ir::extents(op.reduced_loops())).as_constant();
    if (!count || is_float(type) || ir::is_arg_combiner(op.combiners[0])) return std::nullopt;
    Scalars scalars = outer;
    Maybe total = scalar(op.regions[0].yields[0], scalars);
    for (std::int64_t step = 0; step < *count && total; ++step) {
      if (--steps_left_ < 0) return std::nullopt;
      scalars = outer;
      std::int64_t rest = step;
      for (const Val loop : op.reduced_loops()) {
        scalars[loop] = known_integer(rest % loop->end.constant_term(), i64);
        rest /= loop->end.constant_term();
      }
      const Maybe next = scalar(op.body().yields[0], scalars);
      total = next ? compute(op.combiners[0], {*total, *next}, type, type) : std::nullopt;
    }
    return total;
  }

  std::optional<Expr> index(const Expr& expr, Scalars& scalars) {
    bool is_known = true;
    const Expr result = expr.substitute([&](Val value) {
      const Maybe known = scalar(value, scalars);
      is_known = is_known && known;
      return known ? as_fraction(*known)->size : Expr(value);
    });
    return is_known ? std::optional(result) : std::nullopt;
  }

  Maybe scalar(Val value, Scalars& scalars) {
    if (const auto found = scalars.find(value); found != scalars.end()) return found->second;
    if (value->id < kFirstId) return Known{{}, value};
    if (--steps_left_ < 0 || !value->def) return std::nullopt;
    return scalars[value] = run(*value->def, scalars);
  }

  Maybe run(const ir::Op& op, Scalars& scalars) {
    const DType type = op.result()->element();
    if (op.code == Opcode::constant) return Known{ir::Scalar{type, op.bits}};
    if (op.code == Opcode::index) {
      const std::optional<Expr> size = index(op.indices[0], scalars);
      return size ? Maybe(known_integer(*size, i64)) : std::nullopt;
    }
    if (op.code == Opcode::read) {
      ops::Integers place;
      for (const Expr& subscript : op.indices) {
        const std::optional<Expr> known = index(subscript, scalars);
        place.push_back(known ? known->as_constant().value_or(-1) : -1);
      }
      return element(op.operands[0], place);
    }
    if (!ir::is_scalar_op(op.code)) return std::nullopt;
    std::vector<Known> operands;
    for (const Val operand : op.operands) {
      const Maybe known = scalar(operand, scalars);
      if (!known) return std::nullopt;
      // The side that is not taken may read outside its tensor.
      if (op.code == Opcode::select && operands.empty() && known->constant)
        return scalar(op.operands[known->constant->bits ? 1 : 2], scalars);
      operands.push_back(*known);
    }
    return compute(op.code, operands, op.operands[0]->element(), type);
  }

  int steps_left_ = 100'000;
};

}  // namespace

std::optional<Elements> evaluate(const Tensor& tensor, std::int64_t most) {
  ops::Integers sizes;
  for (const Index& size : tensor.shape()) sizes.push_back(size.as_constant().value_or(-1));
  const std::int64_t count = Extents(sizes).count();
  if (count < 0 || count > most) return std::nullopt;

  const frontend::NodeRef node = frontend::node_of(tensor);
  ir::Function outer;
  outer.arena = std::make_shared<ir::Arena>(ir::Arena{.next_id = kFirstId});
  ir::Builder scratch(outer);
  Evaluator evaluator;
  Elements elements;
  try {
    const Val value = frontend::Emitter(scratch).tensor(node);
    for (ops::Integers place(sizes.size()); std::ssize(elements) < count;) {
      const Maybe known = evaluator.element(value, place);
      if (!known || (!known->constant && is_float(tensor.type()))) return std::nullopt;
      if (known->constant) elements.emplace_back(*known->constant);
      if (!known->constant)
        elements.emplace_back(Index(frontend::make_size(known->size, node->draft)));
      for (int axis = tensor.rank() - 1; axis >= 0 && ++place[axis] == sizes[axis]; --axis)
        place[axis] = 0;
    }
  } catch (const Error&) {
    return std::nullopt;  // a size overflowed, where the tensor's own arithmetic wraps
  }
  return elements;
}

Tensor tensor_of(const Elements& elements, const Shape& shape, DType type) {
  const auto scalar_of = [&](const Element& element) {
    const auto* size = std::get_if<Index>(&element);
    return size ? cast(*size, type)
                : Scalar(frontend::make_constant(std::get<ir::Scalar>(element)));
  };
  std::vector<std::byte> bytes;
  bool is_uniform = true;
  for (const Element& element : elements) {
    const auto* value = std::get_if<ir::Scalar>(&element);
    if (!value) {
      return generic(shape, [&](ops::Indices loops) {
        const Index offset = ops::ravel(loops, shape);
        Scalar chosen = scalar_of(elements[0]);
        for (std::size_t k = 1; k < elements.size(); ++k)
          chosen = select(offset == k, scalar_of(elements[k]), chosen);
        return chosen;
      });
    }
    is_uniform = is_uniform && *value == std::get<ir::Scalar>(elements[0]);
    for (int k = 0; k < size_of(type); ++k)
      bytes.push_back(static_cast<std::byte>(value->bits >> 8 * k));
  }
  if (!is_uniform) return constant(shape, bytes, type);
  return fill(shape, elements.empty() ? cast(0, type) : scalar_of(elements[0]), type);
}

}  // namespace kiln::onnx
