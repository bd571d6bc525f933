// A few channels of an activation are often far larger than the rest, which one scale then rounds coarsely. Dividing
// each channel by a factor, and multiplying its weights by it, moves part of that difficulty to the weights.
#pragma once

#include "quantize/layers.h"
#include "quantize/statistics.h"

namespace ingot::quantize {

/// The factors with the least expected error in the results of these int8 layers; none if they would gain little.
/// `step_for` gives the step between two codes for a range.
Floats smoothing_for(const Channels& channels, const std::vector<const Layer*>& layers,
                     const std::function<float(Range)>& step_for);

}  // namespace ingot::quantize
