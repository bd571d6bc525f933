// Finds how large a graph's values get, by running it in float32.
#pragma once

#include <map>
#include <optional>

#include "passes/pass.h"

namespace ingot::passes {

/// The largest finite magnitude that was met in each float32 value, those of inner graphs included.
class Ranges {
 public:
  Ranges() = default;
  /// What cannot be probed is no error, but costs a notice and a remark. The graph must stay where it is.
  Ranges(const Graph& graph, const Guidance& guidance, Context& context, const Log& log);

  /// Nothing for a constant, and for a value that no run reached. A view has the range of all that it looks into.
  std::optional<float> of(Value value) const;
  const char* source() const { return are_seeded_ ? "on seeded inputs" : "on the samples"; }

 private:
  void measure(const Graph& graph, std::span<const ir::Sample> samples, const ir::Runner& runner);
  void measure_seeded(const Graph& graph, const ir::Runner& runner);
  void note(Value value, float magnitude);
  std::vector<const Node*> unreached_products(const Graph& graph) const;

  std::map<const Graph*, std::vector<float>> largest_;  // By value id. Negative if none was met.
  bool are_seeded_ = true;
};

/// Each is for a graph that those before it do not suit.
enum class Seed : std::uint8_t {
  varied,  ///< Floats are standard normal, indices range over their table, other integers are 1, and sizes are small.
  ones,    ///< Floats lie between 0 and 1, integers and booleans are 1, and all sizes but the batch are the usual ones.
  zeros,   ///< The same, but integers and booleans are 0.
};

/// The same on every build.
ir::Sample seeded_sample(const Graph& graph, Seed seed);

struct FewerItems {
  Graph graph;    ///< It takes the same inputs, and has no outputs.
  Values values;  ///< What stands for each of the whole graph's, by id.
};

/// Where a fixed batch makes much work, the graph as if the batch were its first few items again and again, with
/// nothing computed twice that can be told to repeat.
std::optional<FewerItems> with_fewer_items(const Graph& graph);

}  // namespace ingot::passes
