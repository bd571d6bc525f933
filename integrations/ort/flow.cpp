#include "ort/flow.h"

#include <algorithm>
#include <set>

#include "onnx/order.h"

namespace ingot::ort {

Flow::Flow(const Graph& graph) : graph_(graph), readers_(graph.nodes().size()) {
  std::set<std::string_view> constants{""};
  for (const onnx::TensorProto& tensor : graph.model.graph->initializers) constants.insert(tensor.name);
  std::vector<bool> is_constant;
  for (const onnx::NodeProto& node : graph.nodes()) {
    const std::size_t position = reads_.size();
    std::vector<std::string_view>& reads = reads_.emplace_back(onnx::names_read_by(node));
    std::erase_if(reads, [&](std::string_view name) { return constants.contains(name); });
    is_constant.push_back(true);
    for (const std::string_view name : reads) {
      const std::optional<std::size_t> source = maker(name);
      if (source) readers_[*source].push_back(position);
      if (!source || !is_constant[*source]) is_constant[position] = false;
    }
    prepares_.push_back(is_constant[position] || node.op_type == "DequantizeLinear");
    for (const std::string& name : node.outputs) makers_[name] = position;
  }
}

std::optional<std::size_t> Flow::maker(std::string_view name) const {
  const auto found = makers_.find(name);
  return found != makers_.end() ? std::optional(found->second) : std::nullopt;
}

std::vector<Crossing> Flow::entering(const Nodes& nodes) const {
  std::vector<Crossing> crossings;
  for (const std::size_t node : nodes) {
    for (const std::string_view name : reads_[node]) {
      const std::optional<std::size_t> source = maker(name);
      if (!source || !std::ranges::binary_search(nodes, *source)) crossings.push_back({std::string(name), node});
    }
  }
  return crossings;
}

std::vector<Crossing> Flow::leaving(const Nodes& nodes) const {
  std::set<std::string_view> wanted;
  for (const onnx::ValueInfoProto& output : graph_.model.graph->outputs) wanted.insert(output.name);
  for (const std::size_t node : nodes) {
    for (const std::size_t reader : readers_[node]) {
      if (!std::ranges::binary_search(nodes, reader)) wanted.insert(reads_[reader].begin(), reads_[reader].end());
    }
  }
  std::vector<Crossing> crossings;
  for (const std::size_t node : nodes) {
    for (const std::string& name : graph_.nodes()[node].outputs) {
      if (wanted.contains(name)) crossings.push_back({name, node});
    }
  }
  return crossings;
}

// A node that is taken joins the group of its wave. One that is not runs before the group of its wave.
std::vector<Nodes> Flow::groups(const std::vector<bool>& taken) const {
  std::vector<int> waves(taken.size());
  const auto step = [&](std::size_t from, std::size_t to) { return taken[from] && !taken[to] ? 1 : 0; };
  for (std::size_t node = 0; node < taken.size(); ++node) {
    for (const std::size_t reader : readers_[node]) {
      waves[reader] = std::max(waves[reader], waves[node] + step(node, reader));
    }
  }
  for (std::size_t node = taken.size(); node-- > 0;) {
    if (!taken[node] || !prepares_[node] || readers_[node].empty()) continue;
    waves[node] = std::numeric_limits<int>::max();
    for (const std::size_t reader : readers_[node]) {
      waves[node] = std::min(waves[node], waves[reader] - step(node, reader));
    }
  }
  std::map<int, Nodes> by_wave;
  for (std::size_t node = 0; node < taken.size(); ++node) {
    if (taken[node]) by_wave[waves[node]].push_back(node);
  }
  std::vector<Nodes> groups;
  groups.reserve(by_wave.size());
  for (auto& entry : by_wave) groups.push_back(std::move(entry.second));
  return groups;
}

std::vector<std::string> names_in(const std::vector<Crossing>& crossings) {
  std::vector<std::string> names;
  std::set<std::string_view> seen;
  for (const Crossing& crossing : crossings) {
    if (seen.insert(crossing.name).second) names.push_back(crossing.name);
  }
  return names;
}

}  // namespace ingot::ort
