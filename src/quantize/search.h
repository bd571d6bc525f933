// Finds few parts of a model to raise, out of many that each add to its error, with a bounded number of runs.
#pragma once

#include <functional>
#include <vector>

namespace ingot::quantize {

/// The model's error with the parts that are set in low precision, and the others raised.
using ErrorOf = std::function<double(const std::vector<bool>& low)>;

/// The parts from the most sensitive on. `error_of` gives squared errors, which about add up.
std::vector<std::size_t> by_sensitivity(std::size_t count, const ErrorOf& error_of);

/// Which parts stay low if as few as will do are raised, in that order. The limit must be met with all raised, and
/// not with none.
std::vector<bool> lowest_within(const std::vector<std::size_t>& order, double limit, const ErrorOf& error_of);

}  // namespace ingot::quantize
