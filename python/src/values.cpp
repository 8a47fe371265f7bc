// Index, Scalar and Tensor, and their operators.
#include <fmt/core.h>

#include "frontend/builder/node.h"
#include "ir/print.h"
#include "operands.h"
#include "overloads.h"

namespace kiln::python {
namespace {

struct Operator {
  const char* method;
  const char* reflected;  // null for a comparison, which Python turns round by itself
  const char* symbol;
  const char* operation;  // the builder's name for it
  bool keeps_indices = false;
};

constexpr Operator kOperators[] = {
    {"__add__", "__radd__", "+", "+", true},
    {"__sub__", "__rsub__", "-", "-", true},
    {"__mul__", "__rmul__", "*", "*", true},
    {"__floordiv__", "__rfloordiv__", "//", "/", true},
    {"__mod__", "__rmod__", "%", "%", true},
    {"__truediv__", "__rtruediv__", "/", "/"},
    {"__pow__", "__rpow__", "**", "pow"},
    {"__and__", "__rand__", "&", "&"},
    {"__or__", "__ror__", "|", "|"},
    {"__xor__", "__rxor__", "^", "^"},
    {"__lshift__", "__rlshift__", "<<", "<<"},
    {"__rshift__", "__rrshift__", ">>", ">>"},
    {"__eq__", nullptr, "==", "=="},
    {"__ne__", nullptr, "!=", "!="},
    {"__lt__", nullptr, "<", "<"},
    {"__le__", nullptr, "<=", "<="},
    {"__gt__", nullptr, ">", ">"},
    {"__ge__", nullptr, ">=", ">="},
};

// The builder has one division, but to Python `/` never rounds down and `//` always does.
void check_division(std::string_view symbol, DType type) {
  if (symbol == "/" && !is_float(type))
    frontend::fail(fmt::format("not defined for {}; use //, or cast to a float", name_of(type)));
  if (symbol == "//" && is_float(type))
    frontend::fail(fmt::format("not defined for {}; use /, and floor", name_of(type)));
}

template <class Self>
constexpr const char* kClassName = std::is_same_v<Self, Tensor>  ? "kiln.Tensor"
                                   : std::is_same_v<Self, Index> ? "kiln.Index"
                                                                 : "kiln.Scalar";

template <class Self>
std::vector<std::string> operator_signatures(const Operator& op) {
  const auto signature = [](const char* other, const char* result) {
    return fmt::format("(self, other: {}, /) -> {}", other, result);
  };
  if (std::is_same_v<Self, Tensor>) return {signature(kTensorLike, "kiln.Tensor")};
  std::vector signatures{signature(kScalarLike, "kiln.Scalar"),
                         signature("kiln.Tensor", "kiln.Tensor")};
  if (std::is_same_v<Self, Index> && op.keeps_indices)
    signatures.insert(signatures.begin(), signature(kIndexLike, "kiln.Index"));
  return signatures;
}

auto binary_method(const Operator& op, bool is_reflected) {
  return [&op, is_reflected](const Operand& self, const Operand& other) {
    const PythonCall call(op.symbol);
    if (!self.node) throw nb::next_overload();
    check_division(op.symbol, self.node->type);
    return wrap(is_reflected ? detail::apply(op.operation, {other, self}, {})
                             : detail::apply(op.operation, {self, other}, {}));
  };
}

template <class Self>
nb::class_<Self> value_class(nb::module_& m, const char* name, const char* doc) {
  nb::class_<Self> self(m, name, doc, nb::is_final());
  for (const Operator& op : kOperators) {
    const std::vector<std::string> signatures = operator_signatures<Self>(op);
    define_overloads(self, op.method, signatures, binary_method(op, false), nb::is_operator());
    if (op.reflected)
      define_overloads(self, op.reflected, signatures, binary_method(op, true), nb::is_operator());
  }
  const auto unary = [&](const char* method, const char* operation, const char* result) {
    const auto apply = [operation](const Self& x) {
      return wrap(detail::apply(operation, {x}, {}));
    };
    define_overloads(self, method, {fmt::format("(self) -> {}", result)},
                     in_call(operation, apply));
  };
  const char* const element = kClassName<detail::Result<Self>>;
  unary("__neg__", "-", kClassName<Self>);
  unary("__invert__", "~", element);
  unary("__abs__", "abs", element);

  self.def("__hash__", [](nb::handle x) { return PyBaseObject_Type.tp_hash(x.ptr()); });
  self.def("__bool__", [](const Self&) -> bool {
    throw nb::type_error(
        "a kiln value is known only when the program runs, so it is neither true nor false; use "
        "select, if_else, & and |, or as_constant");
  });
  self.def_prop_ro(
      "type", [](const Self& x) { return Operand(x).node->type; }, "The type of its elements.");
  self.attr("__array_ufunc__") = nb::none();  // NumPy's scalars then leave operators to kiln
  return self;
}

void bind_index(nb::module_& m) {
  auto index = value_class<Index>(
      m, "Index", "A size, a loop index, or arithmetic on those. It is also an i64 scalar.");
  index.def(nb::new_([](const Index& value) { return value; }), "value"_a);
  index.def(
      "as_constant", [](const Index& self) { return self.as_constant(); },
      "Its value, if that is static.");
  index.def(
      "same_as",
      [](const Index& self, const Index& other) {
        const detail::NodeRef x = Operand(self).node;
        const detail::NodeRef y = Operand(other).node;
        return x == y || (x->size && x->size == y->size);
      },
      "other"_a, "Whether the two sizes are the same formula.");
  index.def("__repr__", [](const Index& self) {
    const std::optional<ir::Expr> size = Operand(self).node->size;
    return size ? fmt::format("Index({})", ir::print(*size)) : "<Index of a loop>";
  });
}

void bind_tensor(nb::module_& m) {
  auto tensor = value_class<Tensor>(m, "Tensor", "A tensor of the function that is being built.");
  tensor.def_prop_ro(
      "rank", [](const Tensor& self) { return self.rank(); }, "The number of its axes.");
  tensor.def_prop_ro(
      "shape", [](const Tensor& self)->Annotated<nb::tuple, "tuple[kiln.Index, ...]"> {
        return nb::tuple(nb::cast(self.shape()));
      },
      "The size of each axis.");
  define(
      tensor, "size", [](const Tensor& self, int axis) { return self.size(axis); }, "axis"_a,
      "The size of an axis. -1 is the last.");

  using Subscripts = Annotated<nb::object,
                               "kiln.Scalar | kiln.Size | "
                               "collections.abc.Sequence[kiln.Scalar | kiln.Size]">;
  const auto read = [](const Tensor& self, const Subscripts& key) {
    std::vector<Operand> subscripts;
    if (const std::optional<Operand> single = operand_from(key)) {
      subscripts.push_back(*single);
    } else if (!nb::try_cast(key, subscripts)) {
      throw nb::type_error(
          "a subscript is an int, an Index or an integer Scalar; kiln.slice takes part of an axis");
    }
    std::vector<Scalar> nodes;  // an index stays one, so that the compiler sees its formula
    nodes.reserve(subscripts.size());
    for (const Operand& subscript : subscripts) {
      nodes.emplace_back(
          subscript.node
              ? subscript.node
              : frontend::make_size(frontend::number_as(subscript, i64).as_signed(), nullptr));
    }
    return self(nodes);
  };
  tensor.def("__getitem__", in_call("subscript", read), "One element.");
  define(
      tensor, "at_or",
      [](const Tensor& self, const std::vector<Operand>& subscripts, const Operand& fill) {
        return self.at_or(subscripts, fill);
      },
      "subscripts"_a, "fill"_a, "The element, or `fill` if a subscript is out of range.");
  tensor.attr("__iter__") = nb::none();  // or Python would read elements for ever
  tensor.def("__repr__", [](const Tensor& self) {
    return fmt::format("<Tensor {}{}>", name_of(self.type()),
                       frontend::describe_shape(Operand(self).node->shape));
  });
}

}  // namespace

void bind_values(nb::module_& m) {
  bind_index(m);
  value_class<Scalar>(m, "Scalar", "One element.").def("__repr__", [](const Scalar& self) {
    return fmt::format("<Scalar {}>", name_of(self.type()));
  });
  bind_tensor(m);
}

}  // namespace kiln::python
