#include "quantize/statistics.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"

namespace ingot::quantize {
namespace {

constexpr double kClippedShare = 1e-5;
/// A search for the best range tries this many, from the whole down to a sixteenth of it.
constexpr std::int64_t kCandidates = 121;

/// Calls `visit(channel, elements)` for each run of elements of one channel.
void for_each_run(const Tensor& tensor, std::int64_t axis, const auto& visit) {
  const Ints& shape = tensor.shape();
  if (axis < 0) axis += std::ssize(shape);
  const std::int64_t run = element_count(std::span(shape).subspan(axis + 1));
  const std::int64_t channels = shape[axis];
  const float* end = tensor.data<float>() + tensor.size();
  for (const float* at = tensor.data<float>(); at != end;) {
    for (std::int64_t channel = 0; channel < channels; ++channel, at += run) visit(channel, std::span(at, run));
  }
}

}  // namespace

bool Channels::add(const Tensor& tensor, std::int64_t axis) {
  if (tensor.size() == 0) return true;
  const std::int64_t channels = tensor.shape()[axis < 0 ? axis + std::ssize(tensor.shape()) : axis];
  ensure(is_empty() || channels == std::ssize(ranges_), "an activation changed its number of channels");
  ranges_.resize(channels);
  sums_.resize(channels);
  squares_.resize(channels);
  elements_ += tensor.size() / channels;
  for_each_run(tensor, axis, [&](std::int64_t channel, std::span<const float> run) {
    Range range = ranges_[channel];
    double sum = 0;
    double square = 0;
    for (const float x : run) {
      range = {std::min(range.least, x), std::max(range.most, x)};
      sum += x;
      square += static_cast<double>(x) * x;
    }
    ranges_[channel] = range;
    sums_[channel] += sum;
    squares_[channel] += square;
  });
  return std::all_of(squares_.begin(), squares_.end(), [](double square) { return std::isfinite(square); });
}

Range Channels::range(const Floats& factors) const {
  Range all;
  for (std::size_t i = 0; i < count(); ++i) {
    const float factor = factors.empty() ? 1 : factors[i];
    all = {std::min(all.least, ranges_[i].least / factor), std::max(all.most, ranges_[i].most / factor)};
  }
  return all;
}

Floats Channels::means() const {
  Floats means(count());
  for (std::size_t i = 0; i < count(); ++i) means[i] = static_cast<float>(sums_[i] / elements_);
  return means;
}

Floats Channels::variances() const {
  Floats variances(count());
  for (std::size_t i = 0; i < count(); ++i) {
    variances[i] = static_cast<float>(std::max(squares_[i] / elements_ - std::pow(sums_[i] / elements_, 2), 0.0));
  }
  return variances;
}

void Histogram::add(const Tensor& tensor, std::int64_t axis, const Floats& factors) {
  if (range_.size() == 0) return;
  // Zeros are many and would be mispredicted, and doubles would wait for each other.
  std::vector<std::int64_t> counts(kBins);
  const double bins_per_unit = kBins / static_cast<double>(range_.size());
  for_each_run(tensor, axis, [&](std::int64_t channel, std::span<const float> run) {
    const double factor = factors.empty() ? bins_per_unit : bins_per_unit / factors[channel];
    for (const float x : run) {
      counts[static_cast<std::int64_t>(std::min<double>(kBins - 1, std::abs(x) * factor))] += x != 0 ? 1 : 0;
    }
  });
  for (std::int64_t bin = 0; bin < kBins; ++bin) counts_[bin] += static_cast<double>(counts[bin]);
}

std::int64_t Histogram::percentile() const {
  double allowed = kClippedShare * std::accumulate(counts_.begin(), counts_.end(), 0.0);
  std::int64_t kept = kBins;
  for (; kept > 1 && counts_[kept - 1] <= allowed; --kept) allowed -= counts_[kept - 1];
  return kept;
}

double Histogram::squared_error(std::int64_t kept, double step) const {
  double sum = 0;
  for (std::int64_t bin = 0; bin < kBins; ++bin) {
    const double size = static_cast<double>(bin) + 0.5;
    const double excess = size - static_cast<double>(kept);
    sum += counts_[bin] * (excess > 0 ? excess * excess : size < step / 2 ? size * size : step * step / 12);
  }
  return sum;
}

// Kullback and Leibler's, between the clipped sizes and the kept ones spread evenly over the bins of their code.
double Histogram::divergence(std::int64_t kept, double step) const {
  const double total = std::accumulate(counts_.begin(), counts_.end(), 0.0);
  const double clipped = std::accumulate(counts_.begin() + kept, counts_.end(), 0.0);
  // Coarser cells keep a value that recurs, such as a flat background's, from counting as a distribution of its own.
  constexpr std::int64_t kCell = 4;
  const auto count_in = [&](std::int64_t cell) {
    return std::accumulate(counts_.begin() + cell * kCell, counts_.begin() + (cell + 1) * kCell, 0.0);
  };
  const std::int64_t cells = kept / kCell;
  double sum = 0;
  for (std::int64_t first = 0, code = 1; first < cells; ++code) {
    const std::int64_t end = std::min<std::int64_t>(std::llround(static_cast<double>(code) * step / kCell), cells);
    const auto wanted = [&](std::int64_t cell) { return count_in(cell) + (cell == cells - 1 ? clipped : 0); };
    double mass = 0;
    double used = 0;
    for (std::int64_t cell = first; cell < end; ++cell) {
      mass += count_in(cell);
      used += wanted(cell) > 0 ? 1 : 0;
    }
    for (std::int64_t cell = first; cell < end; ++cell) {
      if (wanted(cell) == 0) continue;
      const double spread = std::max(mass, 0.01) / used / std::max(total - clipped, 1.0);
      sum += wanted(cell) / total * std::log(wanted(cell) / total / spread);
    }
    first = end;
  }
  return sum;
}

Range Histogram::clipped(Calibrator calibrator, const std::function<float(Range)>& step_for) const {
  if (calibrator == Calibrator::minmax || range_.size() == 0) return range_;
  if (calibrator == Calibrator::percentile) return range_.within(edge(static_cast<double>(percentile())));
  Range best = range_;
  double lowest = std::numeric_limits<double>::infinity();
  for (std::int64_t candidate = 0; candidate < kCandidates; ++candidate) {
    const std::int64_t kept = kBins - candidate * (kBins - kBins / 16) / (kCandidates - 1);
    const Range range = range_.within(edge(static_cast<double>(kept)));
    const double step = std::max(static_cast<double>(step_for(range)) * kBins / range_.size(), 1.0);
    const double cost = calibrator == Calibrator::entropy ? divergence(kept, step) : squared_error(kept, step);
    if (cost < lowest) std::tie(lowest, best) = std::pair(cost, range);
  }
  return best;
}

}  // namespace ingot::quantize
