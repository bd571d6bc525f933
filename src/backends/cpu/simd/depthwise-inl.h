// Depthwise convolution for the usual windows. Each input is loaded once for all the sums along a line that it is in.
#if defined(INGOT_CPU_DEPTHWISE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_DEPTHWISE_INL
#undef INGOT_CPU_DEPTHWISE_INL
#else
#define INGOT_CPU_DEPTHWISE_INL
#endif

#include "backends/cpu/simd/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

template <int kWidth, int kStride, int kPixels>
HWY_INLINE void convolve_pixels(const DepthwiseLine& line, std::int64_t pixel, std::int64_t channel) {
  Vector sums[kPixels];
#pragma GCC unroll 8
  for (int p = 0; p < kPixels; ++p) sums[p] = Whole::load(line.bias + channel);

  const float* input = line.input + pixel * kStride * kPanelWidth + channel;
  const float* weights = line.weights + channel;
  for (std::int64_t count = line.window_lines; count > 0; --count) {
    Vector taps[kWidth];
#pragma GCC unroll 7
    for (int t = 0; t < kWidth; ++t) taps[t] = Whole::load(weights + t * kPanelWidth);
#pragma GCC unroll 21
    for (int i = 0; i < (kPixels - 1) * kStride + kWidth; ++i) {
      const Vector x = Whole::load(input + i * kPanelWidth);
#pragma GCC unroll 8
      for (int p = 0; p < kPixels; ++p) {
        if (const int t = i - p * kStride; t >= 0 && t < kWidth) add_product(sums[p], x, taps[t]);
      }
    }
    input += line.line_stride;
    weights += kWidth * kPanelWidth;
  }

#pragma GCC unroll 8
  for (int p = 0; p < kPixels; ++p) Whole::store(sums[p], line.result + (pixel + p) * kPanelWidth + channel);
}

template <int kWidth, int kStride, int kPixels>
void convolve_line(const DepthwiseLine& arguments) {
  const DepthwiseLine line = arguments;
  for (std::int64_t pixel = 0; pixel < line.pixels; pixel += kPixels) {
    for (std::int64_t channel = 0; channel < line.channels; channel += kLanes)
      convolve_pixels<kWidth, kStride, kPixels>(line, pixel, channel);
#pragma GCC unroll 8
    for (int p = 0; p < kPixels; ++p) {
      for (std::int64_t i = 0; i < kPanelWidth; i += kLineFloats)
        __builtin_prefetch(line.ahead + (pixel + p) * line.ahead_stride + i, 1);
    }
  }
}

template <int kWidth>
DepthwiseKernel depthwise_of_width(std::int64_t stride, std::int64_t pixels) {
  if (stride == 1) return pixels == 7 ? convolve_line<kWidth, 1, 7> : convolve_line<kWidth, 1, 8>;
  if (stride == 2) return pixels == 7 ? convolve_line<kWidth, 2, 7> : convolve_line<kWidth, 2, 8>;
  return nullptr;
}

inline DepthwiseKernel find_depthwise(std::int64_t width, std::int64_t stride, std::int64_t pixels) {
  if (width == 3) return depthwise_of_width<3>(stride, pixels);
  if (width == 5) return depthwise_of_width<5>(stride, pixels);
  return width == 7 ? depthwise_of_width<7>(stride, pixels) : nullptr;
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
