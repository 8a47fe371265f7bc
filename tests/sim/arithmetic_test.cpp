#include <fmt/core.h>
#include <llvm/ADT/APFloat.h>

#include <bit>
#include <cmath>
#include <numeric>

#include "sim/harness.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

// `body` computes the i32 %y from %x.
Words map_words(const std::string& body, const Words& in, const char* chip = "sm_90") {
  const int count = static_cast<int>(in.size());
  return SimulatedKernel{.body = body + "\n store i32 %y, GLOBAL %own_out",
                         .chip = chip,
                         .threads = count,
                         .in = in,
                         .out_words = count}
      .run();
}

std::uint32_t convert(std::uint32_t bits, const llvm::fltSemantics& from,
                      const llvm::fltSemantics& to) {
  llvm::APFloat value(from, llvm::APInt(llvm::APFloat::getSizeInBits(from), bits));
  bool is_inexact = false;
  value.convert(to, llvm::APFloat::rmNearestTiesToEven, &is_inexact);
  return value.bitcastToAPInt().getZExtValue();
}

TEST_CASE("simulated lanes leave a loop at their own times, and meet again") {
  // The steps of Collatz's sequence, around two edges back and with its phis swapping places.
  Words starts(100);
  std::iota(starts.begin(), starts.end(), 1);
  const Words found = map_words(R"(
      br label %loop
    loop:
      %n = phi i32 [%x, %entry], [%half, %even], [%next, %odd]
      %steps = phi i32 [0, %entry], [%more, %even], [%more, %odd]
      %a = phi i32 [1000, %entry], [%b, %even], [%b, %odd]
      %b = phi i32 [2000, %entry], [%a, %even], [%a, %odd]
      %more = add i32 %steps, 1
      %sum = add i32 %steps, %a
      %is_one = icmp eq i32 %n, 1
      br i1 %is_one, label %end, label %choose
    end:
      BARRIER
      %y = add i32 %sum, 0
      br label %last
    choose:
      %low = and i32 %n, 1
      switch i32 %low, label %odd [i32 0, label %even]
    even:
      %half = lshr i32 %n, 1
      br label %loop
    odd:
      %triple = mul i32 %n, 3
      %next = add i32 %triple, 1
      br label %loop
    last:)",
                                starts);
  for (std::size_t k = 0; k < starts.size(); ++k) {
    int steps = 0;
    for (std::uint32_t n = starts[k]; n != 1; ++steps) n = n % 2 == 0 ? n / 2 : 3 * n + 1;
    CHECK(found[k] == steps + (steps % 2 == 0 ? 1000 : 2000));
  }
}

TEST_CASE("the simulator rounds small floats as LLVM does") {
  const std::string type = GENERATE("half", "bfloat");
  const llvm::fltSemantics& small =
      type == "half" ? llvm::APFloat::IEEEhalf() : llvm::APFloat::BFloat();
  const llvm::fltSemantics& single = llvm::APFloat::IEEEsingle();
  Words in;
  for (std::uint32_t exponent = 0; exponent < 255;
       exponent += exponent < 99 || exponent > 144 ? 11 : 1) {
    for (const std::uint32_t fraction :
         {0, 1, 0x1000, 0x1001, 0x3000, 0x8000, 0x18000, 0x400000, 0x7fefff, 0x7ff000, 0x7fffff})
      in.push_back(exponent << 31 | exponent << 23 | fraction);
  }
  in.insert(in.end(), {0x7f7fffff, 0x7f800000});
  const Words rounded = map_words(fmt::format(R"(
      %wide = bitcast i32 %x to float
      %narrow = fptrunc float %wide to {0}
      %again = fpext {0} %narrow to float
      %y = bitcast float %again to i32)",
                                              type),
                                  in);
  Words expected;
  for (const std::uint32_t bits : in)
    expected.push_back(convert(convert(bits, single, small), small, single));
  CHECK(rounded == expected);
}

// Every code, in the second byte of a word whose other bytes must not matter.
void check_widening(const char* chip, const std::string& body, const llvm::fltSemantics& small) {
  CAPTURE(chip, body);
  Words in;
  for (std::uint32_t code = 0; code < 256; ++code) in.push_back(0x1234'0056 | code << 8);
  const Words wide = map_words(body + "\n %y = bitcast float %wide to i32", in, chip);
  for (std::uint32_t code = 0; code < 256; ++code) {
    CAPTURE(code);
    const std::uint32_t expected = convert(code, small, llvm::APFloat::IEEEsingle());
    if (std::isnan(std::bit_cast<float>(expected))) {
      CHECK(std::isnan(std::bit_cast<float>(wide[code])));
    } else {
      CHECK(wide[code] == expected);
    }
  }
}

TEST_CASE("the simulator widens 8-bit floats as LLVM does") {
  const auto nvidia = [](const char* type) {
    return fmt::format(R"(
        %pair = trunc i32 %x to i16
        %halves = call <2 x half> @llvm.nvvm.{}x2.to.f16x2.rn(i16 %pair)
        %second = extractelement <2 x half> %halves, i32 1
        %wide = fpext half %second to float)",
                       type);
  };
  const auto amd = [](const char* type) {
    return fmt::format("%wide = call float @llvm.amdgcn.cvt.f32.{}(i32 %x, i32 1)", type);
  };
  check_widening("sm_89", nvidia("e4m3"), llvm::APFloat::Float8E4M3FN());
  check_widening("sm_89", nvidia("e5m2"), llvm::APFloat::Float8E5M2());
  check_widening("gfx942", amd("fp8"), llvm::APFloat::Float8E4M3FNUZ());
  check_widening("gfx942", amd("bf8"), llvm::APFloat::Float8E5M2FNUZ());
  for (const char* chip : {"gfx950", "gfx1201"}) {
    check_widening(chip, amd("fp8"), llvm::APFloat::Float8E4M3FN());
    check_widening(chip, amd("bf8"), llvm::APFloat::Float8E5M2());
  }
}

TEST_CASE("the simulator rounds to 8-bit floats as LLVM does, but saturates") {
  const std::string type = GENERATE("e4m3", "e5m2");
  const llvm::fltSemantics& small =
      type == "e4m3" ? llvm::APFloat::Float8E4M3FN() : llvm::APFloat::Float8E5M2();
  const llvm::fltSemantics& single = llvm::APFloat::IEEEsingle();
  const std::uint32_t largest = llvm::APFloat::getLargest(small).bitcastToAPInt().getZExtValue();
  Words in{0x7f7fffff, 0x7f800000, 0xff800000, 0x80000000, 1};
  const auto value = [&](std::uint32_t code) {
    return std::bit_cast<float>(convert(code, small, single));
  };
  for (std::uint32_t code = 1; code <= largest; ++code) {
    const auto tie = std::bit_cast<std::uint32_t>((value(code - 1) + value(code)) / 2);
    in.insert(in.end(), {tie - 1, tie, tie + 1, tie | 1U << 31});
  }
  in.push_back(std::bit_cast<std::uint32_t>(value(largest) * 1.25F));
  Words expected;
  for (const std::uint32_t bits : in) {
    const bool is_beyond = std::abs(std::bit_cast<float>(bits)) > value(largest);
    expected.push_back(is_beyond ? largest | bits >> 31 << 7 : convert(bits, single, small));
  }
  in.push_back(0xffc00000);
  expected.push_back(0x7f);
  // The first operand goes to the high byte.
  for (std::uint32_t& pair : expected) pair |= convert(0x3f800000, single, small) << 8;
  CHECK(map_words(fmt::format(R"(
      %wide = bitcast i32 %x to float
      %pair = call i16 @llvm.nvvm.ff.to.{}x2.rn(float 1.0, float %wide)
      %y = zext i16 %pair to i32)",
                              type),
                  in) == expected);
}

TEST_CASE("the simulator tells a subnormal small float from a normal one") {
  const auto are_subnormal = [](const char* type, const char* suffix, std::uint32_t least_normal) {
    return map_words(fmt::format(R"(
        %bits = trunc i32 %x to i16
        %number = bitcast i16 %bits to {0}
        %holds = call i1 @llvm.is.fpclass.{1}({0} %number, i32 144)
        %y = zext i1 %holds to i32)",
                                 type, suffix),
                     {0, 1, least_normal - 1, least_normal, 0x8001, 0x7FFF});
  };
  CHECK(are_subnormal("half", "f16", 0x400) == Words{0, 1, 1, 0, 1, 0});
  CHECK(are_subnormal("bfloat", "bf16", 0x80) == Words{0, 1, 1, 0, 1, 0});
}

TEST_CASE("the simulator cuts vectors and wide integers where LLVM does") {
  CHECK(map_words(R"(
      %all = load <4 x i32>, GLOBAL %in
      %wide = bitcast <4 x i32> %all to i128
      %shifted = lshr i128 %wide, 56
      %y = trunc i128 %shifted to i32)",
                  {0x03020100, 0x07060504, 0x0b0a0908, 0x0f0e0d0c})[0] == 0x0a090807);
  CHECK(map_words(R"(
      %bytes = bitcast i32 %x to <4 x i8>
      %turned = shufflevector <4 x i8> %bytes, <4 x i8> <i8 9, i8 8, i8 7, i8 6>,
                              <4 x i32> <i32 3, i32 5, i32 0, i32 1>
      %picked = extractelement <4 x i8> %bytes, i32 %t
      %changed = insertelement <4 x i8> %turned, i8 %picked, i32 %t
      %y = bitcast <4 x i8> %changed to i32)",
                  {0x44332211, 0x44332211}) == Words{0x22110811, 0x22112244});
  CHECK(map_words(R"(
      %bytes = bitcast i32 %x to <4 x i8>
      %signs = icmp slt <4 x i8> %bytes, zeroinitializer
      %bits = bitcast <4 x i1> %signs to i4
      %y = sext i4 %bits to i32)",
                  {0x00800080, 0xff000000}) == Words{5, 0xfffffff8});
}

}  // namespace
}  // namespace kiln::test
