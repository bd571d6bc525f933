#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "onnx/model.h"

namespace ingot::onnx {

struct Order {
  /// The nodes that the outputs depend on, each after those that it reads from, and else as in the file.
  std::vector<const NodeProto*> nodes;
  /// The tensors that those nodes read, and the outputs.
  std::unordered_set<std::string_view> used;
};

/// `is_given` tells whether a name is defined outside `nodes`. Throws `invalid_model` for a cycle, and for a name that
/// is defined twice or never.
Order order_nodes(const std::vector<NodeProto>& nodes, const std::vector<std::string_view>& outputs,
                  const std::function<bool(std::string_view)>& is_given);

/// Its inputs, and what its subgraphs read from outside.
std::vector<std::string_view> names_read_by(const NodeProto& node);

/// Visits the node and all those in its subgraphs.
void for_each_inside(const NodeProto& node, const std::function<void(const NodeProto&)>& visit);

/// Its own name, or for want of one that of its first output.
const std::string& name_of(const NodeProto& node);

}  // namespace ingot::onnx
