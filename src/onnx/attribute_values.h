// Between a node's attributes and the form in which users give and get them.
#pragma once

#include <string>
#include <vector>

#include <ingot/network.h>
#include "onnx/external_data.h"

namespace ingot::onnx {

/// Throws `unsupported` for a graph or a type.
NodeAttributes attribute_values(const NodeProto& node, ExternalData& external);

/// They hold copies of any tensors.
std::vector<AttributeProto> to_protos(const NodeAttributes& attributes);
TensorProto copied_to_proto(const std::string& name, const Tensor& tensor);

}  // namespace ingot::onnx
