// Holds a model to `max_error`: quantised layers return to floats, and if 16 bits are too few, layers return to FP32.
#pragma once

#include "quantize/recipe.h"

namespace ingot::quantize {

class Limit {
 public:
  /// Runs the samples through the original, in FP32.
  Limit(const Survey& original, const Options& options);

  /// Changes the choice until the relative L2 error of each float output on each sample is within the limit. Returns
  /// remarks on what was raised.
  std::vector<std::string> meet(const Survey& survey, const Recipe& recipe, Choice& choice) const;

 private:
  class Search;

  const Options& options_;
  std::vector<std::vector<Tensor>> expected_;  ///< By sample.
};

}  // namespace ingot::quantize
