#include "onnx/types.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <string_view>

#include "frontend/builder/call.h"

namespace kiln::onnx {
namespace {

struct TypeRow {
  std::string_view name;
  std::optional<DType> dtype = {};
  int bits = 0;
};

// In the order of their numbers.
constexpr TypeRow kTypes[] = {
    {"undefined"},
    {"float", f32, 32},
    {"uint8", i8, 8},
    {"int8", i8, 8},
    {"uint16", i16, 16},
    {"int16", i16, 16},
    {"int32", i32, 32},
    {"int64", i64, 64},
    {"string"},
    {"bool", i1, 8},
    {"float16", f16, 16},
    {"double", f64, 64},
    {"uint32", i32, 32},
    {"uint64", i64, 64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", bf16, 16},
    {"float8e4m3fn", f8E4M3FN, 8},
    {"float8e4m3fnuz", f8E4M3FNUZ, 8},
    {"float8e5m2", f8E5M2, 8},
    {"float8e5m2fnuz", f8E5M2FNUZ, 8},
    {"uint4", i8, 4},
    {"int4", i8, 4},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2", i8, 2},
    {"int2", i8, 2},
    {"float6e2m3"},
    {"float6e3m2"},
};

const TypeRow* find_row(Type type) {
  const auto number = static_cast<std::size_t>(type);
  return number < std::size(kTypes) ? &kTypes[number] : nullptr;
}

const TypeRow& supported_row(Type type) {
  const TypeRow* row = find_row(type);
  if (!row || !row->dtype)
    frontend::fail(fmt::format("the element type {} is not supported", name_of(type)));
  return *row;
}

}  // namespace

DType dtype_of(Type type) { return *supported_row(type).dtype; }
int bits_of(Type type) { return supported_row(type).bits; }
bool is_unsigned(Type type) { return supported_row(type).name.starts_with("uint"); }

Type type_for(DType dtype) {
  const auto* row = std::ranges::find_if(kTypes, [&](const TypeRow& candidate) {
    return candidate.dtype == dtype && !candidate.name.starts_with("uint");
  });
  return static_cast<Type>(row - kTypes);
}

std::string name_of(Type type) {
  const TypeRow* row = find_row(type);
  return row ? std::string(row->name) : fmt::format("number {}", static_cast<int>(type));
}

}  // namespace kiln::onnx
