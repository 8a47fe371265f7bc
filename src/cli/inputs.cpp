#include "cli/inputs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <random>
#include <unordered_map>

#include "cli/npy.h"
#include "ir/print.h"

namespace kiln::cli {
namespace {

using ir::Expr;
using ir::Val;

constexpr std::string_view kRandom = "random";

[[noreturn]] void fail(const ir::Function& function, const std::string& message) {
  throw Error(Error::Kind::argument, function.name + ": " + message);
}

std::string label(const ir::Function& function, std::size_t input) {
  const std::string& name = function.parameters[input]->name;
  return name.empty() ? fmt::format("input {}", input) : fmt::format("input '{}'", name);
}

std::string name_of_symbol(Val symbol) { return ir::print(Expr(symbol)); }

// Finds the sizes of a function's dimensions. Whether they agree is left to the call.
class SizeSolver {
 public:
  explicit SizeSolver(const ir::Function& function) : function_(function) {
    for (const Val parameter : function.parameters) {
      for (const Expr& size : parameter->type.shape) {
        const Val symbol = size.as_value();
        if (symbol && symbol->role == ir::Role::dimension && std::ranges::count(all_, symbol) == 0)
          all_.push_back(symbol);
      }
    }
  }

  void learn(Val parameter, const Extents& shape) {
    for (int axis = 0; axis < std::min(shape.rank(), parameter->type.rank()); ++axis) {
      if (const Val symbol = parameter->type.shape[axis].as_value())
        known_.emplace(symbol, shape[axis]);
    }
  }

  void learn(const NamedSize& named) {
    std::vector<std::string> names;
    for (const Val symbol : all_) {
      names.push_back(name_of_symbol(symbol));
      if (names.back() != named.name) continue;
      const std::int64_t size = known_.emplace(symbol, named.size).first->second;
      if (size != named.size) {
        fail(function_, fmt::format("--dim sets {} to {}, but it is already {}", named.name,
                                    named.size, size));
      }
    }
    if (std::ranges::count(names, named.name) > 0) return;
    fail(function_, fmt::format("there is no dimension '{}'; the dimensions are: {}", named.name,
                                names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "))));
  }

  // Asks for no more names than it takes to decide the rest.
  void solve() {
    std::vector<std::string> missing;
    propagate();
    for (const Val symbol : all_) {
      if (!known_.emplace(symbol, 1).second) continue;
      missing.push_back(fmt::format("--dim {}=SIZE", name_of_symbol(symbol)));
      propagate();
    }
    if (missing.empty()) return;
    fail(function_, fmt::format("random inputs need sizes: add {}", fmt::join(missing, " ")));
  }

  Extents shape_of(std::size_t input) const {
    std::vector<std::int64_t> sizes;
    for (const Expr& size : function_.parameters[input]->type.shape) {
      const std::optional<std::int64_t> value = with_known_sizes(size).as_constant();
      if (!value) {
        fail(function_, label(function_, input) +
                            " cannot be random: its shape depends on the contents of an input");
      }
      sizes.push_back(*value);
    }
    return sizes;
  }

 private:
  Expr with_known_sizes(const Expr& expr) const {
    return expr.substitute([&](Val symbol) {
      const auto found = known_.find(symbol);
      return found == known_.end() ? Expr(symbol) : Expr(found->second);
    });
  }

  // Solves each equality that has come down to `a * symbol + b = 0`.
  void propagate() {
    for (bool learned = true; learned;) {
      learned = false;
      for (const ir::Requirement& requirement : function_.requirements) {
        if (requirement.relation != ir::Relation::equal) continue;
        const Expr rest = with_known_sizes(requirement.lhs - requirement.rhs);
        if (rest.terms().size() != 1 || rest.terms()[0].factors.size() != 1) continue;
        const ir::Term& term = rest.terms()[0];
        const Val symbol = term.factors[0].value;
        if (!symbol || symbol->role != ir::Role::dimension) continue;
        const Expr size = floordiv(-Expr(rest.constant_term()), term.coefficient);
        known_[symbol] = std::max<std::int64_t>(size.constant_term(), 0);
        learned = true;
      }
    }
  }

  const ir::Function& function_;
  ir::Vals all_;
  std::unordered_map<Val, std::int64_t> known_;
};

// Floats in [-1, 1], and integers in [0, integer_limit).
void fill_randomly(const Array& array, std::int64_t integer_limit, std::mt19937_64& engine) {
  // Converting and drawing are slow beside copying, so one draw picks four converted values.
  constexpr int kPickBits = 16;
  const DType type = array.type();
  const std::int64_t count = array.shape().count();
  const bool picks = count > (1 << kPickBits);
  std::vector<std::uint64_t> values(picks ? 1 << kPickBits : count);
  for (std::uint64_t& bits : values) {
    const std::uint64_t drawn = engine();
    bits = is_float(type) ? ir::Scalar::real(type, static_cast<double>(drawn) * 0x1p-63 - 1).bits
                          : drawn % (type == i1 ? 2 : integer_limit);
  }
  const int width = size_of(type);
  std::uint64_t drawn = 0;
  for (std::int64_t element = 0; element < count; ++element) {
    drawn = element % 4 == 0 ? engine() : drawn >> kPickBits;
    std::memcpy(array.data() + element * width, &values[picks ? drawn % (1 << kPickBits) : element],
                width);
  }
}

// Small enough to index any axis of any float input, except one of size 1.
std::int64_t integer_limit(std::span<const Array> inputs) {
  std::int64_t limit = 16;
  for (const Array& input : inputs) {
    for (const std::int64_t size : input.shape()) {
      if (is_float(input.type()) && size > 1) limit = std::min(limit, size);
    }
  }
  return limit;
}

}  // namespace

std::vector<Array> make_inputs(const ir::Function& function, std::vector<std::string> sources,
                               std::span<const NamedSize> sizes) {
  const ir::Vals& parameters = function.parameters;
  if (sources.size() == 1 && sources[0] == kRandom) sources.resize(parameters.size(), "random");
  if (sources.size() != parameters.size()) {
    std::vector<std::string> wanted;
    for (const Val parameter : parameters)
      wanted.push_back(fmt::format("{}: {}", parameter->name, ir::print(parameter->type)));
    fail(function, fmt::format("needs {} --input ({}), but got {}", parameters.size(),
                               fmt::join(wanted, ", "), sources.size()));
  }

  SizeSolver solver(function);
  std::vector<std::optional<Array>> files(sources.size());
  for (std::size_t input = 0; input < sources.size(); ++input) {
    if (sources[input] == kRandom) continue;
    files[input] = read_npy(sources[input], parameters[input]->element(), label(function, input));
    solver.learn(parameters[input], files[input]->shape());
  }
  for (const NamedSize& size : sizes) solver.learn(size);
  if (std::ranges::count(sources, kRandom) > 0) solver.solve();

  std::vector<Array> inputs;
  for (std::size_t input = 0; input < sources.size(); ++input) {
    inputs.push_back(files[input] ? std::move(*files[input])
                                  : Array(parameters[input]->element(), solver.shape_of(input),
                                          label(function, input)));
  }
  const std::int64_t limit = integer_limit(inputs);
  std::mt19937_64 engine(1);
  for (std::size_t input = 0; input < sources.size(); ++input) {
    if (sources[input] == kRandom) fill_randomly(inputs[input], limit, engine);
  }
  return inputs;
}

Arguments::Arguments(const CompiledFunction& function, std::vector<Array> given)
    : inputs(std::move(given)) {
  for (const Array& input : inputs) input_views.emplace_back(input.view());
  for (const Extents& shape : function.result_shapes(input_views)) {
    const std::size_t output = outputs.size();
    outputs.emplace_back(function.signature().outputs[output].type, shape,
                         fmt::format("output {}", output));
    output_views.push_back(outputs.back().view());
  }
}

}  // namespace kiln::cli
