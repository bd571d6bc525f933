// Finds the codes behind a value, however the model spells their decoding.
#pragma once

#include <optional>

#include "passes/pass.h"

namespace ingot::passes {

/// (codes - zero) * scale. The last two may be empty. Otherwise they have rank 0, or that of the codes and sizes that
/// divide theirs. The zero points are whole numbers.
struct Dequantised {
  Value codes;  ///< Of 8 bits or fewer.
  Value zero;
  Value scale;
};

std::optional<Dequantised> as_dequantised(Value value, const ir::Evaluator& evaluator);

/// `value` as a Constant if a few steps make it of constants, and otherwise itself.
Value known(Value value, const ir::Evaluator& evaluator, int steps = 12);

/// A product by dequantised constants or a lookup among them, in a form that keeps them as codes. Else nothing.
Value with_compressed_weights(const Site& site);

/// For a `quantize` of codes that were decoded alike and then only moved or pooled, those codes. Else nothing.
Value without_requantising(const Site& site);

}  // namespace ingot::passes
