// Image files as a model's input.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace ingot::runtime {

/// A float input gets (pixel / 255 - mean) / deviation. Each list is empty, or has one number or one for each channel.
struct Normalisation {
  std::vector<double> mean;
  std::vector<double> deviation;
};

/// By its ending: JPEG, PNG or BMP.
bool is_image_name(const std::string& path);

/// One image for each of `paths`, as the input takes them: NCHW or NHWC, grey, RGB or RGBA, and stretched to its size.
/// Where that is free it is the usual one of a range, and with no range that of the first image.
Tensor read_images(std::span<const std::string> paths, ir::Value input, const Normalisation& normalisation);

}  // namespace ingot::runtime
