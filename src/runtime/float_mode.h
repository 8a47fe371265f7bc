// Kernels need the default floating-point mode: round to nearest, keep subnormals, never trap. A
// host may have set another, as linking with -ffast-math does. kiln's own workers inherit the
// default, since they start during a call.
#pragma once

#include <cstdint>

namespace kiln::runtime {

// Sets that mode on this thread, for as long as it lives.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    if (is_changed()) write(kDefault);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if (is_changed()) write(before_);
  }

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t kDefault = 0x1f80;
  static constexpr std::uint64_t kStatusBits = 0x3f;
  static std::uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(std::uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kDefault = 0;
  static constexpr std::uint64_t kStatusBits = 0;
  static std::uint64_t read() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "kiln runs on x86-64 and AArch64"
#endif

  bool is_changed() const { return (before_ & ~kStatusBits) != kDefault; }

  std::uint64_t before_ = read();
};

}  // namespace kiln::runtime
