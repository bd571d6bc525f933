#include "ir/runner.h"

#include "ir/rewrite.h"

namespace ingot::ir {

Graph with_outputs(const Graph& graph, const Values& values) {
  Graph copy;
  copy.checks = graph.checks;
  copy.sources = graph.sources;
  const auto copied = [&](Value value) { return copy.nodes()[value.node().id]->result(value.index()); };
  for (const Node* node : graph.nodes()) {
    Values operands;
    for (const Value input : node->inputs) operands.push_back(copied(input));
    copy.current_origins = node->origins;
    copy.append(node->op, std::move(operands));
  }
  for (const Value value : values) copy.add_output(std::to_string(copy.outputs().size()), copied(value));
  return without_dead_nodes(copy);
}

}  // namespace ingot::ir
