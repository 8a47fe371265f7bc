// The interpreter's memory: tensors at the graph level, and buffers at the kernel level.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "interp/interpreter.h"

namespace kiln::interp {

using Storage = std::vector<std::byte>;

// Memory that nothing has written holds this byte: a NaN in most float types, which spreads.
inline constexpr std::byte kPoison{0xFF};

struct Buffer {
  DType type = f32;
  std::vector<std::int64_t> shape;
  std::int64_t count = 0;
  const std::byte* data = nullptr;
  std::shared_ptr<Storage> storage;  // null for the read-only memory of an argument or a constant

  static Buffer view(const Array& array);

  // A buffer that has no memory yet. Throws if a size is negative or the total overflows.
  static Buffer sized(DType type, std::vector<std::int64_t> shape, const ir::Location& location);

  void place_in(std::shared_ptr<Storage> memory);
  std::int64_t bytes() const { return count * size_of(type); }
  Array to_array() const { return {type, shape, {data, data + bytes()}}; }

  ir::Scalar get(std::int64_t offset) const {
    std::uint64_t bits = 0;
    std::memcpy(&bits, data + offset * size_of(type), size_of(type));
    return {type, type == i1 ? bits != 0 : bits};
  }

  void set(std::int64_t offset, std::uint64_t bits) const {
    std::memcpy(storage->data() + offset * size_of(type), &bits, size_of(type));
  }
};

// The offset of element `count` of a strided run. It wraps, as compiled code does.
inline std::int64_t advance(std::int64_t offset, std::int64_t count, std::int64_t stride) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(offset) +
                                   static_cast<std::uint64_t>(count) * stride);
}

// Nothing if a size is negative or the bytes overflow.
std::optional<std::int64_t> count_elements(DType type, std::span<const std::int64_t> shape);

// Poisoned memory. Throws if there is not that much.
std::shared_ptr<Storage> allocate(std::int64_t bytes, const ir::Location& location);

}  // namespace kiln::interp
