#pragma once

#include <cstddef>

#include "ir/graph.h"

namespace ingot::ir {

/// Without those of inner graphs.
inline std::size_t constant_bytes(const Graph& graph) {
  std::size_t bytes = 0;
  for (const Node* node : graph.nodes()) {
    if (const auto* constant = node->as<op::Constant>()) bytes += constant->value.bytes();
  }
  return bytes;
}

}  // namespace ingot::ir
