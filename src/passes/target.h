// What the passes know about the machine that they compile for.
#pragma once

#include <cstdint>

namespace kiln::passes {

struct Target {
  int vector_bytes = 16;
  int vector_registers = 16;
  std::int64_t core_cache_bytes = std::int64_t{512} << 10;  // the largest that a core has to itself

  // A kernel that moves this much would only flush the caches, so its large results bypass them.
  std::int64_t streaming_bytes = std::int64_t{32} << 20;

  // Instructions that give exactly the result of the scalar op. Without them, expand-math builds
  // it.
  bool has_fma = false;
  bool has_rounding = false;        // floor, ceil, trunc, roundeven
  bool has_f16_conversion = false;  // fcast between f16 and f32
  bool has_scale = false;

  // The tile pass forms these ops only where they are instructions.
  bool has_dot_i16 = false;
  bool has_dot_i8 = false;
  bool has_dot_u8i8 = false;
  bool has_dot_bf16 = false;

  // The lanes of one register of f32.
  int lanes() const { return vector_bytes / 4; }
};

}  // namespace kiln::passes
