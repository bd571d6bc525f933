// Results against expected ones, for `verify`.
#pragma once

#include <vector>

#include "cli/results.h"
#include "cli/source.h"

namespace ingot::cli {

/// The outputs of the graph as it is, on `ref`, from the first state.
std::vector<AnyValue> reference_outputs(const runtime::PortableModel& model, const std::vector<Tensor>& inputs);

/// One comparison for a tensor. An optional's presence and a sequence's length have their own.
std::vector<Comparison> compare(const TensorInfo& info, const AnyValue& actual, const AnyValue& expected,
                                double tolerance);

/// Builds the model again with its layers as outputs, and compares each with the reference.
LayersResult compare_layers(const Source& source, const Arguments& arguments, const std::vector<Tensor>& inputs,
                            double tolerance, const Log& log);

}  // namespace ingot::cli
