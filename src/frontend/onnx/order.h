// An order of a graph's nodes in which each comes after those that it reads.
#pragma once

#include <vector>

#include "onnx/proto.h"

namespace kiln::onnx {

// The file's own order, as far as that is one. Edited models are often out of it. Throws if a name
// is defined twice, or if there is a cycle.
std::vector<const proto::Node*> in_order(const proto::Graph& graph);

}  // namespace kiln::onnx
