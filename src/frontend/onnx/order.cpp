#include "onnx/order.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "frontend/builder/call.h"

namespace kiln::onnx {
namespace {

using Names = std::vector<std::string_view>;

// A node's inputs, and the outer names that its subgraphs use.
Names names_read(const proto::Node& node) {
  Names names = node.inputs;
  for (const proto::Attribute& attribute : node.attributes) {
    if (!attribute.graph) continue;
    const proto::Graph& graph = *attribute.graph;
    std::unordered_set<std::string_view> own;
    Names used;
    for (const proto::ValueInfo& input : graph.inputs) own.insert(input.name);
    for (const proto::Tensor& tensor : graph.initializers) own.insert(tensor.name);
    for (const proto::ValueInfo& output : graph.outputs) used.push_back(output.name);
    for (const proto::Node& inner : graph.nodes) {
      own.insert(inner.outputs.begin(), inner.outputs.end());
      std::ranges::copy(names_read(inner), std::back_inserter(used));
    }
    std::ranges::copy_if(used, std::back_inserter(names),
                         [&](std::string_view name) { return !own.contains(name); });
  }
  return names;
}

}  // namespace

std::vector<const proto::Node*> in_order(const proto::Graph& graph) {
  std::unordered_map<std::string_view, const proto::Node*> producers;
  for (const proto::Node& node : graph.nodes) {
    for (const std::string_view name : node.outputs) {
      if (!name.empty() && !producers.emplace(name, &node).second)
        frontend::fail(fmt::format("{}: '{}' is already defined", node.describe(), name));
    }
  }
  std::vector<const proto::Node*> order;
  std::unordered_map<const proto::Node*, bool> is_done;  // of the nodes that were reached
  std::vector<std::pair<const proto::Node*, Names>> path;
  const auto reach = [&](const proto::Node* node) {
    const auto [state, is_new] = is_done.emplace(node, false);
    if (is_new) std::ranges::reverse(path.emplace_back(node, names_read(*node)).second);
    if (!is_new && !state->second)
      frontend::fail(node->describe() + ": it depends on its own result, so the graph has a cycle");
  };
  std::vector<const proto::Node*> roots;
  for (const proto::ValueInfo& output : graph.outputs) {
    if (producers.contains(output.name)) roots.push_back(producers.at(output.name));
  }
  for (const proto::Node& node : graph.nodes) roots.push_back(&node);
  for (const proto::Node* root : roots) {
    for (reach(root); !path.empty();) {
      auto& [node, pending] = path.back();
      if (pending.empty()) {
        is_done[node] = true;
        order.push_back(node);
        path.pop_back();
        continue;
      }
      const auto producer = producers.find(pending.back());
      pending.pop_back();
      if (producer != producers.end()) reach(producer->second);
    }
  }
  return order;
}

}  // namespace kiln::onnx
