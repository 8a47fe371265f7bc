// Compares each rounding mode, on each kind of target, with LLVM's floats in software.
#include <fmt/core.h>
#include <llvm/ADT/APFloat.h>

#include <cstring>
#include <random>

#include "kiln/kiln.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

using llvm::APFloat;
using Floats = std::vector<APFloat>;

constexpr std::pair<const char*, llvm::RoundingMode> kModes[] = {
    {"downward", APFloat::rmTowardNegative},
    {"upward", APFloat::rmTowardPositive},
    {"toward_zero", APFloat::rmTowardZero},
    {"to_nearest_away", APFloat::rmNearestTiesToAway}};

const llvm::fltSemantics& format_of(DType type) {
  switch (type) {
    case f8E4M3FN: return APFloat::Float8E4M3FN();
    case f8E5M2: return APFloat::Float8E5M2();
    case f16: return APFloat::IEEEhalf();
    case bf16: return APFloat::BFloat();
    case f32: return APFloat::IEEEsingle();
    default: return APFloat::IEEEdouble();
  }
}

// Every pair of some special values, and then values with few bits set, which often tie.
std::vector<Floats> operands_of(DType type) {
  const llvm::fltSemantics& format = format_of(type);
  Floats special;
  for (const bool negative : {false, true}) {
    special.insert(
        special.end(),
        {APFloat::getZero(format, negative), APFloat::getSmallest(format, negative),
         APFloat::getOne(format, negative), APFloat::getLargest(format, negative),
         type == f8E4M3FN ? APFloat::getNaN(format) : APFloat::getInf(format, negative)});
  }
  std::mt19937_64 random(1);
  const auto any = [&] {
    APFloat value(format, llvm::APInt(64, random()).zextOrTrunc(8 * size_of(type)));
    if (random() % 4 == 0) return value;
    const int precision = static_cast<int>(APFloat::semanticsPrecision(format));
    const auto shift = [&] { return -static_cast<int>(random() % (precision + 1)); };
    value = APFloat::getOne(format, value.isNegative());
    return scalbn(value + scalbn(value, shift(), APFloat::rmTowardZero), shift(),
                  APFloat::rmTowardZero);
  };
  std::vector<Floats> points;
  for (const APFloat& a : special) {
    for (const APFloat& b : special) points.push_back({a, b, special[random() % special.size()]});
  }
  while (points.size() < 1000) points.push_back({any(), any(), any()});
  return points;
}

APFloat exactly_rounded(std::string_view op, const Floats& x, DType to, llvm::RoundingMode mode) {
  APFloat result = x[0];
  if (op.starts_with("arith.addf")) result.add(x[1], mode);
  if (op.starts_with("arith.subf")) result.subtract(x[1], mode);
  if (op.starts_with("arith.mulf")) result.multiply(x[1], mode);
  if (op.starts_with("arith.divf")) result.divide(x[1], mode);
  if (op.starts_with("math.fma")) result.fusedMultiplyAdd(x[1], x[2], mode);
  bool is_inexact = false;
  result.convert(format_of(to), mode, &is_inexact);
  return result;
}

void check_modes(const std::string& op, DType from, DType to) {
  const std::vector<Floats> points = operands_of(from);
  const std::int64_t count = std::ssize(points);
  std::string text = fmt::format(
      "!in = tensor<{0}x{1}>\n!out = tensor<{0}x{2}>\n"
      "func.func @f(%a: !in, %b: !in, %c: !in) -> (!out, !out, !out, !out) {{\n",
      count, name_of(from), name_of(to));
  for (int k = 0; k < 4; ++k)
    text +=
        fmt::format("%{} = {} {} : !in{}\n", k, op, kModes[k].first, from == to ? "" : " to !out");
  text += "return %0, %1, %2, %3 : !out, !out, !out, !out\n}";

  std::vector<OwnedTensor> memory;
  for (int k = 0; k < 7; ++k) memory.emplace_back(k < 3 ? from : to, Extents{count});
  const auto element = [&](int k, std::int64_t i) {
    return static_cast<char*>(memory[k].view().data()) + i * size_of(k < 3 ? from : to);
  };
  for (std::int64_t i = 0; i < 3 * count; ++i) {
    const std::uint64_t bits = points[i / 3][i % 3].bitcastToAPInt().getZExtValue();
    std::memcpy(element(i % 3, i / 3), &bits, size_of(from));
  }
  for (const char* target : {"interp", "cpu", "sim:sm_90"}) {
    compile(Program::parse(text), {.target = target})
        .function("f")({memory[0].view(), memory[1].view(), memory[2].view()},
                       {memory[3].view(), memory[4].view(), memory[5].view(), memory[6].view()});
    int wrong = 0;
    for (std::int64_t i = 0; i < 4 * count; ++i) {
      std::uint64_t bits = 0;
      std::memcpy(&bits, element(3 + i % 4, i / 4), size_of(to));
      const APFloat got(format_of(to), llvm::APInt(8 * size_of(to), bits));
      const Floats& x = points[i / 4];
      const APFloat wanted = exactly_rounded(op, x, to, kModes[i % 4].second);
      if (got.bitwiseIsEqual(wanted) || (got.isNaN() && wanted.isNaN()) || ++wrong > 1) continue;
      UNSCOPED_INFO(fmt::format("{} of {:a}, {:a}, {:a} is {:a}, not {:a}", kModes[i % 4].first,
                                x[0].convertToDouble(), x[1].convertToDouble(),
                                x[2].convertToDouble(), wanted.convertToDouble(),
                                got.convertToDouble()));
    }
    CAPTURE(op, name_of(from), name_of(to), target);
    CHECK(wrong == 0);
  }
}

TEST_CASE("arithmetic follows its rounding mode") {
  for (const DType type : {f8E5M2, f16, bf16, f32, f64}) {
    for (const char* op : {"arith.addf %a, %b", "arith.subf %a, %b"}) check_modes(op, type, type);
    if (type == f64) continue;
    for (const char* op : {"arith.mulf %a, %b", "arith.divf %a, %b", "math.fma %a, %b, %c"})
      check_modes(op, type, type);
  }
}

TEST_CASE("conversions follow their rounding mode") {
  for (const auto& [from, to] : {std::pair{f64, f32}, {f64, f16}, {f32, bf16}, {bf16, f8E5M2}})
    check_modes("arith.truncf %a", from, to);
  for (const auto& [from, to] : {std::pair{f16, bf16}, {bf16, f16}, {f8E4M3FN, f8E5M2}})
    check_modes("arith.convertf %a", from, to);
}

}  // namespace
}  // namespace kiln::test
