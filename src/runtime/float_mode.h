// Kernels and the compiler need the default floating-point mode: round to nearest, keep subnormals,
// never trap. A host may have set another, as linking with -ffast-math does. kiln's own threads
// inherit the default, since they start while it is set. Even joining two paths can trap, in
// libstdc++.
#pragma once

#include <cstdint>

namespace kiln::runtime {

// Sets that mode on this thread, for as long as it lives.
class DefaultFloatMode {
 public:
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

#if defined(__x86_64__)
  // The x87 unit has a mode of its own, which the C library follows when it converts numbers.
  DefaultFloatMode() {
    asm volatile("fnstcw %0" : "=m"(x87_.control));
    if (is_sse_changed()) __builtin_ia32_ldmxcsr(kSseDefault);
    if (x87_.control != kX87Default) asm volatile("fnstenv %0; fninit" : "=m"(x87_) : : "memory");
  }

  // The x87's flags go back too, since one that is raised and unmasked traps later.
  ~DefaultFloatMode() {
    if (is_sse_changed()) __builtin_ia32_ldmxcsr(sse_);
    if (x87_.control != kX87Default) asm volatile("fldenv %0" : : "m"(x87_) : "memory");
  }

 private:
  static constexpr unsigned kSseDefault = 0x1f80;
  static constexpr unsigned kSseFlags = 0x3f;
  static constexpr std::uint16_t kX87Default = 0x37f;

  bool is_sse_changed() const { return (sse_ & ~kSseFlags) != kSseDefault; }

  unsigned sse_ = __builtin_ia32_stmxcsr();
  struct {
    std::uint16_t control;
    std::uint16_t rest[13];
  } x87_;
#elif defined(__aarch64__)
  DefaultFloatMode() {
    asm volatile("mrs %0, fpcr" : "=r"(before_));
    if (before_ != 0) write(0);
  }

  ~DefaultFloatMode() {
    if (before_ != 0) write(before_);
  }

 private:
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }

  std::uint64_t before_ = 0;
#else
#error "kiln runs on x86-64 and AArch64"
#endif
};

}  // namespace kiln::runtime
