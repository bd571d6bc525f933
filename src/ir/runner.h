// Runs a whole graph while an engine is built, to learn what its values hold.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace ingot::ir {

struct Sample {
  std::string name;            ///< For messages.
  std::vector<Tensor> inputs;  ///< All of the graph's, in its order and types, on the host.
};

/// Gets one sample's outputs, on the host and in the graph's order. It may keep them.
using Observer = std::function<void(std::size_t sample, const std::vector<Tensor>& outputs)>;

/// Runs the graph as it is, with no passes and no tuning, on each sample in turn. An error names the sample.
using Runner = std::function<void(const Graph& graph, std::span<const Sample> samples, const Observer& observe)>;

/// A copy of the graph whose only outputs are these values of it.
Graph with_outputs(const Graph& graph, const Values& values);

}  // namespace ingot::ir
