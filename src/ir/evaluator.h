#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

namespace ingot::ir {

/// Computes on the host for a pass that needs values.
class Evaluator {
 public:
  virtual ~Evaluator() = default;

  /// The results of any node but an Input, a ReadDim or a nested one other than Text. They may share memory with
  /// `inputs`.
  virtual std::vector<Tensor> evaluate(const Node& node, const std::vector<Tensor>& inputs,
                                       const Bindings& bindings) const = 0;
};

/// Converts a Deferred node for these values of its keys. The graph takes the other operands that are not Constants.
using Specialiser = std::function<Graph(const Node&, const std::vector<Tensor>& keys)>;

/// `outer` with the symbols that these inputs of the graph set. Throws `invalid_argument` if they do not fit it.
Bindings bind_inputs(const Graph& graph, const std::vector<Tensor>& given, Bindings outer);

/// Runs a whole graph node by node, binding symbols from the inputs' shapes and from ReadDims, and testing the checks.
std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs, const Evaluator& evaluator,
                              const Specialiser& specialise = {}, const Bindings& outer = {});

}  // namespace ingot::ir
