#include "cli/array.h"

#include <fmt/format.h>

#include <cstring>

#include "interp/permitted.h"
#include "runtime/plan.h"

namespace kiln::cli {
namespace {

constexpr std::int64_t kPrintedInFull = 1000;
constexpr std::int64_t kEdge = 3;

std::string format_element(const Array& array, std::int64_t offset) {
  const DType type = array.type();
  ir::Scalar value{type, 0};
  std::memcpy(&value.bits, array.data() + offset * size_of(type), size_of(type));
  return interp::describe(value);
}

// `position` is the row-major position of this part among those of its depth.
void format_part(const Array& array, int axis, std::int64_t position, std::string& text) {
  const Extents& shape = array.shape();
  if (axis == shape.rank()) {
    text += format_element(array, position);
    return;
  }
  const std::int64_t size = shape[axis];
  const std::string separator =
      axis + 1 == shape.rank() ? ", " : ",\n" + std::string(axis + 1, ' ');
  text += '[';
  for (std::int64_t index = 0; index < size; ++index) {
    if (index > 0) text += separator;
    if (index == kEdge && size > 2 * kEdge && shape.count() > kPrintedInFull) {
      text += "..." + separator;
      index = size - kEdge;
    }
    format_part(array, axis + 1, position * size + index, text);
  }
  text += ']';
}

}  // namespace

Array::Array(DType type, const Extents& shape, std::string_view purpose)
    : type_(type), shape_(shape) {
  const std::string what = fmt::format("{} ({})", purpose, runtime::describe(type, shape));
  const std::int64_t bytes =
      runtime::evaluate(runtime::Instruction::Code::multiply, shape.count(), size_of(type));
  if (bytes < 0) {
    throw Error(Error::Kind::argument,
                what + " has a negative size, or is too large to count in 64 bits");
  }
  buffer_ = runtime::Buffer(bytes, what);
}

std::string format_elements(const Array& array) {
  if (array.bytes() == 0) return "[]";
  std::string text;
  format_part(array, 0, 0, text);
  return text;
}

}  // namespace kiln::cli
