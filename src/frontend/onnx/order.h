// An order of a graph's nodes in which each comes after those that it reads.
#pragma once

#include <vector>

#include "onnx/proto.h"

namespace kiln::onnx {

// Each node comes as late as it can, and first inputs before later ones. So the shape for a Reshape
// is worked out after its data, with all that the data requires of the sizes. The file's own order
// does not matter, as edited models often break it. Throws if a name is defined twice, or if there
// is a cycle.
std::vector<const proto::Node*> in_order(const proto::Graph& graph);

}  // namespace kiln::onnx
