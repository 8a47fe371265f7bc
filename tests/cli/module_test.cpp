// Saved modules, through `kiln` and `kiln-run`.
#include <cmath>
#include <cstdint>
#include <string>
#include <utility>

#include "cli/shell.h"
#include "ir/scalar.h"
#include "runner/elements.h"

namespace kiln::test {
namespace {

struct Deployment : Shell {
  Deployment() {
    write("model.kiln", R"(
      func @first(%x: f32[M, K], %w: f32[N, K], %bias: f32[N]) -> f32[M, N] {
        %y = reduce add (m < M, n < N; k < K) from %bias[n] { %x[m, k] * %w[n, k] }
        return %y
      }
      func @second(%v: f32[N, K], %x: f32[M, K], %pairs: f32[2*M]) -> f32[M, N] {
        %y = reduce add (m < M, n < N; k < K) from %pairs[2*m] { %x[m, k] * exp(%v[n, k]) }
        return %y
      })");
    output_of("kiln compile model.kiln -o model.kmod --weight w --weight v");
  }
};

TEST_CASE_METHOD(Shell, "the commands take a flow, whose unsigned result has a computed size") {
  write("flow.kiln", R"(
    func @other(%v: f32[2]) -> f32[2] { return %v }
    func @top(%x: u8[N], %w: i8[N]) -> u8[K] {
      %n = reduce add (; i < N) from i8(0) { %w[i] }
      size K = %n
      %order = sort %x first K by (%a, %b) { ugt(%a, %b) }
      %y = generic (i < K) { %x[%order[i]] }
      return %y
    })");
  write("x.npy", npy("|u1", "(3,)", bytes_of<std::uint8_t>({7, 255, 200})));
  write("w.npy", npy("|i1", "(3,)", bytes_of<std::int8_t>({1, 0, 1})));
  const std::string call = " --entry top --input x.npy --input w.npy";
  output_of("kiln compile flow.kiln -o flow.kmod --weight v --weight w");
  for (const char* command : {"kiln run flow.kiln", "kiln-run flow.kmod"})
    CHECK(output_of(command + call) == "output 0: u8[2]\n[255, 200]\n");
  output_of("kiln run flow.kiln --output y.npy" + call);
  CHECK(read("y.npy") == npy("|u1", "(2,)", bytes_of<std::uint8_t>({255, 200})));
  CHECK_THAT(error_of("kiln-run flow.kmod"), has("it has 2 functions"));
  CHECK_THAT(output_of("kiln bench flow.kiln --target sim:sm_90 --json" + call), has("launches"));
  CHECK_THAT(output_of("kiln check flow.kiln" + call), has("top.part.2: passed"));
  CHECK_THAT(output_of("kiln explain flow.kiln --entry top"),
             has("top.part.1: 1 kernel, which sorts"));
}

TEST_CASE_METHOD(Deployment, "a saved module gives what its source gives, under both commands") {
  for (const auto& [entry, weight] : {std::pair{"first", "w"}, std::pair{"second", "v"}}) {
    const std::string flags =
        fmt::format(" --entry {} --input random --dim M=3 --dim K=5 --dim N=4", entry);
    const std::string source = output_of("kiln run model.kiln --weight " + (weight + flags));
    CHECK_THAT(source, has("f32[3, 4]"));
    CHECK(output_of("kiln-run model.kmod --threads 2" + flags) == source);
    CHECK(output_of("cat model.kmod | kiln run /dev/stdin --target cpu" + flags) == source);
  }
  CHECK(output_of("kiln compile model.kiln -o - --weight w --weight v") == read("model.kmod"));
}

TEST_CASE_METHOD(Deployment, "kiln-run times a module, and needs no LLVM") {
  CHECK_THAT(output_of("kiln-run model.kmod --entry first --json --input random --dim M=1 "
                       "--dim K=8 --dim N=8"),
             has("median_ms") && has("first_ms") && has(R"("target": "cpu:)"));
  CHECK_THAT(output_of("ldd \"$(command -v kiln-run)\""), has("libc.so") && !has("LLVM"));
}

TEST_CASE_METHOD(Deployment, "a module that does not fit the flags is an error") {
  const std::string command = GENERATE("kiln run ", "kiln-run ");
  CHECK_THAT(error_of(command + "model.kmod"), has("--entry: first, second\n"));
  CHECK_THAT(error_of(command + "model.kmod --entry third"), has("no function 'third'"));
  CHECK_THAT(error_of(command + "model.kmod --target interp"), has("no code for 'interp'"));
  CHECK_THAT(error_of(command + "model.kmod --entry first"), has("(x: f32[M, K], w: f32[N, K], "));
  CHECK_THAT(error_of("head -c 99 model.kmod >cut; " + command + "cut"),
             has("cannot load 'cut': it is truncated"));
  CHECK_THAT(error_of("cp model.kiln text.kmod; " + command + "text.kmod"),
             has("not a kiln module"));
}

TEST_CASE_METHOD(Deployment, "a compiled module takes no more of the compiler's flags") {
  const std::string run = "kiln run model.kmod --entry first ";
  CHECK_THAT(error_of(run + "--strict-fp"), has("compiled without --strict-fp"));
  CHECK_THAT(error_of(run + "--weight bias"), has("--weight bias cannot apply"));
  CHECK_THAT(error_of(run + "--dump-after all"), has("--dump-after cannot apply"));
  CHECK_THAT(error_of("kiln check model.kmod"), has("is a compiled module"));
  CHECK_THAT(error_of("kiln compile model.kiln -o - --emit asm --target cpu,cpu"),
             has("only a module can have several targets"));
  CHECK_THAT(error_of("kiln compile model.kiln -o f --strided x=9", 2), has("NAME=AXIS"));
  output_of("kiln compile model.kiln -o f --strided x=1 --cache cache && cmp f cache/*.kmod");
}

TEST_CASE_METHOD(Shell, "kiln-run has help, and bad usage exits with 2") {
  CHECK_THAT(output_of("kiln-run --help"), has("--bench"));
  CHECK(output_of("kiln-run --version").starts_with("kiln-run "));
  CHECK_THAT(error_of("kiln-run", 2), has("MODULE"));
  CHECK_THAT(error_of("kiln-run m --fast", 2), has("--fast"));
  CHECK_THAT(error_of("kiln-run m --threads=2 --ben", 2), has("'--ben'"));
  CHECK_THAT(error_of("kiln-run m --threads 2x", 2), has("'2x'"));
  CHECK_THAT(error_of("kiln-run m --dim N", 2), has("NAME=SIZE"));
  CHECK_THAT(error_of("kiln-run m --bench --output y.npy", 2), has("--output"));
  CHECK_THAT(error_of("kiln-run m"), has("cannot read 'm'"));
}

TEST_CASE("the commands read and round small floats as the compiler does") {
  for (const DType type : {f16, bf16, f8E4M3FN, f8E4M3FNUZ, f8E5M2, f8E5M2FNUZ}) {
    CAPTURE(name_of(type));
    int wrong = 0;
    for (std::uint64_t bits = 0; bits < 1U << 8 * size_of(type); ++bits) {
      const double expected = ir::Scalar{type, bits}.as_double();
      const double value = runner::float_from_bits(type, bits);
      wrong += std::isnan(expected) ? !std::isnan(value) : value != expected;
      for (const double near : {expected, expected * 0.4, expected * 0.97}) {
        wrong += std::abs(near) <= 1 &&
                 runner::fraction_to_bits(type, near) != ir::Scalar::real(type, near).bits;
      }
    }
    CHECK(wrong == 0);
  }
}

}  // namespace
}  // namespace kiln::test
