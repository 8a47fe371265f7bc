// A node, as its operator sees it: inputs, attributes and subgraphs. Whatever is missing or of the
// wrong kind throws an error that names the node.
#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string_view>

#include "onnx/evaluate.h"
#include "onnx/proto.h"
#include "onnx/value.h"
#include "ops/common.h"

namespace kiln::onnx {

using frontend::count_elements;
using frontend::fail;
using frontend::move_axis;
using frontend::resolve_axis;
using ops::axes_from;
using ops::flattened;
using ops::has_one_element;
using ops::Indices;
using ops::Integers;

class Importer;
struct Frame;

using Attributes = std::map<std::string_view, const proto::Attribute*>;
using Arguments = std::vector<std::optional<Value>>;

class Node {
 public:
  Node(Importer& importer, const Frame& frame, const proto::Node& proto, Attributes attributes,
       Arguments inputs, std::int64_t version);

  const std::string_view op;
  const std::int64_t version;  // of its opset

  // ---- Inputs and outputs ----

  int count() const { return static_cast<int>(inputs_.size()); }
  bool has(int input) const { return input < count() && inputs_[input]; }
  const Value& value(int input) const;
  const Values& sequence(int input) const;
  const Tensor& operator[](int input) const { return value(input).tensor; }
  std::optional<Tensor> optional(int input) const;
  Scalar scalar(int input) const;  // of a tensor with one element

  // The input, which must have that rank.
  const Tensor& ranked(int input, int rank) const;

  // A tensor or a sequence.
  const Value& any(int input) const;

  int outputs() const { return static_cast<int>(proto_.outputs.size()); }
  bool wants(int output) const { return output < outputs() && !proto_.outputs[output].empty(); }

  // ---- The elements of inputs ----

  // As sizes. Those that cannot be worked out now are read from the data at each call.
  Shape sizes(const Value& value) const;
  Shape sizes(int input) const { return sizes(value(input)); }
  Index size(int input) const;

  // As numbers, which they must be.
  Integers constants(int input) const;
  std::vector<double> real_constants(int input) const;
  std::int64_t constant(int input) const;

  // If it is one number that is known now. With `insist`, inputs are fixed for that if they can be.
  std::optional<double> known(int input, bool insist = false) const;

  // Whether it is a constant, all of whose elements are 0.
  bool is_zero(int input) const;

  // What an attribute gives in older opsets, and an input in newer ones.
  std::optional<Shape> sizes(std::string_view attribute, int input) const;
  std::optional<Axes> axes(int input) const;

  // A tensor that is computed from the inputs.
  Value derived(const Tensor& tensor) const;

  // ---- Attributes. An integer must fit in 32 bits, unless it is asked for as wide. ----

  bool has(std::string_view name) const { return attributes_.contains(name); }
  const proto::Attribute& attribute(std::string_view name) const;
  int integer(std::string_view name) const;
  int integer(std::string_view name, int usual) const { return has(name) ? integer(name) : usual; }
  std::int64_t wide_integer(std::string_view name) const;
  bool flag(std::string_view name, bool usual = false) const { return integer(name, usual) != 0; }
  double real(std::string_view name, double usual) const;
  Integers integers(std::string_view name) const;  // empty if there is none
  int axis(int usual, int rank) const { return resolve_axis(integer("axis", usual), rank); }
  Type type(std::string_view name, Type usual) const;
  Value tensor(std::string_view name) const;

  // One of `words`, of which the first is the default.
  std::string_view word(std::string_view name, std::initializer_list<std::string_view> words) const;

  // ---- The rest of the model ----

  const proto::Graph& graph(std::string_view name) const;
  Values run(std::string_view graph, const Values& arguments, const Scalar& step = Index(0)) const;
  Builder& builder() const;
  Scalar seed() const;  // this node's own

 private:
  std::optional<Elements> elements(const Value& value, bool insist) const;
  std::vector<ir::Scalar> numbers(int input) const;

  Importer& importer_;
  const Frame& frame_;
  const proto::Node& proto_;
  Attributes attributes_;
  Arguments inputs_;
};

}  // namespace kiln::onnx
