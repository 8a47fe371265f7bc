// The element types of tensors.
#pragma once

#include <cstdint>
#include <string_view>

namespace kiln {

// Integers are signless: the operation says signed or unsigned. MLIR's `index` is `i64`.
enum class DType : std::uint8_t {
  i1,
  i8,
  i16,
  i32,
  i64,
  f16,
  bf16,
  f32,
  f64,
  f8E4M3FN,
  f8E4M3FNUZ,
  f8E5M2,
  f8E5M2FNUZ,
};
using enum DType;

// The bytes that one element takes in a tensor. An `i1` takes one byte, which holds 0 or 1.
constexpr int size_of(DType type) {
  switch (type) {
    case i16:
    case f16:
    case bf16: return 2;
    case i32:
    case f32: return 4;
    case i64:
    case f64: return 8;
    default: return 1;
  }
}

constexpr bool is_float(DType type) { return type >= f16; }

constexpr std::string_view name_of(DType type) {
  constexpr std::string_view kNames[] = {"i1",         "i8",     "i16",       "i32", "i64",
                                         "f16",        "bf16",   "f32",       "f64", "f8E4M3FN",
                                         "f8E4M3FNUZ", "f8E5M2", "f8E5M2FNUZ"};
  return kNames[static_cast<int>(type)];
}

}  // namespace kiln
