// A kernel as the simulator runs it: steps on registers that hold one word for each lane of a warp.
//
// A vector, a struct or a wide integer is several registers. The bits above a value's width are 0.
#pragma once

#include <llvm/ADT/SmallVector.h>

#include <cstdint>
#include <string>
#include <vector>

namespace llvm {
class Instruction;
}

namespace kiln::sim {

using Word = std::uint64_t;
using Mask = std::uint64_t;  // a bit for each lane
using Register = std::int32_t;
using Registers = llvm::SmallVector<Register, 4>;

inline constexpr int kMaxLanes = 64;
inline constexpr int kMaxAccessBytes = 512;

constexpr Word low_bits(int count) { return count >= 64 ? ~Word{0} : (Word{1} << count) - 1; }

// LLVM's numbers, on which both vendors agree.
enum class Space : std::uint8_t { global = 1, shared = 3 };

// Where shared memory starts, so that a null pointer lies outside it.
inline constexpr Word kSharedStart = 1024;

// What a memory checker or a step throws. The launch adds where it happened.
struct Fault {
  std::string cause;
};

struct Step;
struct Warp;
using Action = void (*)(const Step& step, Warp& warp);

struct Step {
  Action run = nullptr;
  Registers in;
  Registers out;
  int in_bits = 0;
  int out_bits = 0;
  Word immediate = 0;  // for an access, its size in bytes
  Space space = Space::global;
  int alignment = 1;

  // Arithmetic fills every lane. If later blocks read its result, the idle lanes are put back.
  bool fills_idle_lanes = false;
  bool restores_idle_lanes = false;

  const llvm::Instruction* source = nullptr;
};

struct Edge {
  Word value = 0;           // of the selector; the last edge takes every other value
  std::vector<Step> steps;  // which set the target's phis
  int target = 0;
};

struct Block {
  std::vector<Step> steps;
  Register selector = -1;   // if there are several edges
  std::vector<Edge> edges;  // none if it returns
};

struct Kernel {
  std::string name;
  int parameters = 0;
  int tensor_maps = 0;           // its last parameters
  bool is_asynchronous = false;  // whether it uses wgmma or TMA
  bool has_fnuz = false;         // whether its chip's fp8 has no negative zero
  int max_threads = 1024;

  // A warp always runs the earliest block at which any of its lanes stands. Each loop's blocks lie
  // together, and the last holds its only edge back, so lanes meet again as soon as they can.
  // Block 0 only sets the constants.
  std::vector<Block> blocks;
  int registers = 0;
};

}  // namespace kiln::sim
