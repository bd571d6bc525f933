#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace ingot::runtime {

/// Checks the types, shapes and places of a run's inputs, and returns the values that they give the symbols.
Bindings bind_inputs(std::span<const ir::Value> expected, const std::vector<Tensor>& inputs, Location device);

/// Throws unless an engine on `device` can reach the tensor. `kind` is "input" or "output".
void check_place(const Tensor& tensor, const char* kind, const std::string& name, Location device);

/// `"input_ids" [2, 600], "mask" [2, 600]`
std::string describe_inputs(const ir::Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace ingot::runtime
