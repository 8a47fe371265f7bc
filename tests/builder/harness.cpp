#include "harness.h"

#include <cmath>
#include <cstring>
#include <random>

#include "ir/scalar.h"

namespace kiln::test {
namespace {

// Words, so that every type is aligned.
using Memory = std::vector<std::uint64_t>;

Memory encode(const Data& data, DType type) {
  Memory memory(data.values.size());
  auto* next = reinterpret_cast<char*>(memory.data());
  for (const double value : data.values) {
    const ir::Scalar element = is_float(type)
                                   ? ir::Scalar::real(type, value)
                                   : ir::Scalar::integer(type, static_cast<std::int64_t>(value));
    std::memcpy(next, &element.bits, size_of(type));
    next += size_of(type);
  }
  return memory;
}

Data decode(const View& view) {
  Data data{view.shape(), {}};
  const DType type = view.type();
  for (std::int64_t k = 0; k < view.shape().count(); ++k) {
    ir::Scalar element{type, 0};
    std::memcpy(&element.bits, static_cast<char*>(view.data()) + k * size_of(type), size_of(type));
    const auto whole = type == i1 ? static_cast<std::int64_t>(element.bits) : element.as_signed();
    data.values.push_back(is_float(type) ? element.as_double() : static_cast<double>(whole));
  }
  return data;
}

std::vector<Data> run(const CompiledFunction& function, const std::vector<Data>& inputs) {
  std::vector<Memory> memory;
  std::vector<ConstView> arguments;
  for (const Data& input : inputs) {
    const DType type = function.signature().inputs.at(arguments.size()).type;
    arguments.emplace_back(view(memory.emplace_back(encode(input, type)), type, input.shape));
  }
  std::vector<View> outputs;
  function.call_allocating(arguments, [&](std::size_t, DType type, const Extents& shape) {
    return outputs.emplace_back(
        view(memory.emplace_back(shape.count(), 0x5555555555555555), type, shape));
  });
  std::vector<Data> results;
  for (const View& output : outputs) results.push_back(decode(output));
  return results;
}

bool is_close(double actual, double expected, double tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  return std::abs(actual - expected) <= tolerance * (1 + std::abs(expected));
}

std::vector<std::int64_t> sizes_of(const Data& data) {
  return {data.shape.begin(), data.shape.end()};
}

}  // namespace

Data list(const std::vector<double>& values) { return {{values.size()}, values}; }

Data tabulate(int size, const std::function<double(int)>& element) {
  Data data{{size}, {}};
  for (int i = 0; i < size; ++i) data.values.push_back(element(i));
  return data;
}

Data tabulate(int rows, int columns, const std::function<double(int, int)>& element) {
  const auto flat = [&](int k) { return element(k / columns, k % columns); };
  return {{rows, columns}, tabulate(rows * columns, flat).values};
}

Data sample(const Extents& shape, int seed) {
  std::mt19937 engine(seed);
  const auto next = [&](int) { return static_cast<double>(engine() % 65) / 8 - 4; };
  return {shape, tabulate(static_cast<int>(shape.count()), next).values};
}

Runner::Runner(const Program& program) {
  const std::string text = program.text();
  CHECK(Program::parse(text).text() == text);
  for (const std::string& target : kTargets) {
    CAPTURE(target, text);
    functions_.push_back(
        compile(program, {.target = target}).function(program.function_names()[0]));
  }
}

void Runner::check(const std::vector<Data>& inputs, const std::vector<Data>& expected,
                   double tolerance) const {
  for (std::size_t t = 0; t < kTargets.size(); ++t) {
    const std::vector<Data> results = run(functions_[t], inputs);
    REQUIRE(results.size() == expected.size());
    for (std::size_t result = 0; result < results.size(); ++result) {
      CAPTURE(kTargets[t], result, sizes_of(expected[result]));
      REQUIRE(sizes_of(results[result]) == sizes_of(expected[result]));
      const std::vector<double>& got = results[result].values;
      const std::vector<double>& wanted = expected[result].values;
      for (std::size_t k = 0; k < got.size(); ++k) {
        if (is_close(got[k], wanted.at(k), tolerance)) continue;
        FAIL_CHECK("element " << k << " is " << got[k] << ", but should be " << wanted[k]);
        break;
      }
    }
  }
}

void Runner::check_fails(const std::vector<Data>& inputs, const std::string& message,
                         const std::string& alternative) const {
  for (const CompiledFunction& function : functions_)
    CHECK_THROWS_WITH(run(function, inputs),
                      has(message) || has(alternative.empty() ? message : alternative));
}

Runner finish(Builder& builder, const std::vector<Operand>& outputs) {
  for (const Operand& output : outputs) builder.output(output);
  return Runner(builder.finish());
}

}  // namespace kiln::test
