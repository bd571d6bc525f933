// The sizes that the user has stated, kept in an engine so that a run outside them can say what would do.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <ingot/tensor.h>
#include "onnx/model.h"
#include "shape/dim.h"

namespace ingot::ort {

/// By the name of a dimension of the model's inputs.
using Ranges = std::map<std::string, Symbol>;

/// "8" or "1..8..32"
std::string range_text(const Symbol& range);

/// Notes in the model's metadata the ranges, and which axes of its inputs they hold for.
void record_ranges(onnx::Model& model, const Ranges& ranges);

/// For a run that was refused with `message`. If the inputs are outside the ranges, it gives the option's value that
/// would take them.
std::string explain_refusal(const std::string& message, const std::map<std::string, std::string>& metadata,
                            const std::vector<Tensor>& inputs, bool is_from_context);

}  // namespace ingot::ort
