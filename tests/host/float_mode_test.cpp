// The host's floating-point mode changes nothing, and is as the host left it afterwards.
#include <fmt/core.h>
#include <kiln/check.h>
#include <kiln/kiln.h>

#include <cfenv>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "support/catch.h"
#include "support/temporary_directory.h"

namespace kiln::test::float_mode {
namespace {

void set_mode(const std::string& mode) {
  if (mode == "down") std::fesetround(FE_DOWNWARD);
  if (mode == "up") std::fesetround(FE_UPWARD);
  if (mode == "traps") {
    std::feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(FE_ALL_EXCEPT);
  }
  if (mode != "flush") return;
  std::fenv_t environment;
  std::fegetenv(&environment);
#ifdef __x86_64__
  environment.__mxcsr |= 0x8040;
#else
  environment.__fpcr |= 1 << 24;
#endif
  std::fesetenv(&environment);
}

std::string describe_mode() {
  std::fenv_t environment;
  std::fegetenv(&environment);
#ifdef __x86_64__
  return fmt::format("{:x} {:x}", environment.__mxcsr & ~0x3f, environment.__control_word);
#else
  return fmt::format("{:x}", environment.__fpcr);
#endif
}

// What `work` gives in `mode`, and then what it gives in the default mode, must be equal.
template <class Work>
void check_indifferent(const Work& work) {
  const std::string mode = GENERATE("down", "up", "flush", "traps");
  CAPTURE(mode);
  set_mode(mode);
  const std::string before = describe_mode();
  const auto result = work();
  const std::string after = describe_mode();
  std::fesetenv(FE_DFL_ENV);
  CHECK(after == before);
  CHECK((result == work()));
}

constexpr const char* kKilnText = R"(
  func @f(%x: f32[3]) -> (f32[3], f64[3], f16[3]) {
    %a = generic (i < 3) { %x[i] * 1e-40 + roundeven(f32(0.75)) * (f32(1) / f32(3)) * 1e-39 }
    %b = generic (i < 3) { exp(fcast<f64>(%x[i]) * 0.1) + f64(0.3) * f64(0.7) }
    %c = dense f16[3] [0.1, 1e-7, 65519]
    return %a, %b, %c
  })";

constexpr const char* kMlirText = R"(
  func.func @g() -> (tensor<2xf32>, f64) {
    %a = arith.constant dense<[0.1, 1.0e-40]> : tensor<2xf32>
    %b = arith.constant 0.3 : f64
    %c = arith.mulf %b, %b : f64
    return %a, %c : tensor<2xf32>, f64
  })";

std::vector<std::byte> results_of(const Module& module) {
  static constexpr float kX[] = {0.1F, 3, 7};
  std::vector<std::byte> bytes;
  for (const OwnedTensor& result : module.function("f")({view(kX, {3})}))
    bytes.insert(bytes.end(), result.data(), result.data() + result.bytes());
  return bytes;
}

TEST_CASE("parsing and printing ignore the host's floating-point mode") {
  const TemporaryDirectory directory;
  directory.write("g.mlir", kMlirText);
  const std::filesystem::path file = directory.path() / "g.mlir";
  check_indifferent(
      [&] { return Program::join({Program::parse(kKilnText), Program::load(file)}).text(); });
}

TEST_CASE("the builder ignores the host's floating-point mode") {
  check_indifferent([] {
    Builder b("f");
    const Tensor x = b.input("x", f32, {3});
    b.output(x * std::numeric_limits<float>::denorm_min() + 0.1);
    b.output(cast(x, f64) + ((std::int64_t{1} << 60) + 1) + 0.1L);
    b.output(x + cast(1, f32) / cast(3, f32));
    b.output(rms_norm(x, x));
    return b.finish().text();
  });
}

TEST_CASE("compiling and running ignore the host's floating-point mode") {
  const Program program = Program::parse(kKilnText);
  const std::string target = GENERATE("cpu", "sim:sm_90");
  const TemporaryDirectory directory;
  const std::filesystem::path file = directory.path() / "f.kmod";
  check_indifferent([&] {
    const std::vector<std::byte> saved = compile_to_bytes(program, {.target = target});
    Module::from_bytes(saved).save(file);
    const OwnedTensor checked_against_memory(i8, {32 << 20});
    return std::vector{saved, results_of(Module::load(file)),
                       results_of(compile(program, {.target = "interp"}))};
  });
}

TEST_CASE("the host's floating-point mode does not reach the cache") {
  const TemporaryDirectory directory;
  const Program program = Program::parse(kKilnText);
  bool is_first = true;
  check_indifferent([&] {
    const std::vector<std::byte> cached = results_of(compile(program, {.cache = directory.path()}));
    return std::exchange(is_first, false) ? cached : results_of(compile(program));
  });
}

TEST_CASE("checking ignores the host's floating-point mode") {
  const Program program = Program::parse(kKilnText);
  check_indifferent([&] { return check_randomly(program).text; });
}

}  // namespace
}  // namespace kiln::test::float_mode
