// Which nodes of a graph read from which, and the groups that they can form.
#pragma once

#include <optional>

#include "ort/graph.h"

namespace ingot::ort {

/// Positions of nodes, in rising order.
using Nodes = std::vector<std::size_t>;

/// A value that enters or leaves a set of nodes, and the node of the set that reads or makes it.
struct Crossing {
  std::string name;
  std::size_t node = 0;
};

/// It refers to the graph.
class Flow {
 public:
  explicit Flow(const Graph& graph);

  /// What these nodes read from the others and from the model's inputs, once for each reader.
  std::vector<Crossing> entering(const Nodes& nodes) const;
  /// What they make for the others and for the model's outputs.
  std::vector<Crossing> leaving(const Nodes& nodes) const;

  const std::vector<std::string_view>& reads(std::size_t node) const { return reads_[node]; }
  std::optional<std::size_t> maker(std::string_view name) const;
  const Nodes& readers(std::size_t node) const { return readers_[node]; }
  /// Whether it only prepares an operand, so that it belongs with its readers: it computes on weights alone, or
  /// decodes.
  bool prepares(std::size_t node) const { return prepares_[node]; }

  /// The fewest groups that hold all the nodes that are `taken`, such that no path leaves a group and comes back to it
  /// or to an earlier one.
  std::vector<Nodes> groups(const std::vector<bool>& taken) const;

 private:
  const Graph& graph_;
  std::vector<std::vector<std::string_view>> reads_;  ///< Without the initializers.
  std::map<std::string_view, std::size_t> makers_;
  std::vector<Nodes> readers_;
  std::vector<bool> prepares_;
};

/// Each once, in order.
std::vector<std::string> names_in(const std::vector<Crossing>& crossings);

}  // namespace ingot::ort
