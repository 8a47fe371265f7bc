// Parts of hand-written kernels that multiply matrices.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "sim/harness.h"

namespace kiln::test {

// Small integers, which every type holds exactly. No two rows or steps are alike.
int factor_a(int m, int k);
int factor_b(int k, int n);

void put_number(Words& words, int byte, DType type, int value);
bool holds_number(std::uint32_t word, DType type, int value);

// ---- An instruction of one warp ----

struct Holder {
  int lane;
  int item;
};
using Figure = std::function<Holder(int row, int column)>;

struct MatrixCase {
  std::string chip;
  DType factor;
  int m;
  int n;
  int k;
  Figure a, b, c;
  const char* word;  // the type of each argument that holds factors
  std::string call;

  int count_wrong_sums() const;
};

// ---- Hopper's ----

// Inline assembly whose results, %`name`, are a thread's accumulators. They start as %`before`,
// unless that is empty. In `text`, SUMS lists them, and #0, #1 ... are the `inputs`.
struct Accumulators {
  int count;
  DType type = f32;

  std::string assembly(std::string_view name, std::string_view before, std::string text,
                       const std::vector<std::string>& inputs = {}) const;
  std::string store(std::string_view name) const;  // to the thread's `count` words of %out
};

// Defines %`name`: the descriptor `bits`, whose address counts from @shared.
std::string matrix_descriptor(std::string_view name, std::uint64_t bits);

std::string prepare_mbarrier(std::string_view signal, int arrivals);
std::string expect_bytes(std::string_view signal, int bytes);
std::string await_phase(std::string_view signal, int parity);

// Copies the box of %map at (x, y) to that offset of @shared.
std::string copy_box(int offset, std::string_view signal, int x, int y);

// The first thread copies boxes of `bytes` in all to the start of @shared, with the signal %full.
// Then 128 threads copy those bytes to %out.
SimulatedKernel dump_boxes(const std::string& copies, int bytes, Words in,
                           const runtime::Device::Window& map);

}  // namespace kiln::test
