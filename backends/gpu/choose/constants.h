// The constants behind the GPUs' schedules, each with its reason. Those under "Legal" bound what a
// schedule may say. The others only set what kiln prefers. None has been tuned on a real GPU.
#pragma once

#include <cstdint>

namespace kiln::gpu {

// ---- Legal: beyond these, registers spill or code grows, and nothing gets faster ----

inline constexpr int kLargestWorkgroup = 512;
inline constexpr int kMostTurns = 8;
inline constexpr int kLargestBlock = 128;
inline constexpr int kSmallestBlock = 16;  // one fragment, or the grid of threads
inline constexpr int kLongestBlockK = 64;
inline constexpr int kMostStages = 4;
inline constexpr int kMostRowBlocksTogether = 32;
inline constexpr int kWidestWarpgroupBlock = 256;  // one instruction
inline constexpr int kMostWarpgroupStages = 8;
inline constexpr int kDearestEpilogue = 8192;   // instructions; a warpgroup's is unrolled
inline constexpr int kSpareSharedBytes = 1024;  // for a warpgroup's signals and sums

// ---- All kernels ----

inline constexpr int kWorkgroup = 256;    // threads: a core holds several such workgroups
inline constexpr int kWidestRun = 16;     // one access of bytes
inline constexpr int kDearestRun = 2048;  // instructions; each point of a run is unrolled

// ---- Points ----

inline constexpr int kPointsInFlight = 8;  // of a thread: they cover the memory's latency
inline constexpr int kCheapPoint = 64;     // instructions; dearer ones cover it by themselves

// ---- Teams ----

inline constexpr int kPointsInRegisters = 32;    // the most of a row that a thread holds
inline constexpr int kRevisitedPoints = 16;      // of a thread, where several nests pass over a row
inline constexpr int kStreamedPoints = 64;       // and where one does
inline constexpr int kFewestTeamsAcross = 8;     // side by side, they read whole cache lines
inline constexpr int kBusyThreads = 1024;        // of a core
inline constexpr int kFewResults = 1 << 17;      // a thread to each run leaves cores idle
inline constexpr std::int64_t kShortRow = 1024;  // one subgroup holds it in registers

// ---- Contractions ----

inline constexpr int kMediumBlock = 64;         // leaves registers for dear operands
inline constexpr int kSubgroupsInBlock = 4;     // one for each of a core's schedulers
inline constexpr int kLeanProduct = 32;         // instructions; more need registers of their own
inline constexpr int kRowBlocksTogether = 8;    // they share the column operand in the cache
inline constexpr int kWarpgroupStages = 5;      // cover the latency of bulk copies
inline constexpr int kWidestResult = 8;         // one access of 16-bit results
inline constexpr int kFewRows = 16;             // they fit the smallest block
inline constexpr int kSomeRows = 256;           // too few to fill the cores with large blocks
inline constexpr int kFewestStepsInPart = 128;  // repay storing and merging a part

// ---- Attention ----

inline constexpr int kQueryBlock = 64;   // one fragment for each of four subgroups
inline constexpr int kKeyBlock = 64;     // repays rescaling the accumulators
inline constexpr int kWidestTile = 128;  // along a head: what shared memory holds
inline constexpr int kDynamicTile = 64;  // where a head has no bound
inline constexpr int kDearScore = 48;    // instructions; each score of a thread is unrolled

}  // namespace kiln::gpu
