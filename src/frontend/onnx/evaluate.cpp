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

// Arithmetic on sizes that leaves out the cases which a function's requirements exclude. The result
// of a convolution, say, is (N - 399) / 320 long, and only a requirement says that is not negative.
class Sizes {
 public:
  explicit Sizes(frontend::Draft* draft) : draft_(draft) {}

  bool is_at_least(const Expr& a, const Expr& b) const {
    const Expr difference = a - b;
    if (ir::Prover().non_negative(difference)) return true;
    if (!draft_ || difference.as_constant()) return false;
    if (!prover_) prover_.emplace(draft_->ir.function());
    return prover_->non_negative(difference);
  }

  Expr max(const Expr& a, const Expr& b) const {
    return is_at_least(a, b) ? a : is_at_least(b, a) ? b : ir::max(a, b);
  }

  Expr min(const Expr& a, const Expr& b) const {
    return is_at_least(b, a) ? a : is_at_least(a, b) ? b : ir::min(a, b);
  }

  Expr is_less(const Expr& a, const Expr& b) const {
    return is_at_least(a, b) ? 0 : min(max(b - a, 0), 1);
  }

  std::optional<Expr> truncating_quotient(const Expr& a, const Expr& b) const {
    if (b == 1 || b == -1) return a * b;
    if (b == 0 || !is_at_least(b, 0)) return std::nullopt;
    return ir::floordiv(max(a, 0), b) - ir::floordiv(max(-a, 0), b);
  }

 private:
  frontend::Draft* draft_;
  mutable std::optional<ir::Prover> prover_;
};

std::optional<Expr> on_integers(const Sizes& sizes, Opcode code, const Expr& a, const Expr& b,
                                DType from) {
  using enum Opcode;
  switch (code) {
    case add: return a + b;
    case sub: return a - b;
    case mul: return a * b;
    case smax: return sizes.max(a, b);
    case smin: return sizes.min(a, b);
    case sdiv: return sizes.truncating_quotient(a, b);
    case srem: {
      const std::optional<Expr> quotient = sizes.truncating_quotient(a, b);
      return quotient ? std::optional(ir::rejoin(a - *quotient * b)) : std::nullopt;
    }
    case eq: return 1 - sizes.is_less(a, b) - sizes.is_less(b, a);
    case ne: return sizes.is_less(a, b) + sizes.is_less(b, a);
    case slt: return sizes.is_less(a, b);
    case sgt: return sizes.is_less(b, a);
    case sle: return 1 - sizes.is_less(b, a);
    case sge: return 1 - sizes.is_less(a, b);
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

Maybe compute(const Sizes& sizes, Opcode code, const std::vector<Known>& operands, DType from,
              DType type) {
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
    if (type != i1) result = sizes.truncating_quotient(a->size, a->divisor);
  } else if (code == Opcode::select) {
    if (const Maybe then = as_fraction(operands[1]))
      result = b->size + a->size * (then->size - b->size);
  } else if (!is_float(from)) {
    result = on_integers(sizes, code, a->size, b->size, from);
  }
  if (!result || !is_short(*result)) return std::nullopt;
  return known_integer(*result, type);
}

class Evaluator {
 public:
  explicit Evaluator(frontend::Draft* draft) : sizes_(draft) {}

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

  std::set<std::pair<Expr, std::int64_t>> limits;

 private:
  using Scalars = std::map<Val, Maybe>;

  Maybe reduction(const ir::Op& op, const Scalars& outer) {
    const DType type = op.result()->element();
    const auto count = ir::product(ir::extents(op.reduced_loops())).as_constant();
    if (!count || (type != i64 && type != i1) || ir::is_arg_combiner(op.combiners[0]))
      return std::nullopt;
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
      total = next ? compute(sizes_, op.combiners[0], {*total, *next}, type, type) : std::nullopt;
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
    const Maybe known = run(*value->def, scalars);
    if (known && !known->constant && value->element() != i64 && value->element() != i1) {
      const int bits = value->element() == f64 ? 53 : value->element() == f32 ? 24 : 31;
      limits.emplace(known->size, (std::int64_t{1} << bits) - 1);
    }
    return scalars[value] = known;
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
    return compute(sizes_, op.code, operands, op.operands[0]->element(), type);
  }

  Sizes sizes_;
  int steps_left_ = 100'000;
};

Index combine(Expr (Sizes::*how)(const Expr&, const Expr&) const, const Index& a, const Index& b) {
  const frontend::NodeRef first = frontend::node_of(a);
  const frontend::NodeRef second = frontend::node_of(b);
  const auto& draft = first->draft ? first->draft : second->draft;
  return Index(frontend::make_size((Sizes(draft.get()).*how)(*first->size, *second->size), draft));
}

}  // namespace

bool is_short(const Expr& size) { return ir::is_manageable(size, /*most_atoms=*/100); }

bool Evaluation::is_complete() const {
  return std::ranges::none_of(elements,
                              [](const Element& element) { return element.index() == 0; });
}

std::optional<Evaluation> evaluate(const Tensor& tensor, std::int64_t most,
                                   const Unknowns& unknowns) {
  ops::Integers sizes;
  for (const Index& size : tensor.shape()) sizes.push_back(size.as_constant().value_or(-1));
  const std::int64_t count = Extents(sizes).count();
  if (count < 0 || count > most) return std::nullopt;

  const frontend::NodeRef node = frontend::node_of(tensor);
  const auto index_of = [&](const Expr& size) {
    return Index(frontend::make_size(size, node->draft));
  };
  ir::Function outer;
  outer.arena = std::make_shared<ir::Arena>(ir::Arena{.next_id = kFirstId});
  ir::Builder scratch(outer);
  frontend::Emitter emitter(scratch);
  for (const frontend::NodeRef& unknown : unknowns)
    emitter.stand_in(*unknown,
                     scratch.parameter({}, unknown->type, frontend::exprs_of(unknown->shape)));
  Evaluator evaluator(node->draft.get());
  Evaluation found{Elements(count), {}};
  ops::Integers place(sizes.size());
  try {
    const Val value = emitter.tensor(node);
    for (Element& element : found.elements) {
      const Maybe known = evaluator.element(value, place);
      if (known && known->constant) element = *known->constant;
      if (known && !known->constant && !is_float(tensor.type())) element = index_of(known->size);
      for (int axis = tensor.rank() - 1; axis >= 0 && ++place[axis] == sizes[axis]; --axis)
        place[axis] = 0;
    }
  } catch (const Error&) {
    // A size overflowed where the tensor's own arithmetic wraps, so the rest stay unknown.
  }
  for (const auto& [size, limit] : evaluator.limits)
    found.limits.emplace_back(index_of(size), limit);
  return found;
}

Index larger(const Index& a, const Index& b) { return combine(&Sizes::max, a, b); }
Index smaller(const Index& a, const Index& b) { return combine(&Sizes::min, a, b); }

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
