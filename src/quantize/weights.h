// Weights as codes and scales. All are symmetric, so no zero point is needed.
#pragma once

#include "quantize/layers.h"

namespace ingot::quantize {

struct CodedWeights {
  Tensor codes;            ///< Of the shape of `Layer::weights`.
  Tensor scales;           ///< Of its type: a vector of one for each output channel, or of its rank for blocks.
  std::int64_t block = 0;  ///< How many weights along the summed axis share a scale; 0 for all.
  /// What to add to each output channel to make up for the rounding's effect on its mean. May be empty.
  Floats correction;
};

/// The nearest positive number of `type` that is not smaller. 1 stands in for 0.
float representable(float scale, DType type);

/// To int8 or float8_e4m3fn. The weights of each input channel are first multiplied by its `smoothing`, and the
/// correction is for an input with these `means` before smoothing. No scale is below its channel's in `least_scales`.
/// Each may be empty.
CodedWeights coded_by_channel(const Layer& layer, DType type, const Floats& smoothing = {}, const Floats& means = {},
                              const Floats& least_scales = {});

/// To int4. Nothing if the summed axis is no multiple of a block.
std::optional<CodedWeights> coded_by_block(const Layer& layer);

}  // namespace ingot::quantize
