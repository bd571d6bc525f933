// The generated ends of a hand-written product: lambdas that compute its first operand and finish its result.
#pragma once

#include "backends/cuda/codegen/code.h"
#include "plan/region.h"

namespace ingot::cuda {

/// Defines `head(row, depth, is_wanted)`, which gives 16 bytes of the anchor's first operand. `depth` counts units of
/// 16 bits, and is a multiple of eight. Elements past the end, and all that are not wanted, are zero.
void write_head(Code& code, const plan::Region& region);

/// Defines `scale(column, depth)` for compressed weights. A depth past the end gives the last one's.
void write_scale(Code& code, const plan::Region& region);

/// Defines `tail(row, column, is_real)`, which loads what it needs for `lanes` columns. It gives a function that takes
/// their sums and stores the result.
void write_tail(Code& code, const plan::Region& region, int lanes);

/// The same for a product inside the head, whose tail ends in `last`. It is called `name`, takes one column, and its
/// function returns the element.
void write_inner_tail(Code& code, const plan::Region& region, const std::string& name, const ir::Node& product,
                      ir::Value last);

}  // namespace ingot::cuda
