#include "backends/cpu/grid.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "backends/cpu/tactics.h"

namespace ingot::cpu {

// Fetching a row, or a column of weights, costs about as much as computing a few more.
Grid::Grid(int threads, const GridSizes& sizes)
    : sizes_(sizes),
      panels_(divide_up(sizes.columns, sizes.panel_width)),
      down_(divide_up(sizes.rows, sizes.most_rows)) {
  constexpr std::int64_t kRowCost = 12;
  constexpr std::int64_t kColumnCost = 12;
  constexpr std::int64_t kProductsWorthThreads = 1 << 17;
  const std::int64_t width = sizes.panel_width;
  if (sizes.matrices * (sizes.rows + kColumnCost) * sizes.steps * panels_ * width < kProductsWorthThreads) return;

  const std::int64_t least_down = down_;
  std::int64_t best_cost = std::numeric_limits<std::int64_t>::max();
  for (std::int64_t across = 1; across <= std::min<std::int64_t>(panels_, threads); ++across) {
    const std::int64_t rounds = divide_up(sizes.matrices * across * least_down, threads);
    const std::int64_t down = std::min(sizes.rows, rounds * threads / (sizes.matrices * across));
    const std::int64_t cost =
        rounds * (divide_up(sizes.rows, down) + kColumnCost) * (divide_up(panels_, across) * width + kRowCost);
    if (cost < best_cost) std::tie(best_cost, down_, across_) = std::tuple(cost, down, across);
  }
}

std::int64_t Grid::most_rows() const { return divide_up(sizes_.rows, down_); }

Block Grid::block(std::int64_t index) const {
  const std::int64_t across = index % across_;
  const std::int64_t down = index / across_ % down_;
  const std::int64_t row = sizes_.rows * down / down_;
  return {.matrix = index / across_ / down_,
          .row = row,
          .rows = sizes_.rows * (down + 1) / down_ - row,
          .column = panels_ * across / across_ * sizes_.panel_width,
          .end = std::min(panels_ * (across + 1) / across_ * sizes_.panel_width, sizes_.columns)};
}

}  // namespace ingot::cpu
