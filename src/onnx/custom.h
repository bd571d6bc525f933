// Nodes of the user's own operators.
#pragma once

#include <string_view>
#include <vector>

#include <ingot/operator.h>
#include "onnx/item.h"

namespace ingot::onnx {

class Node;

using CustomOperators = std::vector<ingot::Operator>;

/// Throws unless each is well defined, and none is given twice.
void check_operators(const CustomOperators& operators);

/// Null if there is none. One that names the domain comes before one that does not.
const ingot::Operator* find_custom(const CustomOperators& operators, std::string_view domain, std::string_view name);

Items convert_custom(const Node& node, const ingot::Operator& definition);

/// Gives a node that was read from an engine file its operator again.
void bind_custom(ir::op::Custom& op, const CustomOperators& operators);

}  // namespace ingot::onnx
