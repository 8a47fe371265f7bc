// The constants behind the CPU's schedules, each with its reason. Those under "Legal" bound what a
// schedule may say. The others only set what kiln prefers, and so affect speed, never meaning.
#pragma once

#include <cstdint>

namespace kiln::cpu {

// ---- Legal: beyond these, code or scratch memory grows and nothing gets faster ----

inline constexpr std::int64_t kLargestTile = 1 << 16;  // along a dynamic size
inline constexpr std::int64_t kMostTilePoints = 1 << 30;
inline constexpr std::int64_t kMostUnrolledPoints = 256;
inline constexpr std::int64_t kMostCutPieces = 16;
inline constexpr std::int64_t kLongestReductionBlock = 64;
inline constexpr std::int64_t kFarthestPrefetchSteps = 4096;
inline constexpr std::int64_t kFarthestPrefetchTiles = 4;
inline constexpr int kTallestBlock = 16;
inline constexpr int kWidestBlock = 8;  // of dot products
inline constexpr int kMostGroupBlocks = 16;
inline constexpr int kMostStreamedRows = 64;
inline constexpr int kMostBlockKeys = 512;
inline constexpr int kMostJoinedPanels = 256;

// ---- The prices of nest_cost.cpp, in instructions ----

inline constexpr double kLoopEntryCost = 3;
inline constexpr double kLoopTripCost = 2;
inline constexpr double kGuardCost = 3;      // to compare, and to make a mask of that
inline constexpr double kLaneGuardCost = 8;  // where the lanes disagree
inline constexpr double kMaskCost = 1;       // for each access under it
inline constexpr double kSpillCost = 2;      // a store and a load
inline constexpr double kStreamCost = 2;     // for each access of one row among several
inline constexpr double kByteCost = 0.2;     // that a core gets from the last cache or from memory
// A register of two halves shuffles quickly only within each. Records that fit a half are loaded
// straight into it; longer ones pay this for each doubling. Far rows wait for their lines instead.
inline constexpr double kCrossingCost = 2;
inline constexpr double kSkippedElementCost = 0.125;  // whose cache line must come again
inline constexpr std::size_t kMostCandidates = 128;   // then outer loops stay as they are
// Twice the code takes twice as long to compile, so it must be this much quicker.
inline constexpr double kGainForEachDoubling = 0.04;
// Rows inside the vector loop count as so many, as the model misses how they upset the caches.
inline constexpr double kDoublingsForRowsInside = 4;
inline constexpr double kGainToJam = 1.02;  // below that the model cannot tell
// Adding up the lanes of a row's sum stalls a light body, unless other rows do so beside it.
inline constexpr double kHorizontalStall = 40;
inline constexpr int kLightSum = 8;
inline constexpr int kOperandRegisters = 4;  // that accumulators must leave free

// ---- The prices of product_cost.cpp, in vector multiply-adds. They fit a sweep on a Zen 3. ----

inline constexpr double kMultiplyAddsInFlight = 8;  // their latency, times the ports
inline constexpr double kOtherWorkCost = 0.67;  // of any vector instruction: they have more ports
inline constexpr double kIntegerCost = 1.3;     // a multiplication, and an addition beside it
// For each multiply-add: in a register block, and while streaming, which reloads its accumulators
// or its rows. Then what an operand from beyond the core's cache adds to that.
inline constexpr double kBlockCost = 1.05;
inline constexpr double kStreamedCost = 1.15;
inline constexpr double kFarStreamCost = 0.025;  // for each lane
// What reading the columns in place adds: under a mask; at a stride; from beyond
// the cache; and from there into few of its sets.
inline constexpr double kMaskedColumnsCost = 0.085;
inline constexpr double kStridedPanelCost = 0.051;
inline constexpr double kFarPanelCost = 0.3;
inline constexpr double kCollidingPanelCost = 0.8;
inline constexpr double kPackCost = 3.3;          // for each vector: it is stored and loaded again
inline constexpr double kWordCost = 2;            // to join its steps into words
inline constexpr double kShuffleCost = 1.0 / 64;  // to transpose it, for each pair of its lanes
inline constexpr double kFarByteCost = 0.08;      // nothing hides the memory as it is packed
inline constexpr double kHorizontalSumCost = 2;   // for each halving of a vector
inline constexpr double kTransposedResultCost = 5;     // for each vector
inline constexpr double kGainToSwap = 1.05;            // below that the model cannot tell
inline constexpr int kMostPreferredStreamedRows = 20;  // more no longer stay in the first cache

// ---- The prices of chain_cost.cpp, in instructions ----

// To write a byte and read it again: in the core's cache, in the last one, and in memory.
inline constexpr double kNearByteCost = 0.08;
inline constexpr double kFarByteTripCost = 0.55;
inline constexpr double kMemoryByteCost = 0.9;
inline constexpr double kWeightByteShare = 0.25;  // of that: they are only read, and prefetched
inline constexpr double kStageCost = 600;         // to start one group for one tile
inline constexpr double kRunEndPoints = 64;       // that the ends of a run take as long as
inline constexpr double kRowsLost = 1.5;          // in the last register block of a tile
inline constexpr double kIdleTasks = 0.5;         // that workers wait for the last one
inline constexpr double kFewestChainTasks = 12;
inline constexpr double kLongestSharedTile = 400000;  // about 60 us
inline constexpr double kGainToChain = 0.02;          // below that the model cannot tell
inline constexpr std::size_t kLongestChain = 8;       // groups; LLVM's time grows faster

// ---- Tiles of loop nests ----

// A tile that several nests pass over in turn should stay in the first-level cache.
inline constexpr std::int64_t kRevisitedPoints = 1024;
inline constexpr std::int64_t kMostRows = 256;          // more would leave too few tasks
inline constexpr std::int64_t kStripAlignment = 64;     // whole cache lines, even of bytes
inline constexpr std::int64_t kFewestRowsInLanes = 16;  // fill a register of any width
inline constexpr std::int64_t kStripPoints = 65536;     // passed over again, so in the core's cache
inline constexpr std::int64_t kWidestRevisitedStrip = 512;  // its runs are long enough already
inline constexpr std::int64_t kFewTasks = 16;           // wide strips must leave at least so many
inline constexpr std::int64_t kShortLoop = 32;          // a few vectors: its set-up counts
inline constexpr std::int64_t kFilterTilePoints = 512;  // for each point of its block
inline constexpr std::int64_t kFewestLanes = 4;         // with fewer, scalar code is as quick

// A block product has two accumulators for each row, and its weights are unpacked once for all.
inline constexpr int kRowsOfBlocks = 4;
inline constexpr double kBlockTaskCost = 16384;  // instructions, for one row

// Where several nests pass over short rows, they must take turns quickly, or the memory stands idle
// during all but one. These are the rows of a turn: if each is a long record, and otherwise.
inline constexpr std::int64_t kLongRecordsInTurn = 32;
inline constexpr std::int64_t kShortRowsInTurn = 64;

// Each side of a transposed tile has so many vectors. Results that bypass the caches want longer
// runs, and so do a stencil and a heavy body: at least these bytes, and these elements.
inline constexpr int kTransposeVectors = 2;
inline constexpr std::int64_t kLongTransposeBytes = 128;
inline constexpr std::int64_t kLongTransposeElements = 32;
inline constexpr double kLongTransposedRow = 1024;  // many tiles, so they need not finish it first

// ---- Inside a nest ----

inline constexpr std::int64_t kReductionBlock = 4;  // rows that the hardware prefetches at once
inline constexpr std::int64_t kCacheWays = 8;       // more rows in one set evict each other
inline constexpr int kMostUnrolledCost = 512;       // instructions; more only slow the compiler
inline constexpr int kHeavyBody = 24;               // instructions: they outlast a load and a store
inline constexpr std::int64_t kLargestRecord = 16;  // vectors; more spill as they are shuffled
inline constexpr int kLightNestEpilogue = 16;  // repeated for each unrolled point of a reduction
inline constexpr int kMostJammedSteps = 4;  // more gain little, and are as many streams of memory
inline constexpr double kSmallWindow = 9;   // points: with a block, it still fits the registers
inline constexpr int kMostBlockPoints = 8;  // of a long loop: they hide an accumulator's latency
// Each piece of a cut loop is another copy of its body.
inline constexpr std::size_t kMostCuts = 4;
inline constexpr int kLargestCutBody = 96;
inline constexpr std::int64_t kRowsInside =
    8;  // repay what they share, and are not too many streams

// ---- Prefetching ----

inline constexpr double kFewestPrefetchedPoints = 1 << 18;  // fewer are likely to be in a cache
inline constexpr std::int64_t kElementsAhead = 512;         // cover the latency of busy memory
inline constexpr std::int64_t kNarrowStrip = 512;  // ends before the hardware has noticed it
inline constexpr std::int64_t kShortTile = 2048;   // points, done before the memory has answered
inline constexpr std::int64_t kTinyTile = 512;     // and so are two of these

// ---- Contractions: which loops are rows ----

inline constexpr std::int64_t kManyRows = 512;       // they fill the tallest tile unflattened
inline constexpr double kFewestTransposedRows = 48;  // fill the vectors of an epilogue along them

// ---- Contractions: register blocks ----

inline constexpr int kBlockRows = 6;       // of a panel: they fill three quarters of the registers
inline constexpr int kShortBlockRows = 4;  // still hide a multiply-add's latency
inline constexpr int kNarrowBlockRows = 12;  // of one register each
inline constexpr int kLightBody = 12;  // a heavier one needs registers, and gets fewer columns
inline constexpr std::int64_t kRowsWithoutEdge = 384;  // a short last block then saves under 1%
inline constexpr int kGroupBlocks = 8;                 // their rows fill whole vectors

// An epilogue in registers is repeated for each row, and makes a last panel run in pieces.
inline constexpr int kLightEpilogue = 8;
inline constexpr double kShortSum = 128;
inline constexpr double kColumnsForEachStep = 3;
inline constexpr double kTinySum = 16;  // storing and reloading its results costs more than pieces

// ---- Contractions: packing and caches ----

inline constexpr std::int64_t kNearStepBytes = 256;       // the hardware follows such steps
inline constexpr std::int64_t kCollidingStepBytes = 512;  // its multiples use few sets of a cache
inline constexpr std::int64_t kCachedOperandCaches = 4;   // cores' caches, or the last level
inline constexpr std::int64_t kPageBytes = 4096;
inline constexpr std::int64_t kShortestPlainRun = 4;    // repays a loop over the window's runs
inline constexpr std::int64_t kMostUnrolledSteps = 32;  // or else all of a small window

inline constexpr std::int64_t kFewestTileRows = 48;  // with fewer, packing again costs too much
inline constexpr std::int64_t kFewestStripBytes = 32 << 10;  // less is all set-up
inline constexpr std::int64_t kMostTileColumns = 512;        // a row of accumulators stays near
inline constexpr std::int64_t kUsualTileColumns = 128;    // their panels set the length of block_k
inline constexpr std::int64_t kRowBlockBytes = 24 << 10;  // three quarters of a first-level cache
inline constexpr std::int64_t kSmallOperandBytes = 4096;  // one page, which any order reads alike
inline constexpr double kShortestStream = 4096;           // bytes: a page
inline constexpr std::int64_t kBlockKUnit = 256;          // keeps groups of quantized weights whole

// Streaming along the columns reads so many rows of the operand side by side, in runs this long.
inline constexpr std::int64_t kStreamedSteps = 8;
inline constexpr std::int64_t kShortestRun = 256;
inline constexpr std::int64_t kLongestRun = 2048;

// ---- Contractions: tasks ----

// Three tasks for each of 64 cores leave none of them idle for long. A smaller product has fewer,
// each of about so many multiply-adds.
inline constexpr std::int64_t kMostTasks = 192;
inline constexpr std::int64_t kFewestTasks = 8;
inline constexpr std::int64_t kTaskProducts = 1 << 21;
inline constexpr std::int64_t kTaskProductsStreamed = 1 << 17;
inline constexpr double kStreamedTaskPoints = 16384;

// A worker packs a strip again for each run of its tasks that it is handed. With several strips
// each, two workers hardly notice.
inline constexpr std::int64_t kWantedStrips = 16;

// Each worker reads all of the columns if the rows are divided, but only from a cache that they
// share.
inline constexpr double kColumnsAgainstRows = 0.9;

// Results that make no more than the fewest tasks, in squares of this side, have their K split.
inline constexpr std::int64_t kSplitTileSide = 64;
inline constexpr std::int64_t kShortestPart = 2048;     // steps: they repay storing and merging it
inline constexpr std::int64_t kPartProducts = 1 << 19;  // and a task's set-up
inline constexpr std::int64_t kFewestParts = 4;         // repay a second kernel
inline constexpr std::int64_t kMostParts = 64;

// ---- Attention ----

inline constexpr int kFewAttentionRows = 8;  // more fill half a panel
inline constexpr int kStreamedKeys = 64;     // repay rescaling the accumulators
inline constexpr int kStreamedDots = 8;      // side by side, they hide a multiply-add's latency

// The scores of a block stay in the first-level cache, beside a panel of queries.
inline constexpr int kPanelScoreBytes = 16 << 10;
inline constexpr int kMostPanelKeys = 96;
inline constexpr double kBlockCostInKeys = 2.5;  // to rescale the accumulators
inline constexpr int kMostJoinedRows = 1024;     // their accumulators stay in the core's cache

// With fewer tiles than the first, the keys are split towards the second, in parts that repay
// their merging.
inline constexpr std::int64_t kFewestRowTiles = 32;
inline constexpr std::int64_t kWantedAttentionTasks = 128;
inline constexpr std::int64_t kFewestBlocksInPart = 4;

// ---- Lowering: the same for every schedule ----

inline constexpr int kLineBytes = 64;
inline constexpr std::int64_t kRowPadding = 16;  // keeps rows of scratch out of each other's sets
inline constexpr std::int64_t kLongRunBytes = 2048;  // streamed, its edge hardly counts
inline constexpr int kLargestDeferringBody =
    64;                                    // instructions: more leave no registers for results
inline constexpr int kStepsForOneRow = 4;  // at once: they hide a multiply-add's latency
// An epilogue's stores drain while the next register block runs, unless they are many. It takes at
// least this many columns at once, so that it writes whole cache lines.
inline constexpr int kStripColumns = 64;
// These cover the latency of memory: as the column operand is packed, and as its panels stream.
inline constexpr std::int64_t kPrefetchSteps = 8;
inline constexpr std::int64_t kPrefetchColumns = 2;
inline constexpr std::int64_t kStreamedAheadBytes = 2048;
inline constexpr int kPrefetchingBlocks = 8;  // of rows, which share out asking for the next panel

// ---- Vectorizing: the same for every schedule ----

// Registers side by side hide latency, until they no longer fit or only slow down compilation.
inline constexpr int kUsualRegisters = 4;
inline constexpr int kUnrolledCostPerRegister = 96;
inline constexpr int kLongChainCost = 20;        // instructions: such math waits on itself
inline constexpr std::int64_t kLongLoop = 2048;  // what eight registers leave over hardly counts
// Counting steps shows in a register block, and in a loop as short as a window's row.
inline constexpr int kUnrolledSteps = 2;
inline constexpr int kFewestUnrolledAccumulators = 5;
inline constexpr int kShortLoopSteps = 8;
inline constexpr int kShortLoopCost = 48;

}  // namespace kiln::cpu
