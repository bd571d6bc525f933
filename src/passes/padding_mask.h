#pragma once

#include <vector>

#include "passes/pass.h"

namespace ingot::passes {

/// An input [batch, length] that hides some tokens from self-attention.
struct PaddingMask {
  Value input;
  double padding = 0;  ///< The element that marks a token as padding.
  Dim batch;
  Dim length;
  std::vector<bool> obeys;  ///< By node id, whether it is such an Attention.
};

/// Throws `unsupported` if there is none.
PaddingMask find_padding_mask(const Graph& graph, const ir::Evaluator& evaluator);

}  // namespace ingot::passes
