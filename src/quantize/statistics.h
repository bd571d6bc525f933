// What the samples show of an activation, gathered one tensor at a time in memory that does not grow with them.
#pragma once

#include "quantize/editor.h"

namespace ingot::quantize {

/// Always holds 0.
struct Range {
  float least = 0;
  float most = 0;

  float size() const { return std::max(-least, most); }
  Range within(float limit) const { return {std::max(least, -limit), std::min(most, limit)}; }
};

class Channels {
 public:
  /// `tensor` is float32. A negative axis counts from the end. False if an element is not finite.
  bool add(const Tensor& tensor, std::int64_t axis);

  std::size_t count() const { return ranges_.size(); }
  bool is_empty() const { return elements_ == 0; }
  const Range& range(std::size_t channel) const { return ranges_[channel]; }
  /// Of all, once each is divided by its factor. There may be no factors.
  Range range(const Floats& factors) const;
  Floats means() const;
  Floats variances() const;

 private:
  std::vector<Range> ranges_;
  std::vector<double> sums_;
  std::vector<double> squares_;
  std::int64_t elements_ = 0;  ///< In each channel.
};

/// Of the elements' sizes, without the zeros, which every scale keeps exact.
class Histogram {
 public:
  explicit Histogram(Range range) : range_(range), counts_(kBins) {}

  /// Each channel is divided by its factor, if there are any.
  void add(const Tensor& tensor, std::int64_t axis, const Floats& factors);

  /// The range to keep. `step_for` gives the step between two codes for a range.
  Range clipped(Calibrator calibrator, const std::function<float(Range)>& step_for) const;

 private:
  static constexpr std::int64_t kBins = 8192;

  float edge(double bin) const { return static_cast<float>(range_.size() * bin / kBins); }
  std::int64_t percentile() const;
  double squared_error(std::int64_t kept, double step) const;
  double divergence(std::int64_t kept, double step) const;

  Range range_;
  std::vector<double> counts_;
};

}  // namespace ingot::quantize
