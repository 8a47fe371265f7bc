// A tensor that owns its memory.
#pragma once

#include <string>
#include <string_view>

#include "kiln/view.h"
#include "runtime/memory.h"

namespace kiln::cli {

class Array {
 public:
  // Uninitialized. `purpose` names it if it is too large.
  Array(DType type, const Extents& shape, std::string_view purpose);

  DType type() const { return type_; }
  const Extents& shape() const { return shape_; }
  std::byte* data() const { return buffer_.data(); }
  std::int64_t bytes() const { return buffer_.size(); }
  View view() const { return {data(), type_, shape_}; }

 private:
  DType type_;
  Extents shape_;
  runtime::Buffer buffer_;
};

// The elements in nested brackets. Of more than 1000, only those at the ends of each axis.
std::string format_elements(const Array& array);

}  // namespace kiln::cli
