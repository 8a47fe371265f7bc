// ONNX's element types, and how kiln holds each.
#pragma once

#include <cstdint>
#include <string>

#include "kiln/dtype.h"

namespace kiln::onnx {

// The numbers are those of TensorProto.DataType.
enum class Type : std::int32_t {
  undefined = 0,
  float32 = 1,
  uint8 = 2,
  int32 = 6,
  int64 = 7,
  boolean = 9,
  uint32 = 12,
  uint64 = 13,
};

// These throw for a type that kiln lacks. A number of 2 or 4 bits is held in an i8.
DType dtype_of(Type type);
int bits_of(Type type);
bool is_unsigned(Type type);

// The signed one, for integers.
Type type_for(DType dtype);

std::string name_of(Type type);

}  // namespace kiln::onnx
