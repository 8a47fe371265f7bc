#include "math/harness.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "interp/interpreter.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

using ir::Scalar;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<DType> types_of(const std::vector<Column>& columns) {
  std::vector<DType> types;
  for (const Column& column : columns) types.push_back(column.front().type);
  return types;
}

Column run(const ir::Function& function, const std::vector<Column>& columns) {
  std::vector<interp::Array> arguments;
  for (const Column& column : columns) {
    const std::size_t size = size_of(column.front().type);
    interp::Array array{column.front().type, {std::ssize(column)}, {}};
    array.data.resize(column.size() * size);
    for (std::size_t i = 0; i < column.size(); ++i)
      std::memcpy(&array.data[i * size], &column[i].bits, size);
    arguments.push_back(std::move(array));
  }
  const interp::Array array = interp::interpret(function, arguments).front();
  const std::size_t size = size_of(array.type);
  Column results(columns.front().size(), Scalar{array.type, 0});
  for (std::size_t i = 0; i < results.size(); ++i)
    std::memcpy(&results[i].bits, &array.data[i * size], size);
  return results;
}

std::string describe(Scalar value) {
  if (!is_float(value.type)) return fmt::format("{} {}", name_of(value.type), value.as_signed());
  return fmt::format("{} {} ({:#x})", name_of(value.type), value.as_double(), value.bits);
}

bool is_same(Scalar got, Scalar want) {
  return got == want ||
         (is_float(want.type) && std::isnan(got.as_double()) && std::isnan(want.as_double()));
}

bool is_close(Scalar got, Scalar want) {
  return error_of(got, want.as_double()) <= allowed_error(got.type);
}

void compare(const Formula& formula, const std::vector<Column>& operands, const Machine& machine,
             const std::vector<Column>& reference_operands, bool (*agree)(Scalar, Scalar)) {
  const Column got = run(expanded(elementwise(formula, types_of(operands)), machine), operands);
  const Column want = run(elementwise(formula, types_of(reference_operands)), reference_operands);
  std::string first_mismatch;
  for (std::size_t i = 0; i < got.size() && first_mismatch.empty(); ++i) {
    if (agree(got[i], want[i])) continue;
    for (const Column& column : operands) first_mismatch += describe(column[i]) + ", ";
    first_mismatch += fmt::format("gave {}, not {}", describe(got[i]), describe(want[i]));
  }
  CAPTURE(machine.name);
  INFO(first_mismatch);
  CHECK(first_mismatch.empty());
}

}  // namespace

const std::vector<Machine>& machines() {
  static const std::vector<Machine> kAll = {
      {"SSE2", {}},
      {"SSE4", {.has_rounding = true}},
      {"AVX with F16C", {.has_rounding = true, .has_f16_conversion = true}},
      {"AVX2 or NEON", {.has_fma = true, .has_rounding = true, .has_f16_conversion = true}},
      {"AVX-512",
       {.has_fma = true, .has_rounding = true, .has_f16_conversion = true, .has_scale = true}}};
  return kAll;
}

const Machine& sse2() { return machines()[0]; }
const Machine& avx2() { return machines()[3]; }
const Machine& avx512() { return machines()[4]; }

ir::Function expanded(const ir::Function& function, const Machine& machine) {
  ir::Function result = passes::expand_math(function, {.target = machine.target});
  ir::verify(result, ir::Level::graph);
  return result;
}

void check_exact(const Formula& formula, const std::vector<Column>& operands,
                 const Machine& machine) {
  compare(formula, operands, machine, operands, is_same);
}

void check_accurate(const Formula& formula, const std::vector<Column>& operands,
                    const Machine& machine) {
  std::vector<Column> wide = operands;
  for (Column& column : wide) {
    for (Scalar& value : column) {
      if (is_float(value.type)) value = Scalar::real(f64, value.as_double());
    }
  }
  compare(formula, operands, machine, wide, is_close);
}

Column reals(DType type, const std::vector<double>& values) {
  Column column;
  for (const double value : values) column.push_back(Scalar::real(type, value));
  return column;
}

Column every_value(DType type) {
  Column column;
  for (int bits = 0; bits < 1 << ir::bit_width(type); ++bits)
    column.push_back(Scalar::integer(type, bits));
  return column;
}

Column random_bits(DType type, int count, unsigned seed) {
  std::mt19937_64 random(seed);
  Column column;
  for (int i = 0; i < count; ++i)
    column.push_back(Scalar::integer(type, static_cast<std::int64_t>(random())));
  return column;
}

Column uniform(DType type, double low, double high, int count, unsigned seed) {
  Column column = random_bits(i64, count, seed);
  for (Scalar& value : column)
    value = Scalar::real(type, low + (high - low) * static_cast<double>(value.bits) * 0x1p-64);
  return column;
}

Column specials(DType type) {
  const double min_normal = type == f64 ? 0x1p-1022 : 0x1p-126;
  Column column = reals(type, {0, min_normal, 0.5, 1, 2, 2.5, 3, std::nan(""), kInfinity});
  const Scalar largest = {type, column.back().bits - 1};
  column.insert(column.end(), {largest, Scalar{type, 1}});
  for (const Scalar value : Column(column))
    column.push_back(Scalar::real(type, -value.as_double()));
  return column;
}

Column with_neighbours(const Column& values) {
  Column column;
  for (const Scalar value : values) {
    for (const int step : {-1, 0, 1})
      column.push_back(Scalar::integer(value.type, static_cast<std::int64_t>(value.bits + step)));
  }
  return column;
}

Column join(const std::vector<Column>& parts) {
  Column column;
  for (const Column& part : parts) column.insert(column.end(), part.begin(), part.end());
  return column;
}

std::vector<Column> combinations(const std::vector<Column>& choices) {
  std::size_t count = 1;
  for (const Column& choice : choices) count *= choice.size();
  std::vector<Column> columns;
  std::size_t period = 1;
  for (const Column& choice : choices) {
    Column& column = columns.emplace_back();
    for (std::size_t i = 0; i < count; ++i) column.push_back(choice[i / period % choice.size()]);
    period *= choice.size();
  }
  return columns;
}

}  // namespace kiln::test
