#include "support/programs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <stdexcept>

#include "interp/oracle.h"
#include "ir/literal.h"
#include "ir/parse.h"
#include "ir/print.h"

namespace kiln::test {
namespace {

ir::Scalar random_element(DType type, std::mt19937_64& random) {
  const int draw = static_cast<int>(random() % 8);
  return is_float(type) ? ir::Scalar::real(type, draw < 4 ? draw - 4 : draw - 3)
                        : ir::Scalar::integer(type, draw);
}

}  // namespace

ir::Function parse_one(std::string_view text) {
  std::vector<ir::Function> functions = ir::parse(text, "test.kiln");
  if (functions.size() != 1) throw std::invalid_argument("the text must hold one function");
  return std::move(functions[0]);
}

void check_round_trip(const ir::Function& function) {
  const std::string text = ir::print(function);
  INFO(text);
  CHECK(ir::print(parse_one(text)) == text);
}

int count_ops(const ir::Function& function, ir::Opcode code) {
  int count = 0;
  ir::walk(function.body, [&](const ir::Op& op) { count += op.code == code ? 1 : 0; });
  return count;
}

std::vector<interp::Array> random_arguments(const ir::Function& function,
                                            const std::map<std::string, std::int64_t>& sizes,
                                            std::uint64_t seed) {
  const auto evaluate = [&](const ir::Expr& expr) {
    return expr.evaluate([&](ir::Val symbol) {
      if (!sizes.contains(symbol->name)) throw std::invalid_argument("no size for " + symbol->name);
      return sizes.at(symbol->name);
    });
  };
  std::mt19937_64 random(seed);
  std::vector<interp::Array> arguments;
  for (const ir::Val parameter : function.parameters) {
    const DType type = parameter->element();
    std::vector<std::int64_t> shape;
    for (const ir::Expr& size : parameter->type.shape) shape.push_back(evaluate(size));
    std::vector<ir::Scalar> elements(evaluate(ir::product(parameter->type.shape)));
    std::ranges::generate(elements, [&] { return random_element(type, random); });
    for (const ir::ElementSymbol& element : function.elements) {
      if (element.parameter == parameter && sizes.contains(element.symbol->name))
        elements.at(evaluate(element.offset)) = ir::Scalar::integer(type, evaluate(element.symbol));
    }
    arguments.push_back(array_of(type, std::move(shape), elements));
  }
  return arguments;
}

interp::Array array_of(DType type, std::vector<std::int64_t> shape,
                       const std::vector<ir::Scalar>& elements) {
  const std::size_t size = size_of(type);
  interp::Array array{type, std::move(shape), std::vector<std::byte>(elements.size() * size)};
  for (std::size_t i = 0; i < elements.size(); ++i)
    std::memcpy(&array.data[i * size], &elements[i].bits, size);
  return array;
}

std::vector<ir::Scalar> elements_of(const interp::Array& array) {
  const std::size_t size = size_of(array.type);
  std::vector<ir::Scalar> elements(array.data.size() / size, {array.type, 0});
  for (std::size_t i = 0; i < elements.size(); ++i)
    std::memcpy(&elements[i].bits, &array.data[i * size], size);
  return elements;
}

std::string to_string(const interp::Array& array) {
  constexpr std::size_t kShown = 200;
  std::vector<std::string> numbers;
  for (const ir::Scalar element : elements_of(array)) {
    if (numbers.size() > kShown) break;
    numbers.push_back(numbers.size() < kShown ? ir::print_number(element) : "...");
  }
  return fmt::format("{}[{}] [{}]", name_of(array.type), fmt::join(array.shape, ", "),
                     fmt::join(numbers, ", "));
}

}  // namespace kiln::test

namespace kiln::interp {

bool operator==(const Array& a, const Array& b) {
  return a.type == b.type && a.shape == b.shape &&
         std::ranges::equal(test::elements_of(a), test::elements_of(b), is_same);
}

}  // namespace kiln::interp
