// Every row of the scalar op table, on every type that it takes: compiled code against `evaluate`.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>
#include <map>

#include "cpu/compiler.h"
#include "frontend/program_access.h"
#include "kiln/compile.h"
#include "math/accuracy.h"
#include "support/programs.h"

namespace kiln::test {
namespace {

using ir::Opcode;
using ir::Scalar;
using Types = std::vector<DType>;
using Scalars = std::vector<Scalar>;

constexpr DType kTypes[] = {i1,  i8,  i16,      i32,        i64,    f16,       bf16,
                            f32, f64, f8E4M3FN, f8E4M3FNUZ, f8E5M2, f8E5M2FNUZ};

struct Use {
  Opcode code;
  DType result;
};

// By the types of their operands.
std::map<Types, std::vector<Use>> legal_uses(const Target& target) {
  std::map<Types, std::vector<Use>> uses;
  for (int row = 0; ir::is_scalar_op(static_cast<Opcode>(row)); ++row) {
    const auto code = static_cast<Opcode>(row);
    const ir::ScalarOp& op = ir::scalar_op(code);
    for (const DType first : kTypes) {
      if (code == Opcode::scale && (!target.has_scale || ir::is_small_float(first))) continue;
      for (const DType other : kTypes) {
        if (op.arity == 1 && other != first) continue;
        Types operands(op.arity, other);
        operands[0] = first;
        for (const DType result : kTypes) {
          if (!ir::type_error(code, operands, result)) uses[operands].push_back({code, result});
        }
      }
    }
  }
  return uses;
}

Scalars special_values(DType type) {
  if (type == i1) return {{i1, 0}, {i1, 1}};
  const std::uint64_t sign = std::uint64_t{1} << (ir::bit_width(type) - 1);
  Scalars values{{type, 0}, {type, sign}, {type, 1}, {type, sign + 1}, {type, sign - 1}};
  if (!is_float(type)) {
    // The last two round differently if they pass through a wider float on the way to a narrow one.
    for (const std::int64_t value :
         {-1LL, 2LL, -3LL, 7LL, 64LL, 100LL, -1000LL, 65519LL, 0x1010001LL, 0x4000004000000001LL})
      values.push_back(Scalar::integer(type, value));
    return values;
  }
  const double largest = type == f64 ? std::numeric_limits<double>::max() : 0x1.fep127;
  for (const double value : {0.1, 0.5, 1.0, 2.5, 3.0, 200.0, 65520.0, 3e9, 1e19, largest,
                             std::numeric_limits<double>::infinity()}) {
    values.push_back(Scalar::real(type, value));
    values.push_back(Scalar::real(type, -value));
  }
  return values;
}

std::vector<Scalars> every_combination(const Types& types) {
  std::vector<Scalars> rows{{}};
  for (const DType type : types) {
    std::vector<Scalars> longer;
    for (const Scalar value : special_values(type)) {
      for (const Scalars& row : rows) longer.emplace_back(row).push_back(value);
    }
    rows = std::move(longer);
  }
  return rows;
}

bool is_nan(Scalar value) { return is_float(value.type) && std::isnan(value.as_double()); }

bool is_unspecified(Use use, const Scalars& x) {
  const int width = ir::bit_width(use.result);
  const auto is_outside = [&](double low, double end) {
    const double whole = std::trunc(x[0].as_double());
    return !(low <= whole && whole < end);
  };
  switch (use.code) {
    case Opcode::fptosi: return is_outside(-std::ldexp(1, width - 1), std::ldexp(1, width - 1));
    case Opcode::fptoui: return is_outside(0, std::ldexp(1, width));
    case Opcode::maxnum:
    case Opcode::minnum: return x[0].as_double() == 0 && x[1].as_double() == 0;
    case Opcode::copysign: return is_nan(x[1]);
    case Opcode::scale: return std::fmod(x[1].as_double(), 1) != 0;
    default: return false;
  }
}

bool is_right(Use use, Scalars x, Scalar got) {
  const Scalar want = ir::evaluate(use.code, x, use.result);
  if (got == want || (is_nan(got) && is_nan(want)) || is_unspecified(use, x)) return true;
  if (!is_approximate(use.code)) return false;
  // A small float is rounded from an approximation, which may put it one step away.
  if (ir::is_small_float(got.type)) return got.bits + 1 == want.bits || got.bits == want.bits + 1;
  for (Scalar& operand : x) {
    if (is_float(operand.type)) operand = Scalar::real(f64, operand.as_double());
  }
  return error_of(got, ir::evaluate(use.code, x, f64).as_double()) <= allowed_error(got.type);
}

// One result for each use, along vectors of a length that leaves an edge.
ir::Function apply_all(const Types& types, const std::vector<Use>& uses, std::int64_t length) {
  ir::Builder b("f");
  for (const DType type : types) b.parameter("x", type, {length});
  ir::Vals results;
  for (const Use use : uses) {
    results.push_back(b.generic({length}, [&](std::span<const ir::Val> at) {
      ir::Vals x;
      for (const ir::Val parameter : b.function().parameters)
        x.push_back(b.read(parameter, {at[0]}));
      return ir::scalar_op(use.code).is_conversion() ? b.convert(use.code, x[0], use.result)
                                                     : b.scalar(use.code, x);
    }));
  }
  return b.finish(results);
}

void check_uses(const std::string& target, const Types& types, const std::vector<Use>& uses) {
  std::vector<Scalars> rows = every_combination(types);
  while (rows.size() < 64 || rows.size() % 2 == 0) rows.push_back(rows[rows.size() / 2]);
  const std::int64_t length = std::ssize(rows);

  std::vector<interp::Array> arrays;
  for (std::size_t k = 0; k < types.size(); ++k) {
    Scalars column;
    for (const Scalars& row : rows) column.push_back(row[k]);
    arrays.push_back(array_of(types[k], {length}, column));
  }
  for (const Use use : uses)
    arrays.push_back(array_of(use.result, {length}, Scalars(length, {use.result, 0})));
  std::vector<View> views;
  for (interp::Array& array : arrays) views.emplace_back(array.data.data(), array.type, length);
  const std::vector<ConstView> inputs(views.begin(), views.begin() + std::ssize(types));
  compile(ProgramAccess::make({apply_all(types, uses, length)}),
          {.target = target, .strict_fp = true})
      .function("f")(inputs, std::span(views).subspan(types.size()));

  for (std::size_t k = 0; k < uses.size(); ++k) {
    const Scalars got = elements_of(arrays[types.size() + k]);
    std::string mismatch;
    for (std::size_t i = 0; i < rows.size() && mismatch.empty(); ++i) {
      if (is_right(uses[k], rows[i], got[i])) continue;
      std::vector<std::string> shown;
      for (const Scalar x : {got[i], ir::evaluate(uses[k].code, rows[i], uses[k].result)})
        shown.push_back(to_string(array_of(x.type, {}, {x})));
      for (const Scalar x : rows[i]) shown.push_back(to_string(array_of(x.type, {}, {x})));
      mismatch = fmt::format("{} gave {}, not {}, for {}", ir::name_of(uses[k].code), shown[0],
                             shown[1], fmt::join(shown.begin() + 2, shown.end(), ", "));
    }
    INFO(mismatch);
    CHECK(mismatch.empty());
  }
}

// Compiled scalar ops must agree with their definitions on special values.
void check_scalar_ops(const std::string& name) {
  const cpu::Machine machine = cpu::find_machine(name);
  try {
    cpu::load({}, machine);
  } catch (const Error& error) {
    REQUIRE(error.kind() == Error::Kind::resource);
    skip(error.what());
  }
  for (const auto& [types, uses] : legal_uses(machine.target))
    check_uses("cpu:" + name, types, uses);
}

TEST_CASE("scalar ops on x86-64", "[.x86-64]") { check_scalar_ops("x86-64"); }
TEST_CASE("scalar ops on x86-64-v3", "[.x86-64-v3]") { check_scalar_ops("x86-64-v3"); }
TEST_CASE("scalar ops on x86-64-v4", "[.x86-64-v4]") { check_scalar_ops("x86-64-v4"); }
TEST_CASE("scalar ops on neoverse-n1", "[.neoverse-n1]") { check_scalar_ops("neoverse-n1"); }

// Underflow is very slow on some processors, and the flag shows it on all of them.
TEST_CASE("the exponential of a masked score is zero without an underflow") {
  const Module module = compile(Program::parse(R"(
    func @f(%x: f32[N]) -> f32[N] {
      %y = generic (i < N) { exp(%x[i]) + exp2(%x[i]) + fcast<f32>(exp(fcast<f64>(%x[i]))) }
      return %y
    })"));
  Context one_thread(1);
  for (const float score : {-INFINITY, std::numeric_limits<float>::lowest(), -1e9F, -1e4F}) {
    CAPTURE(score);
    std::vector<float> x(100, score);
    std::vector<float> y(100, 1);
    std::feclearexcept(FE_UNDERFLOW);
    module.function("f")({view(x, {100})}, {view(y, {100})}, one_thread);
    CHECK(std::fetestexcept(FE_UNDERFLOW) == 0);
    CHECK(y == std::vector<float>(100, 0));
  }
}

}  // namespace
}  // namespace kiln::test
