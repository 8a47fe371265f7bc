// Seeded arguments for a random program.
#include <algorithm>
#include <cstring>

#include "fuzz/generator.h"
#include "fuzz/random_body.h"

namespace kiln::fuzz {

using namespace ir;

std::vector<interp::Array> make_arguments(const Case& program, std::uint64_t seed) {
  Random random(seed);
  std::vector<interp::Array> arguments;
  for (const Val parameter : program.function.parameters) {
    const DType type = parameter->element();
    interp::Array& array = arguments.emplace_back(type);
    std::int64_t count = 1;
    for (const Expr& size : parameter->type.shape) {
      count *= array.shape.emplace_back(
          size.evaluate([&](Val symbol) { return program.sizes.at(symbol->name); }));
    }
    // A NaN in every row would hide what else a reduction does.
    std::vector<Scalar> choices(std::min<std::int64_t>(count, 251));
    const bool is_tame = !random.one_in(3);
    for (Scalar& choice : choices) {
      choice = random_scalar(random, type);
      if (is_tame && is_float(type) && !(std::abs(choice.as_double()) <= 4))
        choice = Scalar::real(type, 0.5);
    }
    for (const ElementSymbol& element : program.function.elements) {
      if (element.parameter == parameter)
        choices = {Scalar::integer(type, program.sizes.at(element.symbol->name))};
    }
    array.data.resize(count * size_of(type));
    for (std::int64_t at = 0; at < count; ++at)
      std::memcpy(&array.data[at * size_of(type)], &choices[random.below(choices.size())].bits,
                  size_of(type));
  }
  return arguments;
}

}  // namespace kiln::fuzz
