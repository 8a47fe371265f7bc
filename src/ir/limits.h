// What kiln refuses to compile. docs/limits.md explains each to users.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kiln::ir {

// ---- Tensors ----

inline constexpr int kMaxRank = 8;
inline constexpr std::int64_t kMaxDimension = std::int64_t{1} << 48;

// ---- The length of a program ----

// Of one function as a frontend builds it, scalar ops included.
inline constexpr std::size_t kMaxOps = 500'000;

// Of one kernel, once its math is expanded and it is vectorized.
inline constexpr std::int64_t kMaxKernelOps = 200'000;

// ---- Nesting. These let everything that walks regions and expressions recurse. ----

inline constexpr int kMaxRegionDepth = 64;
inline constexpr int kMaxLoops = 32;  // of one nest; each becomes a region
inline constexpr int kMaxLanes = 4096;

// A walk visits a shared atom of an index expression at each use, and so each use counts.
inline constexpr int kMaxExprDepth = 200;
inline constexpr int kMaxExprAtoms = 10000;

// These stop repeated squaring from exhausting memory.
inline constexpr std::size_t kMaxTerms = 4096;
inline constexpr std::size_t kMaxDegree = 64;

}  // namespace kiln::ir
