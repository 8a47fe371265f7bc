// What the importer refuses, beside the limits of the IR. docs/limits.md explains each to users.
#pragma once

#include <cstdint>

namespace kiln::mlir {

inline constexpr int kMaxNesting = 64;     // of modules, of regions, and of affine expressions
inline constexpr int kMaxCallDepth = 128;  // of calls and regions together

// Even at 8 bytes each, this many elements have a size that fits in 63 bits.
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 59;

// A short sparse literal must not be able to ask for all of memory.
inline constexpr std::int64_t kMaxSparseElements = std::int64_t{1} << 26;

}  // namespace kiln::mlir
