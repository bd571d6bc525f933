#pragma once

#include <vector>

#include "passes/tokens.h"

namespace ingot::passes {

/// Tries what follows the packed part with two fillings of the padding. By value id, the outputs that differ at padding
/// alone, and must be cleared there. Throws `unsupported` if padding reaches anything else, as in an unmasked mean.
std::vector<bool> outputs_to_clear(const Graph& graph, const PaddingMask& mask, const Choices& choices,
                                   const ir::Evaluator& evaluator);

/// `is_padding` [batch, length], ready to broadcast against a value of this rank.
Value along_tokens(Value is_padding, TokenAxes axes, std::int64_t rank);

}  // namespace ingot::passes
