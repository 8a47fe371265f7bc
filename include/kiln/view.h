// Tensors in the caller's memory.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <string_view>
#include <type_traits>

#include "kiln/dtype.h"
#include "kiln/error.h"

namespace kiln {

// The sizes of a tensor's axes, written `{rows, 4096}`. `{}` is a scalar.
class Extents {
 public:
  static constexpr int kMaxRank = 8;

  Extents() = default;

  template <std::integral... Sizes>
    requires(sizeof...(Sizes) <= kMaxRank)
  Extents(Sizes... sizes) : sizes_{static_cast<std::int64_t>(sizes)...}, rank_(sizeof...(Sizes)) {}

  template <std::ranges::input_range Range>
    requires std::integral<std::ranges::range_value_t<Range>>
  Extents(const Range& sizes) {
    for (const auto size : sizes) {
      if (rank_ == kMaxRank) throw Error(Error::Kind::argument, "a tensor has at most 8 axes");
      sizes_[rank_++] = static_cast<std::int64_t>(size);
    }
  }

  int rank() const { return rank_; }
  std::int64_t operator[](int axis) const { return sizes_[axis]; }
  const std::int64_t* begin() const { return sizes_.data(); }
  const std::int64_t* end() const { return sizes_.data() + rank_; }

  // The product of the sizes; -1 if one is negative or the product overflows.
  std::int64_t count() const {
    std::int64_t product = 1;
    bool overflows = false;
    for (const std::int64_t size : *this) {
      if (size < 0) return -1;
      overflows |= __builtin_mul_overflow(product, size, &product);
    }
    if (!overflows) return product;
    return std::find(begin(), end(), 0) == end() ? -1 : 0;
  }

  bool operator==(const Extents&) const = default;

 private:
  std::array<std::int64_t, kMaxRank> sizes_{};
  int rank_ = 0;
};

// A GPU, as far as it is known.
struct DeviceId {
  std::string_view vendor;  // "cuda", "hip" or "sim"; empty for any
  int index = -1;           // its vendor's number for it; negative for any
};

namespace detail {

// A view has room for a vendor's number, but not for its name.
inline constexpr std::array<std::string_view, 4> kVendorNames = {"", "cuda", "hip", "sim"};
std::uint8_t vendor_number(std::string_view name);  // throws if there is no such vendor

Extents dense_strides(const Extents& shape);
bool is_dense(const Extents& shape, const Extents& strides);  // throws if their ranks differ
void check_reach(const Extents& shape, const Extents& strides, std::int64_t capacity);

}  // namespace detail

// A tensor that is dense and row-major, unless it is given strides. It owns nothing. Make one with
// `view`. Memory must be aligned to its element's size, and 64 bytes are faster. Each byte of an i1
// input must be 0 or 1.
template <class Void>
class BasicView {
 public:
  // `capacity` is how many elements the memory holds, or negative if that is not known.
  BasicView(Void* data, DType type, const Extents& shape, std::int64_t capacity = -1)
      : data_(data), type_(type), capacity_(capacity), shape_(shape) {}

  template <class Other>
    requires std::convertible_to<Other*, Void*>
  BasicView(const BasicView<Other>& other)
      : data_(other.data_),
        type_(other.type_),
        is_on_device_(other.is_on_device_),
        vendor_(other.vendor_),
        device_index_(other.device_index_),
        capacity_(other.capacity_),
        shape_(other.shape_),
        strides_(other.strides_) {}

  Void* data() const { return data_; }
  DType type() const { return type_; }
  const Extents& shape() const { return shape_; }

  // The same view, but with a step along each axis moving so many elements. Unless those are the
  // strides of a dense tensor, it can only be an input that `CompileOptions::strided` names.
  // Throws if they lead out of the range or the tensor that the view was made from. A stride is
  // from 0, which repeats an element, to 2^48. That of an axis of size 1 is ignored.
  [[nodiscard]] BasicView with_strides(const Extents& strides) const {
    BasicView strided = *this;
    strided.strides_ = detail::is_dense(shape_, strides) ? Extents() : strides;
    if (capacity_ >= 0) detail::check_reach(shape_, strides, capacity_);
    return strided;
  }

  bool is_dense() const { return strides_.rank() == 0; }
  Extents strides() const { return is_dense() ? detail::dense_strides(shape_) : strides_; }

  // The same view, but `data` is an address in the memory of the GPU that will run the call.
  [[nodiscard]] BasicView on_device() const {
    BasicView moved = *this;
    moved.is_on_device_ = true;
    return moved;
  }

  // The same, and any other GPU refuses it.
  [[nodiscard]] BasicView on_device(const DeviceId& device) const {
    BasicView moved = on_device();
    moved.vendor_ = detail::vendor_number(device.vendor);
    moved.device_index_ = device.index;
    return moved;
  }

  bool is_on_device() const { return is_on_device_; }
  DeviceId device() const { return {detail::kVendorNames[vendor_], device_index_}; }

 private:
  template <class Other>
  friend class BasicView;

  Void* data_;
  DType type_;
  bool is_on_device_ = false;
  std::uint8_t vendor_ = 0;
  int device_index_ = -1;
  std::int64_t capacity_;
  Extents shape_;
  Extents strides_;  // none if it is dense
};

using View = BasicView<void>;             // an output or an input
using ConstView = BasicView<const void>;  // an input

namespace detail {

template <class T>
constexpr DType dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8,
                "name the element type, as in kiln::view(data, kiln::bf16, shape)");
  if constexpr (std::is_same_v<std::remove_cv_t<T>, bool>) {
    return i1;
  } else if constexpr (std::is_floating_point_v<T>) {
    static_assert(sizeof(T) >= 4, "name the element type: kiln::f16 or kiln::bf16");
    return sizeof(T) == 4 ? f32 : f64;
  } else {
    return sizeof(T) == 1 ? i8 : sizeof(T) == 2 ? i16 : sizeof(T) == 4 ? i32 : i64;
  }
}

template <class Range>
concept Contiguous = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range>;

[[noreturn]] void range_too_short(std::size_t bytes, DType type, const Extents& shape);

}  // namespace detail

// The memory at `data`, holding elements of `type`. A pointer to const gives a `ConstView`.
template <class Pointer>
  requires std::is_pointer_v<std::remove_cvref_t<Pointer>>
auto view(Pointer&& data, DType type, const Extents& shape) {
  using Element = std::remove_pointer_t<std::remove_cvref_t<Pointer>>;
  return std::conditional_t<std::is_const_v<Element>, ConstView, View>(data, type, shape);
}

// The start of a vector, array or span. Throws if it is too short for `shape`.
template <detail::Contiguous Range>
auto view(Range&& range, DType type, const Extents& shape) {
  const std::size_t bytes = std::ranges::size(range) * sizeof(std::ranges::range_value_t<Range>);
  const auto capacity = static_cast<std::int64_t>(bytes / size_of(type));
  if (shape.count() > capacity) detail::range_too_short(bytes, type, shape);
  const auto data = std::ranges::data(range);
  return decltype(kiln::view(data, type, shape))(data, type, shape, capacity);
}

// The same for `bool`, integers of either sign, `float` and `double`, whose type is deduced.
template <class Data>
  requires std::is_pointer_v<std::remove_cvref_t<Data>> || detail::Contiguous<Data>
auto view(Data&& data, const Extents& shape) {
  return kiln::view(data, detail::dtype_of<std::iter_value_t<std::decay_t<Data>>>(), shape);
}

}  // namespace kiln
