#include "operands.h"

#include "frontend/builder/node.h"

namespace kiln::python {
namespace {

// The C++ object in a Python one of exactly that class, or null.
template <class Handle>
const Handle* handle_in(nb::handle object) {
  static const nb::handle type = nb::type<Handle>();
  return object.type().is(type) && nb::inst_ready(object) ? nb::inst_ptr<Handle>(object) : nullptr;
}

// One that needs more than 64 bits can only be a float.
Operand integer_operand(const nb::int_& integer) {
  if (std::int64_t value = 0; nb::try_cast(integer, value)) return {value, Caller()};
  if (std::uint64_t value = 0; nb::try_cast(integer, value)) return {value, Caller()};
  return {static_cast<double>(nb::float_(integer)), Caller()};
}

// NumPy's scalars are of these kinds, but its arrays and PyTorch's tensors are not.
bool is_number_of(nb::handle object, const char* kind) {
  return nb::isinstance(object, nb::module_::import_("numbers").attr(kind));
}

}  // namespace

std::optional<Operand> number_from(nb::handle object) noexcept try {
  if (PyBool_Check(object.ptr())) return Operand(object.is(Py_True), Caller());
  if (PyFloat_Check(object.ptr())) return Operand(PyFloat_AS_DOUBLE(object.ptr()), Caller());
  if (PyLong_Check(object.ptr())) return integer_operand(nb::int_(object));
  if (!PyNumber_Check(object.ptr())) return std::nullopt;
  if (is_number_of(object, "Integral")) return integer_operand(nb::int_(object));
  if (is_number_of(object, "Real"))
    return Operand(static_cast<double>(nb::float_(object)), Caller());
  return std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

std::optional<Operand> operand_from(nb::handle object) noexcept {
  if (const auto* scalar = handle_in<Scalar>(object)) return Operand(*scalar, Caller());
  if (const auto* index = handle_in<Index>(object)) return Operand(*index, Caller());
  if (const auto* tensor = handle_in<Tensor>(object)) return Operand(*tensor, Caller());
  return number_from(object);
}

std::optional<Index> index_from(nb::handle object) noexcept try {
  if (const auto* index = handle_in<Index>(object)) return *index;
  const std::optional<Operand> number = number_from(object);
  if (!number || number->kind != Operand::Kind::integer) return std::nullopt;
  const auto value = static_cast<std::int64_t>(number->integer);
  if ((value < 0) != (number->real < 0)) return std::nullopt;
  return Index(value, Caller());
} catch (const std::exception&) {
  return std::nullopt;
}

std::optional<Scalar> scalar_from(nb::handle object) noexcept {
  if (const auto* scalar = handle_in<Scalar>(object)) return *scalar;
  if (const auto* index = handle_in<Index>(object)) return Scalar(*index);
  return std::nullopt;
}

nb::object wrap(const detail::NodeRef& node) {
  switch (node->kind) {
    case frontend::Kind::index: return nb::cast(Index(node));
    case frontend::Kind::scalar: return nb::cast(Scalar(node));
    default: return nb::cast(Tensor(node));
  }
}

Scalar scalar_of(const Operand& operand, DType type) {
  if (!operand.node) return Scalar(frontend::node_as(operand, type));
  if (operand.node->kind == frontend::Kind::tensor)
    frontend::fail("expected a scalar or a number, but got a tensor");
  if (operand.node->kind == frontend::Kind::index) return Index(operand.node);
  return Scalar(operand.node);
}

}  // namespace kiln::python
