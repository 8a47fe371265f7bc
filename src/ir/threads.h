// The layouts that the ops of a GPU's threads name, for the compiler and the interpreter. The
// simulator has its own.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "ir/ir.h"

namespace kiln::ir {

// How a subgroup holds a matrix of 16 rows. Each thread has runs of consecutive columns. With 32
// threads, four to a row, and runs of 2, numbered by thread:
//
//   row 0:  0 0 1 1 2 2 3 3  0 0 1 1 2 2 3 3
//   row 1:  4 4 5 5 6 6 7 7  4 4 5 5 6 6 7 7     and rows 8 to 15 repeat rows 0 to 7
//
// A thread's elements go along its run, then down its rows, and then on to its next run. Threads
// that are left over repeat the others.
struct Fragment {
  static constexpr int kSide = 16;

  int run = 1;
  int threads_in_row = 1;
  int row_stride = 1;     // between the numbers of the threads of adjacent rows
  int column_stride = 1;  // and of adjacent runs

  bool operator==(const Fragment&) const = default;

  static Fragment from(std::span<const int> axes) { return {axes[0], axes[1], axes[2], axes[3]}; }
  std::vector<int> as_axes() const { return {run, threads_in_row, row_stride, column_stride}; }

  int rows_at_once(int subgroup) const { return std::min(kSide, subgroup / threads_in_row); }
  int height(int subgroup) const { return kSide / rows_at_once(subgroup); }  // a thread's rows

  // Which of a thread's rows and columns an element is in.
  int own_row(int element, int subgroup) const { return element / run % height(subgroup); }
  int own_column(int element, int subgroup) const {
    return element / run / height(subgroup) * run + element % run;
  }

  // How far one of a thread's columns is from its first.
  int column_at(int own) const { return own / run * run * threads_in_row + own % run; }
};

// Of `start_mma`, for both its accumulators and a first operand in registers.
inline constexpr Fragment kWarpgroupFragment{2, 4, 4, 1};
inline constexpr int kWarpgroup = 128;     // threads
inline constexpr int kWarpgroupRows = 64;  // of one `start_mma`
inline constexpr int kStepBytes = 32;      // of a line, in one instruction

// A swizzled tile is panels of this width, one after another, each with all the rows. The 16-byte
// pieces of a row are numbered, and swapped by an xor with the row's number modulo 8.
inline constexpr int kPanelBytes = 128;
inline constexpr int kSwizzledAlignment = 8 * kPanelBytes;

// Where the element that would be at `offset` lies.
constexpr std::int64_t swizzled(std::int64_t offset, int element_bytes) {
  return offset ^ (offset / (kPanelBytes / element_bytes) % 8 * 16 / element_bytes);
}

// The parts of a `bulk_copy`.
struct BulkCopy {
  static constexpr int kMostAxes = 5;

  explicit BulkCopy(const Op& op);

  // All that is the same for a whole launch, and so makes a tensor map.
  bool has_same_view(const BulkCopy& other) const;

  Val from;
  Expr to_offset;
  Expr signal;
  Expr from_offset;
  std::span<const int> box;
  std::span<const Expr> coordinates;
  std::span<const Expr> sizes;
  std::span<const Expr> strides;
};

// A copy for each different view, in the order in which the kernel takes their tensor maps.
std::vector<BulkCopy> views_of(const Op& kernel);

// The `producer` of a kernel, or null.
const Op* producer_of(const Op& kernel);

// With those of a producer's warpgroup.
int launched_threads(const Op& kernel);

// Its signals take this much shared memory, after its buffers.
int signal_bytes(const Op& kernel);

}  // namespace kiln::ir
