#include "sim/arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>
#include <unordered_map>

#include "sim/workgroup.h"

namespace kiln::sim {
namespace {

// One lane's operands. Idle lanes hold anything, so no operation may trap.
struct Integers {
  Word a, b, c;
  int bits, result_bits;

  std::int64_t extend(Word x) const {
    return static_cast<std::int64_t>(x << (64 - bits)) >> (64 - bits);
  }
  std::int64_t sa() const { return extend(a); }
  std::int64_t sb() const { return extend(b); }
};

template <class Float>
using BitsOf = std::conditional_t<sizeof(Float) == 4, std::uint32_t, Word>;

template <class Float>
struct Floats {
  explicit Floats(const Integers& x) : a(from(x.a)), b(from(x.b)), c(from(x.c)), raw(x) {}
  static Float from(Word x) { return std::bit_cast<Float>(static_cast<BitsOf<Float>>(x)); }

  Float a, b, c;
  Integers raw;
};

template <class T>
Word to_word(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<BitsOf<T>>(value);
  } else {
    return static_cast<Word>(value);
  }
}

template <class Operands, class Formula>
[[gnu::always_inline]] inline void apply_formula(const Step& step, Warp& warp) {
  Word* __restrict result = warp[step.out[0]];
  const Word* __restrict a = warp[step.in[0]];
  const Word* __restrict b = warp[step.in[1]];
  const Word* __restrict c = warp[step.in[2]];
  const int bits = step.in_bits;
  const int result_bits = step.out_bits;
  const Word kept = low_bits(result_bits);
  for (int lane = 0, lanes = warp.lanes; lane < lanes; ++lane) {
    const Integers raw{a[lane], b[lane], c[lane], bits, result_bits};
    result[lane] = to_word(Formula()(Operands(raw))) & kept;
  }
}

template <class Operands, class Formula>
void run_formula(const Step& step, Warp& warp) {
  apply_formula<Operands, Formula>(step, warp);
}

struct Actions {
  Action on_integers = nullptr;
  Action on_f32 = nullptr;
  Action on_f64 = nullptr;
};

template <class Formula>
Actions on_integers(Formula /*unused*/) {
  return {run_formula<Integers, Formula>};
}

template <class Formula>
Actions on_floats(Formula /*unused*/) {
  return {nullptr, run_formula<Floats<float>, Formula>, run_formula<Floats<double>, Formula>};
}

struct MultiplyAdd {
  auto operator()(auto x) const { return std::fma(x.a, x.b, x.c); }
};

#ifdef __x86_64__
[[gnu::target("avx2,fma")]] void run_fma_instruction(const Step& step, Warp& warp) {
  apply_formula<Floats<float>, MultiplyAdd>(step, warp);
}
#endif

// The commonest step of all, and a library call for each lane on a plain x86-64.
Actions multiply_add() {
  Actions actions = on_floats(MultiplyAdd());
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    actions.on_f32 = run_fma_instruction;
#endif
  return actions;
}

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<Word>(exponent + 1023) << 52);
}

// To the nearest float of 16 bits, of which `kFraction` follow the point.
template <int kFraction>
Word narrow(Word bits) {
  constexpr int kBias = (1 << (14 - kFraction)) - 1;
  constexpr Word kInfinity = 0x7fff & ~low_bits(kFraction);
  const Word sign = bits >> 63 << 15;
  const double size = std::abs(std::bit_cast<double>(bits));
  if (std::isnan(size)) return sign | 0x7fff;
  const int exponent = std::max(static_cast<int>(bits >> 52 & 0x7ff) - 1023, 1 - kBias);
  if (exponent > kBias) return sign | kInfinity;
  const double grid = power_of_two(exponent - kFraction + 52);  // its last place is the result's
  const Word steps = to_word(size + grid) - to_word(grid);
  return sign | ((static_cast<Word>(exponent + kBias - 1) << kFraction) + steps);
}

double finite_fp8(Word bits, int fraction_bits, int bias) {
  const int exponent = static_cast<int>((bits & 0x7f) >> fraction_bits);
  const Word steps = (bits & low_bits(fraction_bits)) | (exponent > 0 ? 1 << fraction_bits : 0);
  return (bits & 0x80 ? -1.0 : 1.0) * static_cast<double>(steps) *
         power_of_two(std::max(exponent, 1) - bias - fraction_bits);
}

template <class Float>
Float flushed(Float x) {
  return std::abs(x) < std::numeric_limits<Float>::min() ? std::copysign(Float{0}, x) : x;
}

// IEEE 754's minimum, with -0 below +0.
template <class Float>
Float least(Float a, Float b) {
  if (std::isunordered(a, b)) return a + b;
  return a < b || (a == b && std::signbit(a)) ? a : b;
}

template <class Float>
Float least_number(Float a, Float b) {
  return std::isnan(a) ? b : std::isnan(b) ? a : least(a, b);
}

// Both vendors saturate.
Word to_signed(double x, int bits) {
  const double limit = power_of_two(bits - 1);
  if (x >= limit) return low_bits(bits - 1);
  return std::isnan(x) ? 0 : static_cast<std::int64_t>(std::max(x, -limit));
}

Word to_unsigned(double x, int bits) {
  return x >= power_of_two(bits) ? low_bits(bits) : x > 0 ? static_cast<Word>(x) : 0;
}

Word saturate(__int128_t x, int bits) {
  const __int128_t highest = low_bits(bits - 1);
  return static_cast<Word>(std::clamp(x, -highest - 1, highest));
}

Word funnel_right(const Integers& x, Word count) {
  return static_cast<Word>((static_cast<__uint128_t>(x.a) << x.bits | x.b) >> count);
}

Word dot_of_bytes(Word x, Word y) {
  int sum = 0;
  for (int at = 0; at < 32; at += 8)
    sum += static_cast<std::int8_t>(x >> at) * static_cast<std::int8_t>(y >> at);
  return static_cast<Word>(sum);
}

Word reverse(Word x, int bits, int unit) {
  Word reversed = 0;
  for (int at = 0; at < bits; at += unit) reversed = reversed << unit | (x >> at & low_bits(unit));
  return reversed;
}

// The bit that stands for the class of `x` in the mask of llvm.is.fpclass.
template <class Float>
Word class_of(Float x) {
  if (std::isnan(x)) return (to_word(x) >> (std::numeric_limits<Float>::digits - 2) & 1) + 1;
  const int rank = std::isinf(x) ? 3 : std::isnormal(x) ? 2 : x != 0 ? 1 : 0;
  return std::signbit(x) ? 32 >> rank : 64 << rank;
}

#define KILN_INTEGERS(formula) on_integers([](const Integers& x) { return formula; })
#define KILN_FLOATS(formula) on_floats([](auto x) { return formula; })

std::unordered_map<std::string_view, Actions> arithmetic_table() {
  return {
      {"copy", KILN_INTEGERS(x.a)},
      {"add", KILN_INTEGERS(x.a + x.b)},
      {"sub", KILN_INTEGERS(x.a - x.b)},
      {"mul", KILN_INTEGERS(x.a * x.b)},
      {"udiv", KILN_INTEGERS(x.b == 0 ? 0 : x.a / x.b)},
      {"urem", KILN_INTEGERS(x.b == 0 ? 0 : x.a % x.b)},
      {"sdiv", KILN_INTEGERS(x.sb() == 0 || x.sb() == -1 ? -x.a : to_word(x.sa() / x.sb()))},
      {"srem", KILN_INTEGERS(x.sb() == 0 || x.sb() == -1 ? 0 : x.sa() % x.sb())},
      {"and", KILN_INTEGERS(x.a & x.b)},
      {"or", KILN_INTEGERS(x.a | x.b)},
      {"xor", KILN_INTEGERS(x.a ^ x.b)},
      {"shl", KILN_INTEGERS(x.a << (x.b & 63))},
      {"lshr", KILN_INTEGERS(x.a >> (x.b & 63))},
      {"ashr", KILN_INTEGERS(x.sa() >> (x.b & 63))},
      {"sext", KILN_INTEGERS(x.sa())},
      {"select", KILN_INTEGERS((x.b & -x.a) | (x.c & (x.a - 1)))},
      {"index", KILN_INTEGERS(x.sa() * x.b + x.c)},
      {"icmp.eq", KILN_INTEGERS(x.a == x.b)},
      {"icmp.ne", KILN_INTEGERS(x.a != x.b)},
      {"icmp.ult", KILN_INTEGERS(x.a < x.b)},
      {"icmp.ule", KILN_INTEGERS(x.a <= x.b)},
      {"icmp.ugt", KILN_INTEGERS(x.a > x.b)},
      {"icmp.uge", KILN_INTEGERS(x.a >= x.b)},
      {"icmp.slt", KILN_INTEGERS(x.sa() < x.sb())},
      {"icmp.sle", KILN_INTEGERS(x.sa() <= x.sb())},
      {"icmp.sgt", KILN_INTEGERS(x.sa() > x.sb())},
      {"icmp.sge", KILN_INTEGERS(x.sa() >= x.sb())},
      {"llvm.umin", KILN_INTEGERS(Word{std::min(x.a, x.b)})},
      {"llvm.umax", KILN_INTEGERS(Word{std::max(x.a, x.b)})},
      {"llvm.smin", KILN_INTEGERS(x.sa() < x.sb() ? x.a : x.b)},
      {"llvm.smax", KILN_INTEGERS(x.sa() > x.sb() ? x.a : x.b)},
      {"llvm.abs", KILN_INTEGERS(x.sa() < 0 ? -x.a : x.a)},
      {"llvm.ucmp", KILN_INTEGERS((x.a > x.b) - (x.a < x.b))},
      {"llvm.scmp", KILN_INTEGERS((x.sa() > x.sb()) - (x.sa() < x.sb()))},
      {"llvm.usub.sat", KILN_INTEGERS(x.a - std::min(x.a, x.b))},
      {"llvm.uadd.sat", KILN_INTEGERS(x.a + std::min(low_bits(x.bits) - x.a, x.b))},
      {"llvm.ssub.sat", KILN_INTEGERS(saturate(__int128_t{x.sa()} - x.sb(), x.bits))},
      {"llvm.sadd.sat", KILN_INTEGERS(saturate(__int128_t{x.sa()} + x.sb(), x.bits))},
      {"llvm.ctpop", KILN_INTEGERS(std::popcount(x.a))},
      {"llvm.ctlz", KILN_INTEGERS(std::countl_zero(x.a) - (64 - x.bits))},
      {"llvm.cttz", KILN_INTEGERS(std::countr_zero(x.a | ~low_bits(x.bits)))},
      {"llvm.nvvm.idp4a.s.s", KILN_INTEGERS(x.c + dot_of_bytes(x.a, x.b))},
      {"llvm.bswap", KILN_INTEGERS(reverse(x.a, x.bits, 8))},
      {"llvm.bitreverse", KILN_INTEGERS(reverse(x.a, x.bits, 1))},
      {"llvm.fshl", KILN_INTEGERS(funnel_right(x, x.bits - x.c % x.bits))},
      {"llvm.fshr", KILN_INTEGERS(funnel_right(x, x.c % x.bits))},

      {"fneg", KILN_INTEGERS(x.a ^ Word{1} << (x.bits - 1))},
      {"llvm.fabs", KILN_INTEGERS(x.a & low_bits(x.bits - 1))},
      {"llvm.copysign", KILN_INTEGERS(x.b ^ ((x.a ^ x.b) & low_bits(x.bits - 1)))},
      {"fadd", KILN_FLOATS(x.a + x.b)},
      {"fsub", KILN_FLOATS(x.a - x.b)},
      {"fmul", KILN_FLOATS(x.a * x.b)},
      {"fdiv", KILN_FLOATS(x.a / x.b)},
      {"llvm.fma", multiply_add()},
      {"llvm.sqrt", KILN_FLOATS(std::sqrt(x.a))},
      {"llvm.floor", KILN_FLOATS(std::floor(x.a))},
      {"llvm.ceil", KILN_FLOATS(std::ceil(x.a))},
      {"llvm.trunc", KILN_FLOATS(std::trunc(x.a))},
      {"llvm.round", KILN_FLOATS(std::round(x.a))},
      {"llvm.roundeven", KILN_FLOATS(std::rint(x.a))},
      {"llvm.minimum", KILN_FLOATS(least(x.a, x.b))},
      {"llvm.maximum", KILN_FLOATS(-least(-x.a, -x.b))},
      {"llvm.minnum", KILN_FLOATS(least_number(x.a, x.b))},
      {"llvm.maxnum", KILN_FLOATS(-least_number(-x.a, -x.b))},
      {"llvm.ldexp", KILN_FLOATS(std::ldexp(x.a, static_cast<int>(x.raw.b)))},
      {"llvm.is.fpclass", KILN_FLOATS((class_of(x.a) & x.raw.b) != 0)},
      // The third operand is LLVM's predicate: a bit each for equal, greater, less and unordered.
      {"fcmp", KILN_FLOATS(((x.a == x.b  ? 1
                             : x.a > x.b ? 2
                             : x.a < x.b ? 4
                                         : 8) &
                            x.raw.c) != 0)},

      {"to.f32", KILN_FLOATS(static_cast<float>(x.a))},
      {"to.f64", KILN_FLOATS(static_cast<double>(x.a))},
      {"from.f16", KILN_INTEGERS(widen_f16(x.a))},
      {"from.bf16", KILN_INTEGERS(widen_bf16(x.a))},
      {"to.f16", KILN_INTEGERS(narrow<10>(x.a))},
      {"to.bf16", KILN_INTEGERS(narrow<7>(x.a))},
      {"fptosi", KILN_FLOATS(to_signed(x.a, x.raw.result_bits))},
      {"fptoui", KILN_FLOATS(to_unsigned(x.a, x.raw.result_bits))},
      {"sitofp.f32", KILN_INTEGERS(static_cast<float>(x.sa()))},
      {"uitofp.f32", KILN_INTEGERS(static_cast<float>(x.a))},
      {"sitofp.f64", KILN_INTEGERS(static_cast<double>(x.sa()))},
      {"uitofp.f64", KILN_INTEGERS(static_cast<double>(x.a))},

      // The hardware's approximations are taken to be exact, but for the subnormals that they lose.
      {"llvm.exp2", KILN_FLOATS(std::exp2(x.a))},
      {"llvm.nvvm.ex2.approx.ftz", KILN_FLOATS(flushed(std::exp2(x.a)))},
      {"llvm.nvvm.rcp.approx.ftz.f", KILN_FLOATS(flushed(1 / flushed(x.a)))},
      {"llvm.nvvm.rsqrt.approx.f", KILN_FLOATS(1 / std::sqrt(x.a))},
      {"llvm.nvvm.f2tf32.rna", KILN_INTEGERS((x.a + 0x1000) & ~Word{0x1fff})},
  };
}

#undef KILN_INTEGERS
#undef KILN_FLOATS

}  // namespace

double widen_f16(Word bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const int fraction = static_cast<int>(bits & 1023);
  const double size = exponent == 0   ? fraction * 0x1p-24
                      : exponent < 31 ? (fraction + 1024) * power_of_two(exponent - 25)
                      : fraction == 0 ? std::numeric_limits<double>::infinity()
                                      : std::numeric_limits<double>::quiet_NaN();
  return std::bit_cast<double>(to_word(size) | bits >> 15 << 63);
}

double widen_bf16(Word bits) { return Floats<float>::from(bits << 16); }

Word narrow_f16(double value) { return narrow<10>(to_word(value)); }

double widen_f32(Word bits) { return Floats<float>::from(bits); }
double widen_tf32(Word bits) { return widen_f32(bits & ~Word{0x1fff}); }
double widen_i8(Word bits) { return static_cast<std::int8_t>(bits); }
double widen_e5m2(Word bits) { return widen_f16(bits << 8); }
double widen_e4m3(Word bits) {
  return (bits & 0x7f) == 0x7f ? std::nan("") : finite_fp8(bits, 3, 7);
}
double widen_e4m3_fnuz(Word bits) { return bits == 0x80 ? std::nan("") : finite_fp8(bits, 3, 8); }
double widen_e5m2_fnuz(Word bits) { return bits == 0x80 ? std::nan("") : finite_fp8(bits, 2, 16); }

Word nearest_fp8(double value, double (*widen)(Word)) {
  if (std::isnan(value)) return 0x7f;
  Word code = 0;
  for (; std::isfinite(widen(code + 1)); ++code) {
    const double middle = (widen(code) + widen(code + 1)) / 2;
    if (std::abs(value) < middle || (std::abs(value) == middle && code % 2 == 0)) break;
  }
  return code | (std::signbit(value) ? 0x80 : 0);
}

Action find_arithmetic(std::string_view name, int float_bits) {
  static const auto& synonyms = *new std::unordered_map<std::string_view, std::string_view>{
      {"llvm.fmuladd", "llvm.fma"},
      {"llvm.rint", "llvm.roundeven"},
      {"llvm.nearbyint", "llvm.roundeven"},
      {"llvm.minimumnum", "llvm.minnum"},
      {"llvm.maximumnum", "llvm.maxnum"},
      {"llvm.fptosi.sat", "fptosi"},
      {"llvm.fptoui.sat", "fptoui"},
      {"llvm.arithmetic.fence", "copy"},
      {"llvm.canonicalize", "copy"},
      {"llvm.nvvm.ex2.approx", "llvm.exp2"},
      {"llvm.amdgcn.exp2", "llvm.nvvm.ex2.approx.ftz"},
      {"llvm.amdgcn.rcp", "llvm.nvvm.rcp.approx.ftz.f"},
  };
  static const auto& table = *new auto(arithmetic_table());
  const auto synonym = synonyms.find(name);
  const auto found = table.find(synonym == synonyms.end() ? name : synonym->second);
  if (found == table.end()) return nullptr;
  const Actions& actions = found->second;
  return float_bits == 0 ? actions.on_integers : float_bits == 32 ? actions.on_f32 : actions.on_f64;
}

}  // namespace kiln::sim
