// Between the values that a model takes and gives and the tensors of its graph, which ir/ports.h relates.
#pragma once

#include <functional>
#include <vector>

#include <ingot/ingot.h>
#include "runtime/engine_file.h"

namespace ingot::runtime {

/// Whether each port is one tensor of numbers that the user sees.
bool is_plain(const std::vector<ir::Port>& ports);
/// Whether the ports account for the graph's inputs and outputs, with the types and ranks that they need.
bool ports_fit(const PortableModel& model);

/// Whether every input can be made up: none is a sequence, of strings or of no fixed rank.
bool can_seed(const PortableModel& model);

/// Those that the user gives, in order.
std::vector<TensorInfo> inputs_of(const PortableModel& model);
std::vector<TensorInfo> outputs_of(const PortableModel& model);
/// A state's input, with the model's order of axes and the type that it is stored in.
TensorInfo state_info(const PortableModel& model, std::size_t index);

/// The graph's inputs but the states. Only host tensors are converted to its types, and only losslessly.
std::vector<Tensor> encode_inputs(const PortableModel& model, const AnyValues& inputs, std::int64_t run_number = 0);

/// The model's outputs in order, from the graph's. `to_host` gets those that must be read and are on a GPU.
std::vector<AnyValue> decode_outputs(const PortableModel& model, const std::vector<Tensor>& outputs,
                                     const std::function<Tensor(const Tensor&)>& to_host = {});

/// "float32[batch, 8]", "optional sequence of string"
std::string type_text(const TensorInfo& info);

}  // namespace ingot::runtime
