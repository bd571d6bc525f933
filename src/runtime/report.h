// What `inspect` tells of an engine.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/engine.h"
#include "runtime/footprint.h"

namespace ingot::runtime {

struct LaunchReport {
  std::size_t stage = 0;
  std::string device;
  std::string tactic;
  std::string recipe;
  std::vector<std::string> ops;      ///< Those of its region, in order.
  std::vector<std::string> results;  ///< "float32[batch, 8]"
  std::vector<ir::SourceNode> nodes;
};

struct StateReport {
  std::string output;
  TensorInfo input;
  bool grows_in_place = false;
};

struct Report {
  std::string device;
  std::string device_description;
  std::string precision;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<StateReport> state;
  std::vector<Symbol> dimensions;  ///< Those that the inputs set.
  std::map<std::string, std::string> metadata;
  std::size_t weight_bytes = 0;
  std::optional<Footprint> usual_memory;
  std::optional<Footprint> largest_memory;
  std::map<std::string, std::size_t> ops;  ///< How many of each the portable graph has.
  std::size_t stages = 0;
  std::vector<LaunchReport> launches;
  std::vector<plan::Fallback> fallbacks;
  std::vector<std::string> remarks;
  std::optional<std::string> graph;  ///< Its text form, for the caller to add.
};

Report make_report(const Engine& engine);
std::string to_json(const Report& report);

/// The nodes of the imported model that `step` computes.
std::vector<ir::SourceNode> nodes_of(const plan::Step& step, const ir::Graph& graph);
/// The symbols in the shapes of the graph's inputs.
std::vector<Symbol> input_symbols(const ir::Graph& graph);

}  // namespace ingot::runtime
