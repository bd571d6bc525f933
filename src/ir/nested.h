// Nodes that no back end computes: If, Loop, Deferred, Text and Custom. What they mean is written once, here, over a
// Machine, which is the interpreter or the runtime.
#pragma once

#include <functional>
#include <vector>

#include "ir/evaluator.h"

namespace ingot::ir {

bool is_nested(const Op& op);

std::vector<Subgraph> subgraphs_of(const Op& op);
/// For a Rule of ir/rewrite.h: builds `op` with `change` of each of its subgraphs. Nothing if it has none.
Values build_with_subgraphs(Graph& into, const Op& op, const Values& inputs,
                            const std::function<Graph(const Graph&)>& change);

/// A ReadDim's symbol, or a nested node's fresh ones.
std::vector<Symbol> symbols_bound_by(const Op& op);

/// The declared results. Throws `invalid_model` if the operands and the subgraphs do not fit them.
std::vector<Type> nested_types(const Op& op, const Values& inputs);

/// Its tensors may be on a device.
class Machine {
 public:
  virtual ~Machine() = default;

  virtual std::vector<Tensor> run(const Graph& subgraph, const std::vector<Tensor>& inputs, const Bindings& outer) = 0;
  /// Runs what a Specialiser makes of the node.
  virtual std::vector<Tensor> run_deferred(const Node& node, const std::vector<Tensor>& keys,
                                           const std::vector<Tensor>& inputs) = 0;
  virtual const Evaluator& evaluator() const = 0;
  virtual Tensor to_host(const Tensor& tensor) = 0;
  virtual Tensor allocate(DType type, const Ints& shape) = 0;
  virtual void copy(void* target, const Tensor& source) = 0;
  virtual bool has_gpu() const { return false; }
  /// If it has: lets `work` queue on its stream.
  virtual void lend_stream(const std::function<void(void*)>& /*work*/) {}
};

/// Carries out a nested node, and adds its fresh symbols to `bindings`. A result may share memory with an operand.
std::vector<Tensor> run_nested(const Node& node, const std::vector<Tensor>& operands, Bindings& bindings,
                               Machine& machine);

}  // namespace ingot::ir
