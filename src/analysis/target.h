// What the passes know about the machine that they compile for.
#pragma once

#include <cstdint>
#include <span>

#include "kiln/dtype.h"

namespace kiln::gpu {
struct Chip;
}

namespace kiln {

struct Target {
  // Null for a CPU. On a GPU, a vector is what 32 threads take at once.
  const gpu::Chip* chip = nullptr;

  int vector_bytes = 16;
  int vector_registers = 16;
  // A shuffle of two registers is one instruction only within blocks of this size, as in AVX2.
  int shuffle_bytes = 1024;
  int masked_access_bytes = 4;  // narrower elements under a mask go one by one
  std::int64_t core_cache_bytes = std::int64_t{512} << 10;  // the largest that a core has to itself

  // A kernel that moves this much would only flush the caches, so its large results bypass them.
  std::int64_t streaming_bytes = std::int64_t{32} << 20;

  // Instructions that give exactly the result of the scalar op. Without them, expand-math builds
  // it.
  bool has_fma = false;
  bool has_rounding = false;        // floor, ceil, trunc, roundeven
  bool has_f16_conversion = false;  // fcast between f16 and f32
  bool has_scale = false;
  bool has_bf16_rounding = false;  // fcast from f32 to bf16

  std::span<const DType> widened_fp8 = {};  // fcast from these to f32
  std::span<const DType> rounded_fp8 = {};  // and to these

  bool converts_i64_lane_by_lane = false;  // to and from floats

  bool has_lookup = false;  // as one instruction for each table

  bool has_exp2 = false;  // on f32, within 2 ULP

  // The lower pass forms these ops only where they are instructions.
  bool has_dot_i16 = false;
  bool has_dot_i8 = false;
  bool has_dot_u8i8 = false;
  bool has_dot_pairs = false;
  bool has_dot_bf16 = false;
  bool has_amx = false;  // `multiply_tiles`

  // For tests: small programs then meet the rewrites that only repay large ones.
  bool takes_every_rewrite = false;

  // The lanes of one register of f32.
  int lanes() const { return vector_bytes / 4; }
};

}  // namespace kiln
