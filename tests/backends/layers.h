// Layers with seeded weights that keep the size of their values.
#pragma once

#include <algorithm>
#include <cmath>

#include "backends/case.h"

namespace ingot::testing {

inline double inverse_root(std::int64_t count) {
  return 1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(count, 1)));
}

inline ir::Value biased(Model& m, ir::Value x) { return x + m.weight({x.dim(-1).constant()}); }

inline ir::Value project(Model& m, ir::Value x, std::int64_t width) {
  const std::int64_t depth = x.dim(-1).constant();
  return matmul(x, m.weight({depth, width}, inverse_root(depth)));
}

inline ir::Value linear(Model& m, ir::Value x, std::int64_t width) { return biased(m, project(m, x, width)); }

inline ir::Value filters(Model& m, ir::Value x, std::int64_t channels, const ir::Window& window, std::int64_t groups) {
  Ints shape = window.size;
  shape.push_back(x.dim(-1).constant() / groups);
  const double scale = inverse_root(element_count(shape));
  shape.insert(shape.begin(), channels);
  return m.weight(shape, scale);
}

inline ir::Value convolve(Model& m, ir::Value x, std::int64_t channels, const ir::Window& window,
                          std::int64_t groups = 1) {
  return conv(x, filters(m, x, channels, window, groups), {.window = window, .groups = groups});
}

}  // namespace ingot::testing
