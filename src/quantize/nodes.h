// Small helpers for reading and making ONNX nodes.
#pragma once

#include <initializer_list>
#include <string_view>

#include "onnx/model.h"

namespace ingot::quantize {

using onnx::AttributeProto;
using onnx::NodeProto;

/// Whether `node` is one of these operators of the default domain. A null node is none.
bool is_any(const NodeProto* node, std::initializer_list<std::string_view> types);

bool has_input(const NodeProto& node, std::size_t index);

const AttributeProto* find_attribute(const NodeProto& node, std::string_view name);
std::int64_t integer_of(const NodeProto& node, std::string_view name, std::int64_t otherwise);
float real_of(const NodeProto& node, std::string_view name, float otherwise);
std::string text_of(const NodeProto& node, std::string_view name, std::string_view otherwise);

AttributeProto integer_attribute(std::string name, std::int64_t value);
AttributeProto text_attribute(std::string name, std::string value);

/// Calls `visit` for the graph and for every graph inside its nodes.
template <class Graph>
void for_each_graph(Graph& graph, const auto& visit) {
  visit(graph);
  for (auto& node : graph.nodes) {
    for (auto& attribute : node.attributes) {
      for (Graph& inner : attribute.graph) for_each_graph(inner, visit);
    }
  }
}

/// Sorts the main graph's nodes, and drops the nodes and initializers that no output depends on.
void tidy(onnx::Model& model);

}  // namespace ingot::quantize
