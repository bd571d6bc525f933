#include "quantize/search.h"

#include <algorithm>
#include <numeric>
#include <queue>

namespace ingot::quantize {
namespace {

/// Each takes two runs.
constexpr int kMostSplits = 24;

struct Group {
  double error = 0;
  std::size_t first = 0;
  std::size_t end = 0;

  bool operator<(const Group& other) const { return error < other.error; }
};

}  // namespace

// The run of parts with the largest error is halved again and again, so the runs go where the error is.
std::vector<std::size_t> by_sensitivity(std::size_t count, const ErrorOf& error_of) {
  const double floor = error_of(std::vector<bool>(count));
  std::vector<double> errors(count);
  std::priority_queue<Group> groups;
  if (count > 1) groups.push({.end = count});
  for (int split = 0; split < kMostSplits && !groups.empty(); ++split) {
    const Group whole = groups.top();
    groups.pop();
    const std::size_t middle = std::midpoint(whole.first, whole.end);
    for (Group half : {Group{0, whole.first, middle}, Group{0, middle, whole.end}}) {
      std::vector<bool> low(count);
      for (std::size_t i = half.first; i < half.end; ++i) low[i] = true;
      half.error = error_of(low) - floor;
      const std::size_t size = half.end - half.first;
      std::fill_n(&errors[half.first], size, half.error / static_cast<double>(size));
      if (size > 1) groups.push(half);
    }
  }
  std::vector<std::size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) { return errors[a] > errors[b]; });
  return order;
}

std::vector<bool> lowest_within(const std::vector<std::size_t>& order, double limit, const ErrorOf& error_of) {
  const auto low_without = [&](std::size_t raised) {
    std::vector<bool> low(order.size(), true);
    for (std::size_t i = 0; i < raised; ++i) low[order[i]] = false;
    return low;
  };
  std::size_t too_few = 0;
  std::size_t enough = order.size();
  while (enough - too_few > 1) {
    const std::size_t middle = std::midpoint(too_few, enough);
    (error_of(low_without(middle)) <= limit ? enough : too_few) = middle;
  }
  return low_without(enough);
}

}  // namespace ingot::quantize
