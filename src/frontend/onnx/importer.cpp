#include "onnx/importer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "ir/limits.h"
#include "onnx/operators.h"
#include "onnx/order.h"

namespace kiln::onnx {
namespace {

using frontend::Call;

const std::optional<Value>& look_up(std::string_view name, const Frame* frame) {
  for (; frame; frame = frame->outer) {
    const auto found = frame->values.find(name);
    if (found != frame->values.end()) return found->second;
  }
  fail(fmt::format("'{}' is not defined", name));
}

const proto::Function* find_function(const proto::Model& model, const proto::Node& node) {
  const auto found = model.functions.find({node.domain, node.op, node.overload});
  // A model may carry the definition of a standard operator, for readers that lack it.
  if (found == model.functions.end() || find_operator(node)) return nullptr;
  return &found->second;
}

Attributes attributes_of(const proto::Node& node, const Frame& frame) {
  Attributes attributes;
  for (const proto::Attribute& attribute : node.attributes) {
    if (attribute.reference.empty()) {
      attributes[attribute.name] = &attribute;
    } else if (frame.attributes && frame.attributes->contains(attribute.reference)) {
      attributes[attribute.name] = frame.attributes->at(attribute.reference);
    }
  }
  return attributes;
}

std::int64_t version_of(const Operator& op, std::string_view domain, const proto::Opsets& opsets) {
  const auto found = opsets.find(domain);
  const std::string_view name = domain.empty() ? "ai.onnx" : domain;
  if (found == opsets.end()) fail(fmt::format("the model does not import the opset '{}'", name));
  const int first = domain.empty() && !(op.traits & kOld) ? kFirstOpset : 1;
  const int last = domain.empty() ? kLastOpset : 1;
  if (found->second < first || found->second > last) {
    fail(fmt::format("the opset '{}' has version {}, but kiln reads {} to {}", name, found->second,
                     first, last));
  }
  return found->second;
}

// An attribute that is not understood could change the meaning.
void check_form(const Operator& op, const Arguments& inputs, const Attributes& attributes) {
  if (std::ssize(inputs) > op.inputs)
    fail(fmt::format("it has {} inputs, but takes at most {}", inputs.size(), op.inputs));
  const std::string known = fmt::format(" {} ", op.attributes);
  for (const std::string_view name : std::views::keys(attributes)) {
    if (known.find(fmt::format(" {} ", name)) == known.npos)
      fail(fmt::format("the attribute '{}' is not supported", name));
  }
}

Type inferred_type(const Tensor& result, const Node& node) {
  for (int k = 0; k < node.count(); ++k) {
    if (node.has(k) && node[k].type() == result.type()) return node.value(k).type;
  }
  return type_for(result.type());
}

// The formula for a size can double at each Slice or Reshape. A long one is computed by the call.
Tensor with_short_sizes(const Tensor& x, Builder& builder) {
  Shape shape = x.shape();
  bool is_changed = false;
  for (Index& size : shape) {
    if (is_short(*frontend::node_of(size)->size)) continue;
    const Index symbol = maximum(builder.size_from(Scalar(size)), 0);
    require(symbol == std::exchange(size, symbol), "a size must not overflow");
    is_changed = true;
  }
  return is_changed ? generic(shape, [&](Indices loops) { return x(loops); }) : x;
}

class SupportCheck {
 public:
  explicit SupportCheck(const proto::Model& model) : model_(model) {}

  std::set<std::string> run() {
    for (pending_ = {&model_.graph}; !pending_.empty();) {
      const proto::Graph* graph = pending_.back();
      pending_.pop_back();
      for (const proto::Node& node : graph->nodes) visit(node);
    }
    return missing_;
  }

 private:
  void visit(const proto::Node& node) {
    if (const proto::Function* function = find_function(model_, node)) {
      if (seen_.insert(function).second) pending_.push_back(&function->body);
    } else if (!find_operator(node)) {
      missing_.insert(node.full_name());
    }
    for (const proto::Attribute& attribute : node.attributes) {
      if (attribute.graph) pending_.push_back(attribute.graph.get());
    }
  }

  const proto::Model& model_;
  std::vector<const proto::Graph*> pending_;
  std::set<const proto::Function*> seen_;
  std::set<std::string> missing_;
};

}  // namespace

Scalar seed_of_part(const Scalar& seed, const Scalar& part) {
  constexpr std::uint64_t kSpread = 0x9E3779B97F4A7C15;  // odd, and far from every small number
  return seed * kSpread + part + 1;
}

void check_support(const proto::Model& model) {
  const std::set<std::string> missing = SupportCheck(model).run();
  if (!missing.empty())
    fail(fmt::format("these operators are not supported: {}", fmt::join(missing, ", ")));
}

Importer::Importer(const proto::Model& model, Storage& storage, std::string file_name)
    : builder("main"), model_(model), storage_(storage), file_name_(std::move(file_name)) {}

Values Importer::run(const proto::Graph& graph, Frame& frame) {
  if (frame.depth > proto::kMaxDepth)
    fail(fmt::format("functions and subgraphs nest more than {} deep", proto::kMaxDepth));
  std::set<std::string_view> initialized;
  for (const proto::Tensor& tensor : graph.initializers) {
    if (!initialized.insert(tensor.name).second)
      fail(fmt::format("'{}' has two initializers", tensor.name));
    if (!frame.values.contains(tensor.name)) frame.values.emplace(tensor.name, constant(tensor));
  }
  for (const proto::Node* node : in_order(graph)) run(*node, frame);
  Values results;
  for (const proto::ValueInfo& output : graph.outputs) {
    const std::optional<Value>& value = look_up(output.name, &frame);
    if (!value) fail(fmt::format("the output '{}' has no value", output.name));
    results.push_back(*value);
  }
  return results;
}

Values Importer::run_subgraph(const proto::Graph& graph, const Values& arguments,
                              const Frame& outer, const Scalar& seed) {
  if (arguments.size() != graph.inputs.size()) {
    fail(fmt::format("its subgraph must have {} inputs, but has {}", arguments.size(),
                     graph.inputs.size()));
  }
  Frame frame{&outer, outer.opsets, outer.attributes, seed, outer.depth + 1};
  for (std::size_t k = 0; k < arguments.size(); ++k)
    frame.values.emplace(graph.inputs[k].name, arguments[k]);
  return run(graph, frame);
}

void Importer::run(const proto::Node& node, Frame& frame) {
  const std::string name = node.describe();
  const Call call(name, file_name_, node.number);
  if (++nodes_ > static_cast<std::int64_t>(ir::kMaxOps))
    fail(fmt::format("with its functions expanded, the model has over {} nodes", ir::kMaxOps));
  Arguments inputs;
  for (const std::string_view input : node.inputs)
    inputs.push_back(input.empty() ? std::nullopt : look_up(input, &frame));
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();

  const bool is_call = find_function(model_, node) != nullptr;
  const Values results = frontend::located([&] {
    return is_call ? this->call(node, std::move(inputs), attributes_of(node, frame), frame)
                   : apply(node, std::move(inputs), attributes_of(node, frame), frame);
  });
  for (std::size_t k = 0; k < node.outputs.size(); ++k) {
    if (node.outputs[k].empty()) continue;
    if (k >= results.size()) fail(fmt::format("output {} is not supported", k));
    if (!frame.values.emplace(node.outputs[k], results[k]).second)
      fail(fmt::format("'{}' is already defined", node.outputs[k]));
  }
}

Values Importer::apply(const proto::Node& proto, Arguments inputs, Attributes attributes,
                       const Frame& frame) {
  const Operator& op = *find_operator(proto);
  check_form(op, inputs, attributes);
  Origin origin;
  for (std::optional<Value>& input : inputs) {
    if (input) origin.add(input->origin);
    if (input && !input->items && op.traits & kWide) input->tensor = ops::widen(input->tensor);
  }
  ++origin.steps;
  const Node node(*this, frame, proto, std::move(attributes), std::move(inputs),
                  version_of(op, proto.domain, *frame.opsets));
  Values results = op.import(node);
  for (Value& result : results) {
    if (result.items) continue;
    if (result.type == Type::undefined) result.type = inferred_type(result.tensor, node);
    result.tensor = cast(result.tensor, dtype_of(result.type));
    if (op.traits & kTracks) continue;
    result.tensor = with_short_sizes(result.tensor, builder);
    result.origin = op.traits & kFolds ? origin : Origin::unknown(result.tensor);
    result = folded(std::move(result));
  }
  return results;
}

Values Importer::call(const proto::Node& node, Arguments inputs, Attributes attributes,
                      const Frame& frame) {
  const proto::Function& function = *find_function(model_, node);
  const std::vector<proto::ValueInfo>& parameters = function.body.inputs;
  if (inputs.size() > parameters.size())
    fail(fmt::format("it has {} inputs, but takes at most {}", inputs.size(), parameters.size()));
  inputs.resize(parameters.size());
  for (const proto::Attribute& usual : function.defaults) attributes.emplace(usual.name, &usual);
  proto::Opsets opsets = function.opsets;
  opsets.insert(model_.opsets.begin(), model_.opsets.end());
  Frame inner{nullptr, &opsets, &attributes, seed_of_part(frame.seed, Index(node.number)),
              frame.depth + 1};
  for (std::size_t k = 0; k < inputs.size(); ++k)
    inner.values.emplace(parameters[k].name, std::move(inputs[k]));
  return run(function.body, inner);
}

Value Importer::constant(const proto::Tensor& tensor) {
  return folded({storage_.constant(tensor), tensor.type});
}

void Importer::fix_if_possible(const Origin& origin) const {
  if (origin.unknowns.empty() && !origin.inputs.empty() &&
      std::ranges::includes(fixable, origin.inputs))
    throw NeedsFixing{origin.inputs};
}

std::string Importer::advice(const Origin& origin) const {
  if (!origin.unknowns.empty()) return "it is computed from the data";
  if (origin.inputs.empty()) return "fix the model's sizes, with --dim or LoadOptions::sizes";
  std::vector<std::string_view> names;
  for (const int input : origin.inputs) names.push_back(model_.graph.inputs[input].name);
  return fmt::format("fix the input '{}', with --fix or LoadOptions::fixed",
                     fmt::join(names, "' and '"));
}

}  // namespace kiln::onnx
