// ONNX Runtime's view of a graph, as an ONNX model.
#pragma once

#include "onnx/model.h"
#include "ort/overrides.h"

namespace ingot::ort {

struct Graph {
  /// Its nodes are in an order in which they can run, and its initializers are those that nothing overrides. These
  /// refer to ONNX Runtime's memory, which lasts only for the present call.
  onnx::Model model;
  std::vector<const OrtNode*> handles;  ///< For each node.
  /// By their positions, the nodes that `model` does not hold faithfully or that have a provider, and why.
  std::map<std::size_t, std::string> unavailable;
  /// What ONNX Runtime knows of each value. One that is not a tensor has no type.
  std::map<std::string, onnx::ValueInfoProto, std::less<>> values;
  std::string path;            ///< Empty if the model came from memory.
  bool has_overrides = false;  ///< Whether it reads, as an input, what ONNX Runtime calls a constant.

  const std::vector<onnx::NodeProto>& nodes() const { return model.graph->nodes; }
};

Graph read_graph(const OrtGraph* graph, Overrides& overrides);

/// One that is left out has the empty name.
std::vector<std::string> input_names(const OrtNode* node);
std::vector<std::string> output_names(const OrtNode* node);

/// The model of these nodes alone, with the initializers that they read, and no inputs or outputs yet.
onnx::Model model_of(const Graph& graph, const std::vector<std::size_t>& nodes);

}  // namespace ingot::ort
