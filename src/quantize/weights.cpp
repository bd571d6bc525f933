#include "quantize/weights.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "ir/scalar.h"

namespace ingot::quantize {
namespace {

constexpr std::array<std::int64_t, 2> kBlockSizes{32, 16};
/// A block's scale is the best of these shares of the one that would clip nothing.
constexpr std::array kClips{1.0F, 0.95F, 0.9F, 0.85F, 0.8F};

/// To the nearest even, for a number below 2^22. Without SSE4.1 `rintf` is a call.
float rounded(float x) {
  constexpr float kShift = 0x1.8p23F;
  return (x + kShift) - kShift;
}

float int4_of(float steps) { return rounded(std::clamp(steps, -8.0F, 7.0F)); }

float block_scale(const Floats& block, DType type) {
  const auto [least, most] = std::minmax_element(block.begin(), block.end());
  const float whole = std::max(*least / -8, *most / 7);
  std::pair<float, float> best{std::numeric_limits<float>::infinity(), representable(whole, type)};
  for (const float clip : kClips) {
    const float scale = representable(whole * clip, type);
    float error = 0;
    for (const float weight : block) {
      const float difference = int4_of(weight / scale) * scale - weight;
      error += difference * difference;
    }
    best = std::min(best, {error, scale});
  }
  return best.second;
}

}  // namespace

float representable(float scale, DType type) {
  if (scale == 0) return 1;
  if (type == DType::float32) return std::max(scale, std::numeric_limits<float>::min());
  const bool is_half = type == DType::float16;
  int exponent = 0;
  std::frexp(std::max(scale, is_half ? 0x1p-14F : std::numeric_limits<float>::min()), &exponent);
  const float step = std::ldexp(1.0F, exponent - (is_half ? 11 : 8));
  return std::ceil(scale / step) * step;
}

CodedWeights coded_by_channel(const Layer& layer, DType type, const Floats& smoothing, const Floats& means,
                              const Floats& least_scales) {
  const Tensor rows = layer.rows();
  const Tensor codes(type, rows.shape());
  const std::int64_t taps = layer.taps();
  const std::int64_t depth = layer.depth();
  const std::int64_t width = depth * taps;
  Floats scales(layer.outputs());
  Floats correction(means.empty() ? 0 : layer.outputs());
  parallel_ranges(layer.outputs(), width, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t row = first; row < end; ++row) {
      float* weights = rows.data<float>() + row * width;
      std::uint8_t* bytes = codes.data<std::uint8_t>() + row * width;
      const std::int64_t start = layer.first_channel(row);
      const auto factor = [&](std::int64_t channel) { return smoothing.empty() ? 1 : smoothing[start + channel]; };
      float largest = 0;
      for (std::int64_t channel = 0; channel < depth; ++channel) {
        for (float& weight : std::span(weights + channel * taps, taps)) {
          weight *= factor(channel);
          largest = std::max(largest, std::abs(weight));
        }
      }
      const float finest = largest / (type == DType::int8 ? 127.0F : 448.0F);
      const float scale =
          representable(std::max(finest, least_scales.empty() ? 0 : least_scales[row]), layer.weights.type());
      double drift = 0;
      for (std::int64_t channel = 0; channel < depth; ++channel) {
        float lost = 0;
        for (std::int64_t at = channel * taps; at < (channel + 1) * taps; ++at) {
          const float steps = weights[at] / scale;
          const float whole = rounded(steps);
          bytes[at] = type == DType::int8 ? static_cast<std::int8_t>(whole) : scalar::to_e4m3(steps);
          if (!means.empty()) lost += steps - (type == DType::int8 ? whole : scalar::from_e4m3(bytes[at]));
        }
        if (!means.empty()) drift += lost * means[start + channel] / factor(channel);
      }
      scales[row] = scale;
      if (!means.empty()) correction[row] = static_cast<float>(drift * scale);
    }
  });
  return {.codes = layer.from_rows(codes),
          .scales = tensor_of(scales, layer.weights.type(), {layer.outputs()}),
          .correction = std::move(correction)};
}

std::optional<CodedWeights> coded_by_block(const Layer& layer) {
  const auto* size = std::find_if(kBlockSizes.begin(), kBlockSizes.end(),
                                  [&](std::int64_t each) { return layer.depth() % each == 0; });
  if (size == kBlockSizes.end()) return std::nullopt;
  const Tensor rows = layer.rows();
  const Tensor codes(DType::int4, rows.shape());
  const std::int64_t taps = layer.taps();
  const Tensor scales(DType::float32, {layer.outputs(), layer.depth() / *size, taps});
  parallel_ranges(scales.size(), *size * std::ssize(kClips), [&](std::int64_t first, std::int64_t end) {
    Floats block(*size);
    for (std::int64_t index = first; index < end; ++index) {
      const std::int64_t start = index / taps * *size * taps + index % taps;
      for (std::int64_t i = 0; i < *size; ++i) block[i] = rows.data<float>()[start + i * taps];
      const float scale = scales.data<float>()[index] = block_scale(block, layer.weights.type());
      for (std::int64_t i = 0; i < *size; ++i) {
        codes.data<std::uint8_t>()[start + i * taps] = static_cast<int>(int4_of(block[i] / scale)) & 0xF;
      }
    }
  });
  return CodedWeights{layer.from_rows(codes), layer.from_rows(converted(scales, layer.weights.type())), *size};
}

}  // namespace ingot::quantize
