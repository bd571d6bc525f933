#pragma once

#include "ir/ops.h"

namespace ingot::ir {

template <class... Kinds>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

/// Each element of the result is one of its only operand, found by index arithmetic.
inline bool is_view(const Op& op) { return is_one_of<op::Reshape, op::Transpose, op::Broadcast, op::Slice>(op); }

inline bool is_contraction(const Op& op) { return is_one_of<op::MatMul, op::Conv, op::ConvTranspose>(op); }

inline bool is_quantised(const Op& op) {
  const auto* matmul = std::get_if<op::MatMul>(&op);
  const auto* conv = std::get_if<op::Conv>(&op);
  return (matmul != nullptr && matmul->quantised) || (conv != nullptr && conv->quantised);
}

}  // namespace ingot::ir
