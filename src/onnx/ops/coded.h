// Between numbers and their bits, in plain arithmetic that every back end has.
#pragma once

#include "ir/quantised.h"
#include "onnx/ops/common.h"

namespace ingot::onnx {

using ir::decoded;

/// As Cast, to any type of numbers. `node` has the attributes `saturate` and `round_mode`, or leaves them out.
Value encoded(Value x, DType type, const Node& node);

/// The same bits as another type of that width. Where a NaN of 16 bits or more is read or made, its sign and its
/// payload are not kept.
Value reinterpreted(Value x, DType type);

}  // namespace ingot::onnx
