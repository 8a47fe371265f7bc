// Walks the graphs of a model, and has each node's operator build its results.
#pragma once

#include <set>
#include <string>
#include <unordered_map>

#include "onnx/node.h"
#include "onnx/storage.h"

namespace kiln::onnx {

// The names that a graph sees.
struct Frame {
  const Frame* outer = nullptr;  // of a subgraph
  const proto::Opsets* opsets = nullptr;
  const Attributes* attributes = nullptr;  // of the call, in a function
  Scalar seed;  // differs between calls of a function, and between the steps of a loop
  int depth = 0;
  std::unordered_map<std::string_view, std::optional<Value>> values = {};
};

// Thrown to start again, with these inputs as constants.
struct NeedsFixing {
  std::set<int> inputs;
};

class Importer {
 public:
  Importer(const proto::Model& model, Storage& storage, std::string file_name);

  // Runs a graph in a frame that has its inputs.
  Values run(const proto::Graph& graph, Frame& frame);
  Values run_subgraph(const proto::Graph& graph, const Values& arguments, const Frame& outer,
                      const Scalar& seed);

  Value constant(const proto::Tensor& tensor);

  // Throws `NeedsFixing` if that would make a value of this origin known.
  void fix_if_possible(const Origin& origin) const;

  // What a user can do to make it known.
  std::string advice(const Origin& origin) const;

  Builder builder;
  std::set<int> fixable;  // the inputs whose elements are at hand

 private:
  void run(const proto::Node& node, Frame& frame);
  Values apply(const proto::Node& node, Arguments inputs, Attributes attributes,
               const Frame& frame);
  Values call(const proto::Node& node, Arguments inputs, Attributes attributes, const Frame& frame);

  const proto::Model& model_;
  Storage& storage_;
  std::string file_name_;
  std::int64_t nodes_ = 0;
};

// The seed of a numbered part of what `seed` is for.
Scalar seed_of_part(const Scalar& seed, const Scalar& part);

// Throws one error that lists every operator of the model that kiln lacks.
void check_support(const proto::Model& model);

}  // namespace kiln::onnx
