#include "onnx/order.h"

#include <algorithm>
#include <unordered_map>

#include "onnx/errors.h"

namespace ingot::onnx {
namespace {

using Names = std::vector<std::string_view>;

/// What a subgraph reads from the graphs around it.
void add_captures(const GraphProto& graph, Names& names) {
  std::unordered_set<std::string_view> own;
  for (const ValueInfoProto& input : graph.inputs) own.insert(input.name);
  for (const TensorProto& tensor : graph.initializers) own.insert(tensor.name);
  for (const SparseTensorProto& tensor : graph.sparse_initializers) {
    if (tensor.values) own.insert(tensor.values->name);
  }
  for (const NodeProto& node : graph.nodes) own.insert(node.outputs.begin(), node.outputs.end());

  const auto read = [&](std::string_view name) {
    if (own.insert(name).second) names.push_back(name);
  };
  for (const NodeProto& node : graph.nodes) {
    for (const std::string_view name : names_read_by(node)) read(name);
  }
  for (const ValueInfoProto& output : graph.outputs) read(output.name);
}

std::string describe(const NodeProto& node) { return fmt::format("node \"{}\" ({})", name_of(node), node.op_type); }

class Sorter {
 public:
  Sorter(const std::vector<NodeProto>& nodes, const std::function<bool(std::string_view)>& is_given)
      : nodes_(nodes), is_given_(is_given), states_(nodes.size(), State::unseen), reads_(nodes.size()) {
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      reads_[i] = names_read_by(nodes[i]);
      for (const std::string& name : nodes[i].outputs) {
        if (!name.empty() && !makers_.emplace(name, i).second) {
          invalid("{}: tensor \"{}\" is already the output of {}", describe(nodes[i]), name,
                  describe(nodes[makers_[name]]));
        }
      }
    }
  }

  Order order(const Names& outputs) {
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      if (states_[i] == State::unseen) visit(i);
    }
    for (const std::string_view name : outputs) {
      if (!makers_.contains(name) && !is_given_(name)) invalid("nothing defines the output \"{}\"", name);
    }
    Order order{.used = {outputs.begin(), outputs.end()}};
    std::reverse(sorted_.begin(), sorted_.end());
    for (const std::size_t i : sorted_) {
      bool needed = false;
      for (const std::string& name : nodes_[i].outputs) needed = needed || order.used.contains(name);
      if (!needed) continue;
      order.nodes.push_back(&nodes_[i]);
      order.used.insert(reads_[i].begin(), reads_[i].end());
    }
    std::reverse(order.nodes.begin(), order.nodes.end());
    return order;
  }

 private:
  enum class State : std::uint8_t { unseen, waiting, placed };

  // Depth first, on a stack of its own, since a chain may be as long as the graph.
  void visit(std::size_t root) {
    std::vector<std::pair<std::size_t, std::size_t>> stack{{root, 0}};
    while (!stack.empty()) {
      const auto [node, operand] = stack.back();
      if (operand == reads_[node].size()) {
        states_[node] = State::placed;
        sorted_.push_back(node);
        stack.pop_back();
        continue;
      }
      states_[node] = State::waiting;
      ++stack.back().second;
      const std::string_view name = reads_[node][operand];
      const auto maker = makers_.find(name);
      if (maker == makers_.end()) {
        if (!is_given_(name)) invalid("{}: nothing defines its input, tensor \"{}\"", describe(nodes_[node]), name);
      } else if (states_[maker->second] == State::waiting) {
        invalid("{}: the graph has a cycle: this node reads \"{}\" from {}, which waits for it", describe(nodes_[node]),
                name, describe(nodes_[maker->second]));
      } else if (states_[maker->second] == State::unseen) {
        stack.emplace_back(maker->second, 0);
      }
    }
  }

  const std::vector<NodeProto>& nodes_;
  const std::function<bool(std::string_view)>& is_given_;
  std::vector<State> states_;
  std::vector<Names> reads_;
  std::unordered_map<std::string_view, std::size_t> makers_;
  std::vector<std::size_t> sorted_;
};

}  // namespace

Names names_read_by(const NodeProto& node) {
  Names names(node.inputs.begin(), node.inputs.end());
  for (const AttributeProto& attribute : node.attributes) {
    for (const GraphProto& graph : attribute.graph) add_captures(graph, names);
  }
  std::erase(names, "");
  return names;
}

Order order_nodes(const std::vector<NodeProto>& nodes, const Names& outputs,
                  const std::function<bool(std::string_view)>& is_given) {
  return Sorter(nodes, is_given).order(outputs);
}

void for_each_inside(const NodeProto& node, const std::function<void(const NodeProto&)>& visit) {
  visit(node);
  for (const AttributeProto& attribute : node.attributes) {
    for (const GraphProto& graph : attribute.graph) {
      for (const NodeProto& inner : graph.nodes) for_each_inside(inner, visit);
    }
  }
}

const std::string& name_of(const NodeProto& node) {
  if (!node.name.empty()) return node.name;
  for (const std::string& output : node.outputs) {
    if (!output.empty()) return output;
  }
  return node.op_type;
}

}  // namespace ingot::onnx
