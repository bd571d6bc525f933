#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/simd/kernels.h"
#include "ir/graph.h"

namespace ingot::cpu {

inline constexpr std::size_t kMostWindowAxes = 3;

struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  bool operator==(const Range&) const = default;
};

/// A window along one spatial axis.
struct WindowAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;

  /// Where in the input a tap of the window at `position` lies.
  std::int64_t source(std::int64_t position, std::int64_t tap) const {
    return position * stride + tap * dilation - before;
  }
  bool contains(std::int64_t source) const { return source >= 0 && source < input; }

  /// The taps of that window that are not in the padding.
  Range taps(std::int64_t position) const {
    Range range{0, size};
    while (range.begin < range.end && source(position, range.begin) < 0) ++range.begin;
    while (range.begin < range.end && source(position, range.end - 1) >= input) --range.end;
    return range;
  }
};

/// The window of a Conv or a WindowReduce at concrete sizes. Missing axes have size 1.
struct Geometry {
  Geometry(const ir::Node& node, const ir::Window& window, const Bindings& bindings);

  std::int64_t tap_count() const { return z.size * y.size * x.size; }
  /// The lines along x in the result.
  std::int64_t line_count() const { return batch * z.output * y.output; }

  /// The first pixel of the input's line that a line of the result reads at these taps; -1 if that is padding.
  std::int64_t source_line(std::int64_t line, std::int64_t z_tap, std::int64_t y_tap) const {
    const std::int64_t y_source = y.source(line % y.output, y_tap);
    const std::int64_t z_source = z.source(line / y.output % z.output, z_tap);
    if (!y.contains(y_source) || !z.contains(z_source)) return -1;
    return ((line / y.output / z.output * z.input + z_source) * y.input + y_source) * x.input;
  }

  /// Calls `body(pixels, tap count)` for each run of a line's pixels whose windows have the same taps, with those of
  /// its first pixel in `taps`.
  template <class Body>
  void for_each_run(std::int64_t line, Tap* taps, const Body& body) const {
    for (Range pixels; pixels.begin < x.output; pixels.begin = pixels.end) {
      const Range inside = x.taps(pixels.begin);
      while (pixels.end < x.output && x.taps(pixels.end) == inside) ++pixels.end;
      body(pixels, list_taps(line, pixels.begin, inside, taps));
    }
  }
  std::int64_t list_taps(std::int64_t line, std::int64_t position, const Range& inside, Tap* taps) const;

  std::int64_t batch = 0;
  std::int64_t channels = 0;  ///< Of the input.
  WindowAxis z;
  WindowAxis y;
  WindowAxis x;
};

/// Of a Conv or a WindowReduce.
const ir::Window& window_of(const ir::Node& node);

bool is_depthwise(const ir::Node& node);
/// Whether it is a Conv of floats, in one group, each pixel of whose result reads that pixel of its input.
bool is_pointwise_convolution(const ir::Node& node);

/// A depthwise convolution's weights as [taps, channels].
Tensor packed_filters(const Tensor& weights);

}  // namespace ingot::cpu
