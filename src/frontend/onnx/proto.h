// The messages of onnx.proto, as far as they matter to a result. Every string points into the file.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "onnx/types.h"

namespace kiln::onnx::proto {

struct Graph;

struct Tensor {
  std::string_view name;
  Type type = Type::undefined;
  std::vector<std::int64_t> dims;

  // The elements are in one of these three.
  std::vector<std::string_view> raw;  // in one piece, as a rule
  std::vector<std::uint64_t> listed;  // the bits of each integer, or of each byte of packed ones
  std::optional<std::map<std::string_view, std::string_view>> external;
};

// A single number or string is a list of one.
struct Attribute {
  std::string_view name;
  std::string_view reference;  // in a function: the name of the caller's attribute
  std::vector<std::int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string_view> strings;
  std::shared_ptr<const Tensor> tensor;
  std::shared_ptr<const Graph> graph;
};

struct Node {
  std::string_view name;
  std::string_view domain;  // empty for ONNX's own
  std::string_view op;
  std::string_view overload;
  std::vector<std::string_view> inputs;  // an empty name is one that is left out
  std::vector<std::string_view> outputs;
  std::vector<Attribute> attributes;
  int number = 0;  // from 1, in the order of the file

  std::string full_name() const;  // of its operator: "Conv", or "com.microsoft.Gelu"

  // "node '/conv1/Conv' (Conv)"
  std::string describe() const;
};

struct ValueInfo {
  struct Dimension {
    std::int64_t size = -1;  // negative if it is not static
    std::string_view name;
  };

  std::string_view name;
  bool is_tensor = true;
  Type type = Type::undefined;
  std::optional<std::vector<Dimension>> shape;
};

struct Graph {
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<Tensor> initializers;
  std::vector<Node> nodes;
};

using Opsets = std::map<std::string_view, std::int64_t>;

struct Function {
  Graph body;
  std::vector<Attribute> defaults;
  Opsets opsets;
};

// The domain, the name and the overload.
using FunctionKey = std::tuple<std::string_view, std::string_view, std::string_view>;

struct Model {
  Graph graph;
  Opsets opsets;
  std::map<FunctionKey, Function> functions;
};

// Subgraphs and calls of functions nest no deeper.
inline constexpr int kMaxDepth = 32;

Model parse(std::string_view bytes);

}  // namespace kiln::onnx::proto
