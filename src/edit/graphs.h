// The names and the order of an ONNX graph and of the graphs inside it.
#pragma once

#include <set>
#include <string>
#include <unordered_map>

#include "onnx/order.h"
#include "quantize/nodes.h"

namespace ingot::edit {

using onnx::AttributeProto;
using onnx::GraphProto;
using onnx::NodeProto;
using onnx::TensorProto;
using onnx::ValueInfoProto;
using quantize::find_attribute;
using quantize::for_each_graph;
using quantize::has_input;
using quantize::integer_of;
using quantize::is_any;

using NameSet = std::set<std::string, std::less<>>;
using Renaming = std::unordered_map<std::string, std::string>;

/// How often each name of a tensor or a node is defined, in a graph and those inside it.
class Names {
 public:
  explicit Names(const GraphProto& graph);

  bool is_shared(const std::string& name) const { return counts_.contains(name) && counts_.at(name) > 1; }
  /// `hint`, or else something like it that is not taken.
  std::string fresh(const std::string& hint);

 private:
  std::unordered_map<std::string, int> counts_;
};

/// Calls `visit` for the graphs of the node's own attributes.
template <class Node>
void for_each_subgraph(Node& node, const auto& visit) {
  for (auto& attribute : node.attributes) {
    for (auto& graph : attribute.graph) visit(graph);
  }
}

bool has_subgraphs(const NodeProto& node);
/// Whether its results depend on its operands alone, and nothing else is meant by it. That is not so of an unknown or
/// a random operator, nor of a quantiser, which tells a runtime where to compute on codes.
bool is_plain(const NodeProto& node);

NameSet names_of(const std::vector<ValueInfoProto>& infos);
NameSet initializer_names(const GraphProto& graph);
/// How many of its inputs have an initializer.
std::size_t count_defaults(const GraphProto& graph);
/// Inputs, initializers and the results of nodes.
NameSet tensors_defined_in(const GraphProto& graph);

/// Those of the nodes that the graph's outputs depend on. What it does not define is taken to come from outside.
onnx::Order order_of(const GraphProto& graph);
/// Sorts the nodes, and drops the nodes, initializers and declarations that no output depends on. Inputs stay,
/// and so do the initializers that the annotation of a remaining tensor names.
void prune(GraphProto& graph);

/// Wherever they are defined or read, which no inner graph may do under the same name for a tensor of its own.
void rename(GraphProto& graph, const Renaming& renaming);
/// Renames the tensors of inner graphs that hide one of a graph around them.
void remove_shadows(GraphProto& graph, Names& names, NameSet outer = {});
/// Removes Identity nodes, but for those that an output needs for its name. The nodes must be in order.
void remove_identities(GraphProto& graph);

/// Throws if the model has no graph, or has parts that refer to tensors in ways that an edit would not follow.
void check_editable(const onnx::Model& model);
/// Before IR version 4 every initializer had to be an input too, and new ones could not be added without that.
void allow_initializers(onnx::Model& model);

}  // namespace ingot::edit
