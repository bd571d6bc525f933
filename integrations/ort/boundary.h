// The types and sizes of the values that pass between ONNX Runtime and a subgraph.
//
// They are what Ingot has proved, where it has converted the nodes before. Otherwise they have ONNX Runtime's ranks and
// most of its fixed sizes, but not its names for the others: those come from the file, and exporters get them wrong.
#pragma once

#include "onnx/import.h"
#include "ort/graph.h"
#include "ort/options.h"
#include "ort/ranges.h"

namespace ingot::ort {

/// A model, and the shapes to build it with.
struct Part {
  onnx::Model model;
  std::map<std::string, std::string> shapes;
};

class Boundary {
 public:
  /// Throws if the option `shapes` does not fit the graph's inputs.
  Boundary(const Graph& graph, const Options& options);

  void learn(const onnx::Surveyed& surveyed);

  /// Why the value cannot be a subgraph's input, or its output. Empty if it can.
  std::string why_not_input(std::string_view name) const;
  std::string why_not_output(std::string_view name) const;

  /// Gives the model these inputs and outputs.
  Part close(onnx::Model model, const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) const;

 private:
  void add_inputs(const Graph& graph, const Options& options);
  void add_hinted(onnx::ValueInfoProto value, bool may_be_stale);
  onnx::DimensionProto axis_for(const Dim& dim, const std::string& value, std::size_t axis);

  std::map<std::string, onnx::ValueInfoProto, std::less<>> values_;
  /// By a value and its axis, ONNX Runtime's name for the size.
  std::map<std::pair<std::string, std::size_t>, std::string> hints_;
  Ranges dimensions_;  ///< Every name that `values_` has for an axis.
  Ranges stated_;      ///< Those that the user has given.
};

}  // namespace ingot::ort
