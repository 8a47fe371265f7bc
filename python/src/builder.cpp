// A function's signature and results, and its constants.
#include <cstring>

#include "arrays.h"
#include "frontend/builder/node.h"
#include "operands.h"
#include "site.h"

namespace kiln::python {
namespace {

Tensor constant_of_array(const ArrayLike& given) {
  BorrowedArray array(given, "the constant");
  if (array.view.is_on_device()) frontend::fail("the array must be in host memory");
  array.make_dense();
  const View& view = array.view;
  const std::span bytes(static_cast<const std::byte*>(view.data()),
                        view.shape().count() * size_of(view.type()));
  return constant(Shape(view.shape().begin(), view.shape().end()), bytes, view.type());
}

Tensor constant_of_numbers(const std::vector<Operand>& numbers, DType type) {
  std::vector<std::byte> bytes(numbers.size() * size_of(type));
  for (std::size_t at = 0; at < numbers.size(); ++at) {
    if (numbers[at].node) frontend::fail("its elements must be plain numbers");
    const std::uint64_t bits = frontend::number_as(numbers[at], type, /*any_sign=*/true).bits;
    std::memcpy(&bytes[at * size_of(type)], &bits, size_of(type));
  }
  return constant({numbers.size()}, bytes, type);
}

void require_operand(const Operand& comparison, const std::string& reason) {
  if (comparison.kind != Operand::Kind::boolean) return require(scalar_of(comparison, i1), reason);
  if (!comparison.integer) frontend::fail(reason);
}

}  // namespace

void bind_builder(nb::module_& m) {
  nb::class_<Builder> builder(m, "Builder",
                              "Writes one function. It and its values belong to one thread.");
  const auto open = [](Builder* self, const std::string& name) { new (self) Builder(name); };
  builder.def("__init__", in_call("Builder", open), "name"_a);
  define(
      builder, "dim",
      [](Builder& self, const std::string& name, std::int64_t min, std::optional<std::int64_t> max,
         std::int64_t multiple_of) { return self.dim(name, {min, max, multiple_of}); },
      "name"_a, "min"_a = 0, "max"_a = nb::none(), "multiple_of"_a = 1,
      "A size that each call sets, through an input that has it as a whole axis.");
  define(
      builder, "input",
      [](Builder& self, const std::string& name, DType type, const Shape& shape) {
        return self.input(name, type, shape);
      },
      "name"_a, "type"_a, "shape"_a, "Adds an argument.");
  define(
      builder, "unsigned_input",
      [](Builder& self, const std::string& name, DType type, const Shape& shape) {
        return self.unsigned_input(name, type, shape);
      },
      "name"_a, "type"_a, "shape"_a, "Adds an integer argument that the signature calls unsigned.");
  define(
      builder, "scalar_input",
      [](Builder& self, const std::string& name, DType type) {
        return self.scalar_input(name, type);
      },
      "name"_a, "type"_a, "Adds an argument of rank 0.");
  define(
      builder, "index_input",
      [](Builder& self, const std::string& name) { return self.index_input(name); }, "name"_a,
      "Adds an i64 argument of rank 0, which can be used as a size.");
  define(
      builder, "output",
      [](Builder& self, const Operand& value, const std::string& name, bool is_unsigned) {
        return is_unsigned ? self.unsigned_output(name, value) : self.output(name, value);
      },
      "value"_a, "name"_a = "", "unsigned"_a = false, "Adds a result. A scalar has rank 0.");
  define(
      builder, "size_from",
      [](Builder& self, const Operand& value) { return self.size_from(value); }, "value"_a,
      "A size from data: an integer scalar, or a tensor of rank 0.");
  define(
      builder, "output_in_place",
      [](Builder& self, const Tensor& input, const Tensor& value) {
        self.output_in_place(input, value);
      },
      "input"_a, "value"_a, "Adds a result that replaces what the caller's `input` held.");
  define(
      builder, "assert_that",
      [](Builder& self, const Operand& condition, const std::string& message) {
        self.assert_that(condition, message);
      },
      "condition"_a, "message"_a,
      "Ends a call with `message` unless every element of the i1 `condition` is true.");
  define(
      builder, "finish", [](Builder& self) { return self.finish(); },
      "The program. After this, neither the builder nor its values can build any more.");

  define(m, "require", require_operand, "comparison"_a, "reason"_a,
         "States a comparison of two sizes. It is checked now if both are static, and otherwise "
         "in every call.");
  define(m, "constant", constant_of_array, "array"_a, "A copy of the array, in the program.");
  define(m, "constant", constant_of_numbers, "numbers"_a, "type"_a, "A vector of plain numbers.");
}

}  // namespace kiln::python
