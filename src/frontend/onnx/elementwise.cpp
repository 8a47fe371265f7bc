// Arithmetic, comparisons, activations and casts.
#include <fmt/core.h>

#include <cmath>
#include <numbers>

#include "frontend/builder/emitter.h"
#include "frontend/builder/nest.h"
#include "onnx/operators.h"

namespace kiln::onnx {
namespace {

// An integer op of the IR that the builder has no operator for.
Tensor integer_op(ir::Opcode code, const Tensor& a, const Tensor& b) {
  const frontend::Nodes operands{frontend::node_of(a), frontend::node_of(b)};
  return Tensor(frontend::map_elements(operands, [&](frontend::Nodes elements) {
    return frontend::make_node(
        frontend::Kind::scalar, a.type(), std::move(elements),
        [code](frontend::Emitter& out, const ir::Vals& x) { return out.ir.scalar(code, x); });
  }));
}

Tensor map(const Tensor& x, const ops::Activation& function) {
  return generic(x.shape(), [&](Indices loops) { return function(x(loops)); });
}

Tensor shift(const Node& node) {
  const Tensor& x = node[0];
  const int width = 8 * size_of(x.type());
  const Tensor is_inside = node[1] >= 0 && node[1] < width;
  const Tensor by = select(is_inside, node[1], width - 1);
  node.attribute("direction");
  if (node.word("direction", {"LEFT", "RIGHT"}) == "LEFT") return select(is_inside, x << by, 0);
  if (!node.value(0).is_unsigned()) return x >> by;
  return select(is_inside, integer_op(ir::Opcode::lshr, x, by), 0);
}

Tensor remainder(const Node& node) {
  const Tensor &a = node[0], &b = node[1];
  if (node.value(0).is_unsigned()) return integer_op(ir::Opcode::urem, a, b);
  const bool truncates = node.flag("fmod");
  if (!is_float(a.type())) return truncates ? integer_op(ir::Opcode::srem, a, b) : a % b;
  Tensor rest = fmod(a, b);
  if (truncates) return rest;
  return select(rest == 0, copysign(rest, b), select((rest < 0) != (b < 0), rest + b, rest));
}

Scalar softplus(const Scalar& x) { return maximum(x, 0) + log1p(exp(-abs(x))); }

// The largest finite value of an 8-bit float.
double largest_of(DType type) { return type == f8E4M3FN ? 448 : type == f8E4M3FNUZ ? 240 : 57344; }

}  // namespace

void check_same_types(const Node& node, int first, int last) {
  for (int k = first + 1; k <= last && k < node.count(); ++k) {
    if (!node.has(k) || node.value(k).type == node.value(first).type) continue;
    fail(fmt::format("its inputs are {} and {}, but must have one type",
                     name_of(node.value(first).type), name_of(node.value(k).type)));
  }
}

Values import_binary(const Node& node) {
  check_same_types(node, 0, 1);
  const Tensor &a = node[0], &b = node[1];
  const std::string_view op = node.op;
  if (op == "Add") return {a + b};
  if (op == "Sub") return {a - b};
  if (op == "Mul") return {a * b};
  if (op == "Div" && is_float(a.type())) return {a / b};
  if (op == "Div")
    return {integer_op(node.value(0).is_unsigned() ? ir::Opcode::udiv : ir::Opcode::sdiv, a, b)};
  if (op == "Mod") return {remainder(node)};
  if (op == "BitShift") return {shift(node)};
  if (op == "PRelu") return {node.value(0).is_unsigned() ? a : select(a < 0, a * b, a)};
  if (op.ends_with("And")) return {a & b};
  if (op.ends_with("Xor")) return {a ^ b};
  return {a | b};
}

Values import_comparison(const Node& node) {
  check_same_types(node, 0, 1);
  if (node.op == "Equal") return {node[0] == node[1]};
  Tensor low = ordered(node.value(0));
  Tensor high = ordered(node.value(1));
  if (node.op.starts_with("Greater")) std::swap(low, high);
  return {node.op.ends_with("OrEqual") ? low <= high : low < high};
}

Values import_variadic(const Node& node) {
  check_same_types(node, 0, node.count());
  const bool adds = node.op == "Sum" || node.op == "Mean";
  Tensor result = adds ? node[0] : ordered(node.value(0));
  for (int k = 1; k < node.count(); ++k) {
    const Tensor next = adds ? node[k] : ordered(node.value(k));
    result = adds               ? result + next
             : node.op == "Max" ? maximum(result, next)
                                : minimum(result, next);
  }
  if (node.op == "Mean") result /= node.count();
  return {adds ? result : ordered(result, node.value(0).type)};
}

Values import_unary(const Node& node) {
  const Tensor& x = node[0];
  const bool is_unsigned = node.value(0).is_unsigned();
  const std::string_view op = node.op;
  if (op == "Abs") return {is_unsigned ? x : abs(x)};
  if (op == "Neg") return {-x};
  if (op == "Reciprocal") return {1 / x};
  if (op == "Sign" && is_unsigned) return {cast(x != 0, x.type())};
  if (op == "Sign") return {select(x > 0, 1, select(x < 0, -1, x))};
  if (op == "IsNaN") return {x != x};  // NOLINT(misc-redundant-expression)
  if (op == "IsInf") {
    return {(x == INFINITY && node.flag("detect_positive", true)) ||
            (x == -INFINITY && node.flag("detect_negative", true))};
  }
  return {~x};
}

Values import_pow(const Node& node) {
  const Tensor& x = node[0];
  // Exporters write a square so, and it is far cheaper as a product.
  const std::optional<double> power = node[1].rank() <= x.rank() ? node.known(1) : std::nullopt;
  if (power == 2) return {x * x};
  if (power == 3) return {x * x * x};
  const bool is_mixed = !is_float(x.type()) && is_float(node[1].type());
  const Type type = type_for(is_mixed ? f64 : x.type());
  return {cast(pow(convert(node.value(0), type), convert(node.value(1), type)), x.type())};
}

Values import_clip(const Node& node) {
  check_same_types(node, 0, 2);
  const Type type = node.value(0).type;
  Tensor x = ordered(node.value(0));
  if (node.has("min")) x = maximum(x, node.real("min", 0));
  if (node.has("max")) x = minimum(x, node.real("max", 0));
  if (node.has(1)) x = maximum(x, ordered(reshape(node[1], {}), type));
  if (node.has(2)) x = minimum(x, ordered(reshape(node[2], {}), type));
  return {ordered(x, type)};
}

Values import_where(const Node& node) {
  check_same_types(node, 1, 2);
  return {select(node[0], node[1], node[2])};
}

ops::Activation activation_named(std::string_view name,
                                 const std::function<double(const char*, double)>& parameter) {
  using S = const Scalar&;
  if (name == "Relu") return [](S x) { return relu(x); };
  if (name == "Tanh") return [](S x) { return tanh(x); };
  if (name == "Sigmoid") return [](S x) { return sigmoid(x); };
  if (name == "Softsign") return [](S x) { return x / (1 + abs(x)); };
  if (name == "Softplus") return softplus;
  if (name == "Mish") return [](S x) { return x * tanh(softplus(x)); };
  if (name == "HardSwish") return [](S x) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); };

  const double a = parameter("alpha", name == "LeakyRelu"     ? 0.01F
                                      : name == "HardSigmoid" ? 0.2F
                                      : name == "Selu"        ? 1.67326319217681884765625
                                                              : 1);
  if (name == "LeakyRelu") return [=](S x) { return select(x < 0, a * x, x); };
  if (name == "ThresholdedRelu") return [=](S x) { return select(x > a, x, 0); };
  if (name == "Elu") return [=](S x) { return select(x < 0, a * expm1(x), x); };
  if (name == "Celu") return [=](S x) { return maximum(x, 0) + minimum(a * expm1(x / a), 0); };
  if (name == "Swish") return [=](S x) { return a == 1 ? silu(x) : x * sigmoid(a * x); };
  if (name == "Selu") {
    const double gamma = parameter("gamma", 1.05070102214813232421875);
    return [=](S x) { return gamma * select(x > 0, x, a * expm1(x)); };
  }
  const double b = parameter("beta", name == "HardSigmoid" ? 0.5 : name == "Affine" ? 0 : 1);
  if (name == "HardSigmoid") return [=](S x) { return clamp(a * x + b, 0, 1); };
  if (name == "Affine") return [=](S x) { return a * x + b; };
  if (name == "ScaledTanh") return [=](S x) { return a * tanh(b * x); };
  fail(fmt::format("the activation '{}' is not supported", name));
}

Values import_activation(const Node& node) {
  const auto parameter = [&](const char* name, double usual) { return node.real(name, usual); };
  if (node.op != "SwiGLU") return {map(node[0], activation_named(node.op, parameter))};
  return {map(node[0], activation_named("Swish", parameter)) * node[1]};
}

Values import_shrink(const Node& node) {
  const Tensor x = convert(node.value(0), type_for(node[0].type() == f32 ? f32 : f64));
  const double limit = node.real("lambd", 0.5);
  const double bias = node.real("bias", 0);
  const Tensor y = select(x < -limit, x + bias, select(x > limit, x - bias, 0));
  return {{convert({y, type_for(y.type())}, node.value(0).type), node.value(0).type}};
}

// Gelu and GeGLU, and ONNX Runtime's forms, which may first add a bias.
Values import_gelu(const Node& node) {
  const bool is_gated = node.op == "GeGLU";
  const Tensor x = node.has(1) && !is_gated ? node[0] + node[1] : node[0];
  Tensor y;
  if (node.op == "QuickGelu") {
    y = x * sigmoid(node.real("alpha", 1.702F) * x);
  } else if (node.op == "FastGelu" || node.word("approximate", {"none", "tanh"}) == "tanh") {
    y = 0.5 * x * (1 + tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  } else {
    y = gelu(x);
  }
  return {is_gated ? y * node[1] : y};
}

Tensor saturated(const Node& node, const Tensor& x, DType type) {
  if (!node.flag("saturate", true)) return x;
  const Tensor clamped = clamp(x, -largest_of(type), largest_of(type));
  const bool keeps_infinity = node.version < 24 && (type == f8E4M3FNUZ || type == f8E5M2FNUZ);
  return keeps_infinity ? select(abs(x) == INFINITY, x, clamped) : clamped;
}

// The result depends on the elements of the first input alone.
Values import_cast(const Node& node) {
  const Type type =
      node.op == "CastLike" ? node.value(1).type : static_cast<Type>(node.integer("to"));
  const DType to = dtype_of(type);
  Value x = node.value(0);
  if (x.type == type) return {x};
  if (is_float(to) && size_of(to) == 1) {
    const Type wide = type_for(node[0].type() == f64 ? f64 : f32);
    x = Value(saturated(node, convert(x, wide), to), wide);
  }
  Value result(convert(x, type), type);
  result.origin = node.value(0).origin;
  ++result.origin.steps;
  return {folded(result)};
}

Values import_bitcast(const Node& node) {
  const auto type = static_cast<Type>(node.integer("to"));
  if (bits_of(type) != bits_of(node.value(0).type)) fail("the two types differ in width");
  const Tensor bits = node[0].type() == i1 ? cast(node[0], i8) : node[0];
  return {
      {convert({bitcast(bits, type == Type::boolean ? i8 : dtype_of(type)), type}, type), type}};
}

}  // namespace kiln::onnx
