// The functions of one element, which apply to tensors too.
#include <fmt/core.h>

#include "frontend/builder/node.h"
#include "kiln/library.h"
#include "operands.h"
#include "overloads.h"

namespace kiln::python {
namespace {

constexpr const char* kUnary[] = {
    "abs",  "floor", "ceil", "trunc", "round", "roundeven", "sqrt",  "rsqrt", "cbrt",  "exp",
    "exp2", "expm1", "erf",  "erfc",  "log",   "log2",      "log10", "log1p", "sin",   "cos",
    "tan",  "asin",  "acos", "atan",  "sinh",  "cosh",      "tanh",  "asinh", "acosh", "atanh"};
constexpr const char* kBinary[] = {"pow", "atan2", "copysign", "fmod", "fmax", "fmin"};

// The result is a Scalar unless one of the operands is a Tensor. `rest` follows the operands.
std::vector<std::string> signatures(const std::vector<const char*>& operands,
                                    bool keeps_indices = false, const char* rest = "") {
  std::vector<std::string> all;
  const auto add = [&](const char* type, const char* result, const char* tensor = nullptr) {
    std::string list;
    for (const char* name : operands) {
      list += fmt::format("{}{}: {}", list.empty() ? "" : ", ", name,
                          name == tensor ? "kiln.Tensor" : type);
    }
    all.push_back(fmt::format("({}{}) -> {}", list, rest, result));
  };
  if (keeps_indices) add(kIndexLike, "kiln.Index");
  add(kScalarLike, "kiln.Scalar");
  for (const char* name : operands) add(kTensorLike, "kiln.Tensor", name);
  add(kTensorLike, "kiln.Tensor | kiln.Scalar");
  return all;
}

// `apply` makes the result's node from the operands.
template <class... Operands, class Apply, class... Names>
void define_elementwise(nb::module_& m, const char* name, const std::string& doc,
                        bool keeps_indices, const Apply& apply, Names... names) {
  const auto function = [apply](const Operands&... operands) { return wrap(apply(operands...)); };
  define_overloads(m, name, signatures({names...}, keeps_indices), in_call(name, function),
                   nb::arg(names)..., doc.c_str());
}

auto operation(const char* name) {
  return [name](const auto&... operands) { return detail::apply(name, {operands...}, {}); };
}

// A function of the library, which has an overload for each class.
template <class Function>
auto on_handle(Function function) {
  return [function](const Operand& x) {
    const detail::NodeRef node = frontend::node_of(x);
    if (node->kind == frontend::Kind::tensor) return Operand(function(Tensor(node))).node;
    return Operand(function(scalar_of(x, node->type))).node;
  };
}

void define_conversion(nb::module_& m, const char* name, const char* doc) {
  const auto convert = [name](const Operand& x, DType type) {
    return wrap(detail::convert(name, x, type, {}));
  };
  define_overloads(m, name, signatures({"x"}, false, ", type: kiln.DType"), in_call(name, convert),
                   "x"_a, "type"_a, doc);
}

}  // namespace

void bind_elementwise(nb::module_& m) {
  using O = Operand;
  const auto as_in_c = [](std::string_view name) {
    return name == "rsqrt" ? "1 / sqrt(x)" : fmt::format("C's `{}`, of each element.", name);
  };
  for (const char* name : kUnary)
    define_elementwise<O>(m, name, as_in_c(name), false, operation(name), "x");
  for (const char* name : kBinary)
    define_elementwise<O, O>(m, name, as_in_c(name), false, operation(name), "x", "y");
  define_elementwise<O, O>(m, "maximum", "The larger, or NaN if either is.", true,
                           operation("maximum"), "x", "y");
  define_elementwise<O, O>(m, "minimum", "The smaller, or NaN if either is.", true,
                           operation("minimum"), "x", "y");
  define_elementwise<O, O, O>(m, "fma", "x * y + z, rounded once.", false, operation("fma"), "x",
                              "y", "z");
  define_elementwise<O, O, O>(m, "select", "`if_true` where the i1 `condition` holds.", false,
                              operation("select"), "condition", "if_true", "if_false");

  define_conversion(m, "cast",
                    "Converts a value, or gives a number its type. To i1, it is x != 0.");
  define_conversion(m, "cast_unsigned", "`cast`, with the integer side taken as unsigned.");
  define_conversion(m, "bitcast", "Keeps the bits, between types of one width.");

  const auto clamp = [](const O& x, const O& low, const O& high) {
    const Scalar raised(detail::apply("maximum", {x, low}, {}));  // an operand keeps only the node
    return detail::apply("minimum", {raised, high}, {});
  };
  define_elementwise<O, O, O>(m, "clamp", "minimum(maximum(x, low), high)", true, clamp, "x", "low",
                              "high");
  const auto relu = [](const O& x) { return detail::apply("maximum", {x, 0}, {}); };
  define_elementwise<O>(m, "relu", "maximum(x, 0)", true, relu, "x");
  define_elementwise<O>(m, "sigmoid", "1 / (1 + exp(-x))", false,
                        on_handle([](const auto& x) { return sigmoid(x); }), "x");
  define_elementwise<O>(m, "silu", "x * sigmoid(x)", false,
                        on_handle([](const auto& x) { return silu(x); }), "x");
  define_elementwise<O>(m, "gelu", "The exact form, with `erf`.", false,
                        on_handle([](const auto& x) { return gelu(x); }), "x");
}

}  // namespace kiln::python
