#include "onnx/node.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "onnx/importer.h"

namespace kiln::onnx {
namespace {

constexpr std::int64_t kMaxListed = 1 << 16;  // of the sizes or axes in one input

int narrow(std::int64_t number, std::string_view name) {
  if (!std::in_range<int>(number)) fail(fmt::format("{} is too large for '{}'", number, name));
  return static_cast<int>(number);
}

double as_real(const ir::Scalar& number) {
  if (is_float(number.type)) return number.as_double();
  return static_cast<double>(number.type == i1 ? number.bits != 0 : number.as_signed());
}

template <class T>
const T& only(const std::vector<T>& list, std::string_view what, std::string_view kind) {
  if (list.size() != 1) fail(fmt::format("'{}' must be one {}", what, kind));
  return list[0];
}

}  // namespace

Node::Node(Importer& importer, const Frame& frame, const proto::Node& proto, Attributes attributes,
           Arguments inputs, std::int64_t version)
    : op(proto.op),
      version(version),
      importer_(importer),
      frame_(frame),
      proto_(proto),
      attributes_(std::move(attributes)),
      inputs_(std::move(inputs)) {}

const Value& Node::any(int input) const {
  if (!has(input)) fail(fmt::format("input {} is missing", input));
  return *inputs_[input];
}

const Value& Node::value(int input) const {
  if (any(input).items)
    fail(fmt::format("'{}' must be a tensor, but is a sequence", proto_.inputs[input]));
  return any(input);
}

const Values& Node::sequence(int input) const {
  if (!any(input).items) fail(fmt::format("'{}' must be a sequence", proto_.inputs[input]));
  return *any(input).items;
}

std::optional<Tensor> Node::optional(int input) const {
  return has(input) ? std::optional((*this)[input]) : std::nullopt;
}

Scalar Node::scalar(int input) const {
  const Tensor& tensor = (*this)[input];
  require(count_elements(tensor.shape()) == 1,
          fmt::format("'{}' must have one element", proto_.inputs[input]));
  return tensor.at_or(std::vector<Operand>(tensor.rank(), 0), 0);
}

const Tensor& Node::ranked(int input, int rank) const {
  const Tensor& tensor = (*this)[input];
  ops::expect_rank(tensor, rank, fmt::format("input '{}'", proto_.inputs[input]));
  return tensor;
}

std::optional<Elements> Node::elements(const Value& value, bool insist) const {
  if (count_elements(value.tensor.shape()).as_constant() == 0) return Elements();
  if (!insist && !value.origin.can_evaluate()) return std::nullopt;
  std::optional<Evaluation> found = evaluate(value.tensor, kMaxListed, value.origin.unknowns);
  if (!found || !found->is_complete()) importer_.fix_if_possible(value.origin);
  if (!found || (!insist && !found->limits.empty())) return std::nullopt;
  for (const auto& [size, limit] : found->limits)
    require(larger(size, -size) <= limit, "a size must fit in the type that it is computed in");
  return std::move(found->elements);
}

Shape Node::sizes(const Value& value) const {
  Value whole = value;
  if (is_float(value.tensor.type()) || value.is_unsigned())
    whole.tensor = convert(value, Type::int64);
  const std::optional<Elements> known = elements(whole, true);
  if (!known) fail("a list of sizes must have a static length; " + importer_.advice(Origin()));
  Shape sizes;
  for (const Element& element : *known) {
    if (const auto* number = std::get_if<ir::Scalar>(&element)) {
      sizes.emplace_back(number->as_signed());
    } else if (const auto* size = std::get_if<Index>(&element)) {
      sizes.push_back(*size);
    } else {
      sizes.push_back(
          builder().size_from(whole.tensor(ops::unravel(sizes.size(), whole.tensor.shape()))));
    }
  }
  return sizes;
}

Index Node::size(int input) const {
  const Shape list = sizes(input);
  return only(list, proto_.inputs[input], "number");
}

std::vector<ir::Scalar> Node::numbers(int input) const {
  const std::optional<Elements> known = elements(value(input), true);
  std::vector<ir::Scalar> numbers;
  for (const Element& element : known.value_or(Elements())) {
    if (const auto* number = std::get_if<ir::Scalar>(&element)) numbers.push_back(*number);
  }
  if (known && numbers.size() == known->size()) return numbers;
  fail(fmt::format("'{}' must be known when compiling; {}", proto_.inputs[input],
                   importer_.advice(value(input).origin)));
}

Integers Node::constants(int input) const {
  Integers integers;
  for (const ir::Scalar& number : numbers(input)) {
    if (is_float(number.type)) fail(fmt::format("'{}' must hold integers", proto_.inputs[input]));
    integers.push_back(number.as_signed());
  }
  return integers;
}

std::vector<double> Node::real_constants(int input) const {
  std::vector<double> reals;
  for (const ir::Scalar& number : numbers(input)) reals.push_back(as_real(number));
  return reals;
}

std::int64_t Node::constant(int input) const {
  const Integers list = constants(input);
  return narrow(only(list, proto_.inputs[input], "number"), proto_.inputs[input]);
}

std::optional<double> Node::known(int input, bool insist) const {
  if (!has_one_element((*this)[input])) return std::nullopt;
  const std::optional<Elements> list = elements(value(input), insist);
  const auto* number = list ? std::get_if<ir::Scalar>(list->data()) : nullptr;
  if (!number) return std::nullopt;
  return value(input).is_unsigned() ? static_cast<double>(number->bits) : as_real(*number);
}

bool Node::is_zero(int input) const {
  const std::optional<Elements> list = elements(value(input), false);
  return list && std::ranges::all_of(*list, [](const Element& element) {
           const auto* number = std::get_if<ir::Scalar>(&element);
           return number && number->bits == 0;
         });
}

std::optional<Shape> Node::sizes(std::string_view attribute, int input) const {
  if (has(input)) return sizes(input);
  if (!has(attribute)) return std::nullopt;
  const Integers& list = this->attribute(attribute).integers;
  return Shape(list.begin(), list.end());
}

std::optional<Axes> Node::axes(int input) const {
  if (!has(input) && !has("axes")) return std::nullopt;
  Axes axes;
  for (const std::int64_t axis : has(input) ? constants(input) : integers("axes"))
    axes.push_back(narrow(axis, "axes"));
  return axes;
}

Value Node::derived(const Tensor& tensor) const {
  Value result(tensor, type_for(tensor.type()));
  for (const std::optional<Value>& input : inputs_) {
    if (input) result.origin.add(input->origin);
  }
  return result;
}

const proto::Attribute& Node::attribute(std::string_view name) const {
  if (!has(name)) fail(fmt::format("the attribute '{}' is missing", name));
  return *attributes_.at(name);
}

std::int64_t Node::wide_integer(std::string_view name) const {
  return only(attribute(name).integers, name, "integer");
}

int Node::integer(std::string_view name) const { return narrow(wide_integer(name), name); }

double Node::real(std::string_view name, double usual) const {
  return has(name) ? only(attribute(name).reals, name, "float") : usual;
}

Integers Node::integers(std::string_view name) const {
  if (!has(name)) return {};
  const proto::Attribute& list = attribute(name);
  if (!list.reals.empty() || !list.strings.empty())
    fail(fmt::format("'{}' must hold integers", name));
  for (const std::int64_t number : list.integers) narrow(number, name);
  return list.integers;
}

Type Node::type(std::string_view name, Type usual) const {
  return integer(name, 0) == 0 ? usual : static_cast<Type>(integer(name));
}

Value Node::tensor(std::string_view name) const {
  if (!attribute(name).tensor) fail(fmt::format("'{}' must be a tensor", name));
  return importer_.constant(*attribute(name).tensor);
}

std::string_view Node::word(std::string_view name,
                            std::initializer_list<std::string_view> words) const {
  if (!has(name)) return *words.begin();
  const std::string_view word = only(attribute(name).strings, name, "string");
  if (std::ranges::count(words, word) == 0)
    fail(fmt::format("'{}' is '{}', but must be one of: {}", name, word, fmt::join(words, ", ")));
  return word;
}

const proto::Graph& Node::graph(std::string_view name) const {
  if (!attribute(name).graph) fail(fmt::format("'{}' must be a graph", name));
  return *attribute(name).graph;
}

Values Node::run(std::string_view graph, const Values& arguments, const Scalar& step) const {
  return importer_.run_subgraph(this->graph(graph), arguments, frame_,
                                seed_of_part(frame_.seed, step));
}

Builder& Node::builder() const { return importer_.builder; }

Scalar Node::seed() const {
  std::int64_t given = proto_.number;
  if (has("seed")) {
    given = attribute("seed").reals.empty() ? wide_integer("seed")
                                            : std::bit_cast<std::int64_t>(real("seed", 0));
  }
  return seed_of_part(frame_.seed, Index(given));
}

}  // namespace kiln::onnx
