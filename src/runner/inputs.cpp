#include "runner/inputs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <map>
#include <random>

#include "runner/elements.h"
#include "runner/npy.h"
#include "runtime/access.h"

namespace kiln::runner {
namespace {

using runtime::Plan;
using runtime::Register;

constexpr std::string_view kRandom = "random";

[[noreturn]] void fail(const Plan& function, const std::string& message) {
  throw Error(Error::Kind::argument, function.name + ": " + message);
}

std::string label(const Plan& function, std::size_t input) {
  const std::string& name = function.signature.inputs[input].name;
  return name.empty() ? fmt::format("input {}", input) : fmt::format("input '{}'", name);
}

// `slope * unknown + constant`, where the unknown is a dimension.
struct Line {
  std::int64_t constant = 0;
  std::int64_t slope = 0;
  Register unknown = 0;
};

// None if the result is no line.
std::optional<Line> combine(runtime::Instruction::Code code, const std::optional<Line>& lhs,
                            const std::optional<Line>& rhs) {
  using enum runtime::Instruction::Code;
  if (!lhs || !rhs) return std::nullopt;
  const auto [a, b] = lhs->slope != 0 ? std::pair(*lhs, *rhs) : std::pair(*rhs, *lhs);
  const std::int64_t constant = runtime::evaluate(code, lhs->constant, rhs->constant);
  if (a.slope == 0) return Line{constant};
  if (code == add && (b.slope == 0 || a.unknown == b.unknown))
    return Line{constant, runtime::evaluate(add, a.slope, b.slope), a.unknown};
  if (code == multiply && b.slope == 0)
    return Line{constant, runtime::evaluate(multiply, a.slope, b.constant), a.unknown};
  return std::nullopt;
}

// Finds the sizes of a function's dimensions. Whether they agree is left to the call.
class SizeSolver {
 public:
  explicit SizeSolver(const Plan& function) : function_(function) {
    for (std::size_t input = 0; input < function.inputs.size(); ++input) {
      auto named = function.signature.inputs[input].shape.begin();
      for (const runtime::Argument::Axis& axis : function.inputs[input].axes) {
        if (axis.sets_size) dimensions_.emplace_back(axis.size, named->text);
        ++named;
      }
    }
  }

  void learn(std::size_t input, const Extents& shape) {
    const auto& axes = function_.inputs[input].axes;
    for (int axis = 0; axis < shape.rank() && axis < std::ssize(axes); ++axis)
      known_.emplace(axes[axis].size, shape[axis]);
  }

  void learn(const NamedSize& named) {
    std::vector<std::string> names;
    for (const auto& [dimension, name] : dimensions_) {
      names.push_back(name);
      if (name != named.name) continue;
      const std::int64_t size = known_.emplace(dimension, named.size).first->second;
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
    for (const auto& [dimension, name] : dimensions_) {
      if (!known_.emplace(dimension, 1).second) continue;
      missing.push_back(fmt::format("--dim {}=SIZE", name));
      propagate();
    }
    if (missing.empty()) return;
    fail(function_, fmt::format("random inputs need sizes: add {}", fmt::join(missing, " ")));
  }

  // After `solve`.
  Extents shape_of(std::size_t input) const {
    std::vector<std::int64_t> sizes;
    for (const runtime::Argument::Axis& axis : function_.inputs[input].axes) {
      const std::optional<Line>& size = registers_[axis.size];
      if (!size) {
        fail(function_, label(function_, input) +
                            " cannot be random: its shape depends on the contents of an input");
      }
      sizes.push_back(size->constant);
    }
    return sizes;
  }

 private:
  void run_instructions() {
    registers_.clear();
    for (const std::int64_t value : function_.registers) registers_.emplace_back(Line{value});
    for (const auto& [dimension, name] : dimensions_) {
      const auto size = known_.find(dimension);
      registers_[dimension] = size == known_.end() ? Line{0, 1, dimension} : Line{size->second};
    }
    for (const auto& [code, result, lhs, rhs] : function_.instructions) {
      registers_[result] = code == runtime::Instruction::Code::element
                               ? std::nullopt
                               : combine(code, registers_[lhs], registers_[rhs]);
    }
  }

  // Solves each equality that has come down to one unknown.
  void propagate() {
    using enum runtime::Instruction::Code;
    for (bool learned = true; learned;) {
      learned = false;
      run_instructions();
      for (const runtime::Requirement& requirement : function_.requirements) {
        if (requirement.relation != runtime::Requirement::Relation::equal) continue;
        const std::optional<Line> rest =
            combine(add, registers_[requirement.lhs],
                    combine(multiply, registers_[requirement.rhs], Line{-1}));
        if (!rest || rest->slope == 0) continue;
        const std::int64_t size = runtime::evaluate(
            floordiv, runtime::evaluate(multiply, rest->constant, -1), rest->slope);
        learned |= known_.emplace(rest->unknown, std::max<std::int64_t>(size, 0)).second;
      }
    }
  }

  const Plan& function_;
  std::vector<std::pair<Register, std::string>> dimensions_;
  std::map<Register, std::int64_t> known_;
  std::vector<std::optional<Line>> registers_;
};

// Floats in [-1, 1], and integers in [0, integer_limit).
void fill_randomly(const OwnedTensor& array, std::int64_t integer_limit, std::mt19937_64& engine) {
  // Converting and drawing are slow beside copying, so one draw picks four converted values.
  constexpr int kPickBits = 16;
  const DType type = array.type();
  const std::int64_t count = array.shape().count();
  const bool picks = count > (1 << kPickBits);
  std::vector<std::uint64_t> values(picks ? 1 << kPickBits : count);
  for (std::uint64_t& bits : values) {
    const std::uint64_t drawn = engine();
    bits = is_float(type) ? fraction_to_bits(type, static_cast<double>(drawn) * 0x1p-63 - 1)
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
std::int64_t integer_limit(std::span<const OwnedTensor> inputs) {
  std::int64_t limit = 16;
  for (const OwnedTensor& input : inputs) {
    for (const std::int64_t size : input.shape()) {
      if (is_float(input.type()) && size > 1) limit = std::min(limit, size);
    }
  }
  return limit;
}

}  // namespace

std::optional<NamedSize> parse_size(std::string_view text) {
  const std::size_t equals = text.rfind('=');
  if (equals == std::string_view::npos) return std::nullopt;
  NamedSize named{std::string(text.substr(0, equals))};
  const char* const last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data() + equals + 1, last, named.size);
  if (error != std::errc() || end != last || named.size < 0) return std::nullopt;
  return named;
}

std::vector<std::string> input_files(std::vector<std::string> sources) {
  std::erase(sources, kRandom);
  return sources;
}

std::vector<OwnedTensor> make_inputs(const Plan& function, std::vector<std::string> sources,
                                     std::span<const NamedSize> sizes) {
  const std::vector<Signature::Parameter>& parameters = function.signature.inputs;
  if (sources.size() == 1 && sources[0] == kRandom) sources.resize(parameters.size(), "random");
  if (sources.size() != parameters.size()) {
    std::vector<std::string> wanted;
    for (const Signature::Parameter& parameter : parameters)
      wanted.push_back(fmt::format("{}: {}", parameter.name, runtime::describe(parameter)));
    fail(function, fmt::format("needs {} --input ({}), but got {}", parameters.size(),
                               fmt::join(wanted, ", "), sources.size()));
  }

  SizeSolver solver(function);
  std::vector<std::optional<OwnedTensor>> files(sources.size());
  for (std::size_t input = 0; input < sources.size(); ++input) {
    if (sources[input] == kRandom) continue;
    files[input] = read_npy(sources[input], parameters[input].type, label(function, input));
    solver.learn(input, files[input]->shape());
  }
  for (const NamedSize& size : sizes) solver.learn(size);
  if (std::ranges::count(sources, kRandom) > 0) solver.solve();

  std::vector<OwnedTensor> inputs;
  for (std::size_t input = 0; input < sources.size(); ++input) {
    inputs.push_back(files[input] ? std::move(*files[input])
                                  : runtime::Access::make_tensor(parameters[input].type,
                                                                 solver.shape_of(input),
                                                                 label(function, input)));
  }
  const std::int64_t limit = integer_limit(inputs);
  std::mt19937_64 engine(1);
  for (std::size_t input = 0; input < sources.size(); ++input) {
    if (sources[input] == kRandom) fill_randomly(inputs[input], limit, engine);
  }
  return inputs;
}

Arguments::Arguments(const CompiledFunction& function, std::vector<OwnedTensor> given)
    : inputs(std::move(given)) {
  for (const OwnedTensor& input : inputs) input_views.emplace_back(input.view());
  std::vector<Extents> shapes;
  if (runtime::has_computed_shape(function.signature())) {
    for (const OwnedTensor& result : function(input_views)) shapes.push_back(result.shape());
  } else {
    shapes = function.result_shapes(input_views);
  }
  for (const Extents& shape : shapes) {
    const std::size_t output = outputs.size();
    const Signature::Parameter& tensor = function.signature().outputs[output];
    outputs.push_back(tensor.alias ? inputs[*tensor.alias]
                                   : runtime::Access::make_tensor(
                                         tensor.type, shape, fmt::format("output {}", output)));
    if (tensor.is_unsigned) runtime::Access::mark_unsigned(outputs.back());
    output_views.push_back(outputs.back().view());
  }
}

}  // namespace kiln::runner
