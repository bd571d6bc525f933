#pragma once

#include <string>

#include "ir/runner.h"

namespace ingot::runtime {

/// For an engine that is being built for `device`. Each call picks what ends soonest: the interpreter for little work,
/// else `cpu`, and for much work the GPU, if `device` allows one.
ir::Runner fastest_runner(const std::string& device, int threads);

/// On `ref`, node by node. It holds no copy of the weights.
std::vector<Tensor> interpret(const ir::Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace ingot::runtime
