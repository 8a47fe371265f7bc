#include "runtime/view.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "runtime/access.h"
#include "runtime/memory.h"
#include "runtime/plan.h"

namespace kiln {

void detail::range_too_short(std::size_t bytes, DType type, const Extents& shape) {
  throw Error(Error::Kind::argument,
              fmt::format("a view of {} needs {} elements, but the range holds {}",
                          runtime::describe(type, shape), shape.count(), bytes / size_of(type)));
}

std::uint8_t detail::vendor_number(std::string_view name) {
  const auto found = std::ranges::find(kVendorNames, name);
  if (found != kVendorNames.end()) return found - kVendorNames.begin();
  throw Error(Error::Kind::argument,
              fmt::format("a GPU's vendor is cuda, hip or sim, not '{}'", name));
}

Extents detail::dense_strides(const Extents& shape) {
  std::array<std::int64_t, Extents::kMaxRank> strides{};
  std::uint64_t stride = 1;  // may wrap, for a shape that no call takes
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = static_cast<std::int64_t>(stride);
    stride *= shape[axis];
  }
  return std::span(strides).first(shape.rank());
}

bool detail::is_dense(const Extents& shape, const Extents& strides) {
  if (strides.rank() != shape.rank()) {
    throw Error(Error::Kind::argument, fmt::format("a view of rank {} cannot have {} strides",
                                                   shape.rank(), strides.rank()));
  }
  const Extents dense = dense_strides(shape);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != dense[axis]) return shape.count() == 0;
  }
  return true;
}

void detail::check_reach(const Extents& shape, const Extents& strides, std::int64_t capacity) {
  if (shape.count() <= 0) return;
  std::int64_t left = capacity - 1;  // elements after the farthest one so far
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    if (strides[axis] < 0 || strides[axis] > left / (shape[axis] - 1)) {
      throw Error(Error::Kind::argument,
                  fmt::format("a view of shape ({}) with strides ({}) reaches outside the {} "
                              "elements of its memory",
                              fmt::join(shape.begin(), shape.end(), ", "),
                              fmt::join(strides.begin(), strides.end(), ", "), capacity));
    }
    left -= strides[axis] * (shape[axis] - 1);
  }
}

std::int64_t runtime::tensor_bytes(DType type, const Extents& shape, const std::string& what) {
  const std::int64_t bytes = evaluate(Instruction::Code::multiply, shape.count(), size_of(type));
  if (bytes >= 0) return bytes;
  throw Error(Error::Kind::argument,
              what + " has a negative size, or is too large to count in 64 bits");
}

OwnedTensor::OwnedTensor(DType type, const Extents& shape) : OwnedTensor(type, shape, "a tensor") {}

OwnedTensor::OwnedTensor(DType type, const Extents& shape, std::string_view purpose)
    : type_(type), shape_(shape) {
  const std::string what = fmt::format("{} ({})", purpose, runtime::describe(type, shape));
  const auto buffer =
      std::make_shared<runtime::Buffer>(runtime::tensor_bytes(type, shape, what), what);
  data_ = {buffer, buffer->data()};
}

void runtime::copy_elements(const ConstView& from, std::byte* to) {
  if (from.is_on_device())
    throw Error(Error::Kind::argument, "this view has to be copied, so it must be in host memory");
  const auto* data = static_cast<const std::byte*>(from.data());
  const Extents& shape = from.shape();
  const int width = size_of(from.type());
  if (from.is_dense()) {
    std::copy_n(data, shape.count() * width, to);
    return;
  }
  const Extents strides = from.strides();
  std::array<std::int64_t, Extents::kMaxRank> index{};
  std::int64_t offset = 0;
  for (std::int64_t left = shape.count(); left > 0; --left, to += width) {
    std::memcpy(to, data + offset * width, width);
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      if (++index[axis] < shape[axis]) {
        offset += strides[axis];
        break;
      }
      offset -= strides[axis] * (std::exchange(index[axis], 0) - 1);
    }
  }
}

OwnedTensor runtime::dense_copy(const ConstView& original, std::string_view purpose) {
  OwnedTensor copy = Access::make_tensor(original.type(), original.shape(), purpose);
  copy_elements(original, copy.data());
  return copy;
}

}  // namespace kiln
