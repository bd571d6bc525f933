// What the operators of attention share. Unless it says otherwise, a tensor is [batch, length, heads, size].
#pragma once

#include "onnx/ops/common.h"

namespace ingot::onnx {

/// From [batch, length, heads * size].
Value in_heads(Value x, const Dim& heads);
/// To [batch, length, heads * size], or for rank 4 to [batch, heads, length, size].
Value join_heads(Value y, std::int64_t rank = 3);

/// Each of the key or value heads of [batch, heads, length, size], once for every query head that reads it.
Value repeated_heads(Value x, const Dim& heads);

/// Turns the first `half` pairs of each head by angles that broadcast to [batch, length, half].
Value rotated(Value x, const Dim& half, Value cosines, Value sines, bool interleaved);

}  // namespace ingot::onnx
