// Values that are stored as codes, and what a quantised contraction means.
#pragma once

#include "ir/graph.h"

namespace ingot::ir {

/// The numbers that a value of a coded type stands for, as float32 or int32. Any other value is returned.
Value decoded(Value x);

/// A Map of two operands of one rank, where each element of `parts` serves a block of `x`.
Value map_blocks(Fn function, Value x, Value parts);

/// A MatMul or a Conv with its `quantised` set so.
Op with_codes(Op op, bool quantised);

/// Whether it is a contraction of floats by codes and their scales.
bool has_compressed_weights(const Node& node);

/// The weights of a quantised contraction as the numbers that they stand for, in its result's type. It is for
/// constants on the host. `scales` may be null.
Tensor expanded_weights(const Tensor& codes, const Tensor* scales, DType type);

/// A quantised contraction as a plain one. Compressed weights are expanded now, or else by nodes, on every run.
Value widened_product(const Op& op, const Values& inputs, bool keeps_codes);

/// Codes of 4 bits as a vector of uint8 with two in each, the first in the low bits; and back.
Tensor in_pairs(const Tensor& codes);
Tensor from_pairs(const std::uint8_t* pairs, DType type, Ints shape);

}  // namespace ingot::ir
