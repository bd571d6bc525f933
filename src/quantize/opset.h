#pragma once

#include "quantize/survey.h"

namespace ingot::quantize {

/// The same model in `opset`, which is at most 21, unless it is in a later one. Nodes whose definition has changed are
/// rewritten, also in subgraphs and functions. Throws `unsupported` for one that cannot be.
onnx::Model with_opset(const Survey& survey, std::int64_t opset);

std::int64_t opset_of(const onnx::Model& model);

}  // namespace ingot::quantize
