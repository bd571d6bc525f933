#include "quantize/smoothing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ingot::quantize {
namespace {

/// A factor is activation^strength / weight^(1 - strength), for the largest of each in the channel.
constexpr std::array kStrengths{0.35F, 0.5F, 0.65F, 0.8F};
/// Smoothing must leave at most this share of the squared error. A lesser gain is more likely a fit to the samples.
constexpr double kMostLeft = 0.5;
/// A channel that the samples left quiet may not be quiet later, so none counts as smaller than this share of the mean.
constexpr float kQuietest = 0.25F;

/// For each output channel and each of its input channels, the largest weight among the taps.
struct Peaks {
  const Layer* layer = nullptr;
  Floats values;
};

void raise_to_floor(Floats& sizes) {
  const double mean = std::accumulate(sizes.begin(), sizes.end(), 0.0) / static_cast<double>(sizes.size());
  for (float& size : sizes) size = mean == 0 ? 1 : std::max(size, static_cast<float>(mean) * kQuietest);
}

class Estimate {
 public:
  Estimate(const Channels& channels, const std::vector<const Layer*>& layers)
      : variances_(channels.variances()), energies_(channels.count()), largest_(channels.count()) {
    for (const Layer* layer : layers) {
      const Tensor rows = layer->rows();
      const std::int64_t depth = layer->depth();
      const std::int64_t taps = layer->taps();
      Floats& peaks = peaks_.emplace_back(layer, Floats(layer->outputs() * depth)).values;
      for (std::int64_t row = 0; row < layer->outputs(); ++row) {
        const std::int64_t start = layer->first_channel(row);
        for (std::int64_t channel = 0; channel < depth; ++channel) {
          float& peak = peaks[row * depth + channel];
          for (const float weight : std::span(rows.data<float>() + (row * depth + channel) * taps, taps)) {
            peak = std::max(peak, std::abs(weight));
            energies_[start + channel] += static_cast<double>(weight) * weight;
          }
          largest_[start + channel] = std::max(largest_[start + channel], peak);
        }
      }
    }
  }

  const Floats& largest_weights() const { return largest_; }

  /// Proportional to the sum over the results' channels of their errors' variances, if roundings are independent.
  double error(const Floats& factors, double step) const {
    double sum = 0;
    for (std::size_t i = 0; i < factors.size(); ++i) sum += std::pow(step * factors[i], 2) * energies_[i];
    for (const auto& [layer, peaks] : peaks_) {
      const std::int64_t depth = layer->depth();
      std::vector<double> powers(layer->groups);
      for (std::size_t i = 0; i < factors.size(); ++i) powers[i / depth] += variances_[i] / std::pow(factors[i], 2);
      for (std::int64_t row = 0; row < layer->outputs(); ++row) {
        const std::int64_t start = layer->first_channel(row);
        float largest = 0;
        for (std::int64_t i = 0; i < depth; ++i)
          largest = std::max(largest, peaks[row * depth + i] * factors[start + i]);
        sum += std::pow(largest / 127.0, 2) * powers[start / depth] * static_cast<double>(layer->taps());
      }
    }
    return sum;
  }

 private:
  Floats variances_;
  std::vector<double> energies_;  ///< The sum of the squares of each channel's weights.
  Floats largest_;
  std::vector<Peaks> peaks_;
};

}  // namespace

Floats smoothing_for(const Channels& channels, const std::vector<const Layer*>& layers,
                     const std::function<float(Range)>& step_for) {
  const Estimate estimate(channels, layers);
  Floats activations(channels.count());
  for (std::size_t i = 0; i < activations.size(); ++i) activations[i] = channels.range(i).size();
  Floats weights = estimate.largest_weights();
  raise_to_floor(activations);
  raise_to_floor(weights);

  const auto error = [&](const Floats& factors) { return estimate.error(factors, step_for(channels.range(factors))); };
  Floats best;
  double lowest = kMostLeft * error(Floats(channels.count(), 1));
  for (const float strength : kStrengths) {
    Floats factors(channels.count());
    for (std::size_t i = 0; i < factors.size(); ++i) {
      factors[i] = std::pow(activations[i], strength) / std::pow(weights[i], 1 - strength);
    }
    // So that no channel grows, which might take it past the range of 16 bits.
    const float smallest = *std::min_element(factors.begin(), factors.end());
    for (float& factor : factors) factor /= smallest;
    if (const double left = error(factors); left < lowest) std::tie(lowest, best) = std::pair(left, factors);
  }
  return best;
}

}  // namespace ingot::quantize
