// The matrix product, one tile of registers at a time.
#if defined(INGOT_CPU_PRODUCT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_PRODUCT_INL
#undef INGOT_CPU_PRODUCT_INL
#else
#define INGOT_CPU_PRODUCT_INL
#endif

#include <array>
#include <utility>

#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

// Two vectors of sums for each row fill three quarters of the registers, of which AVX-512 and Arm have 32.
inline constexpr int kTileRows = kLanes == 16 || HWY_ARCH_ARM_A64 ? 12 : 6;
inline constexpr std::int64_t kPanelWidth = 2 * kLanes;
/// The steps of depth between two prefetches.
inline constexpr std::int64_t kPrefetchDepth = 4;

/// A tile's place in a product, and its share of the panels that come next.
struct Tile {
  std::int64_t row = 0;
  std::int64_t column = 0;
  const float* ahead = nullptr;
  std::int64_t ahead_step = 0;
};

template <int kRows, int kVectors>
using Sums = Vector[kRows][kVectors];

/// Where a tile is in the rows of its left operand. One register and a scaled stride reach three of them.
template <int kRows>
class LeftRows {
 public:
  HWY_INLINE LeftRows(const float* first, std::int64_t stride) : stride_(stride) {
#pragma GCC unroll 4
    for (int base = 0; base < kBases; ++base) bases_[base] = first + base * std::int64_t{3} * stride;
  }

  HWY_INLINE const float* operator[](int row) const { return bases_[row / 3] + row % 3 * stride_; }

  // Were the addresses not hidden from it, GCC would keep an offset on the stack for each row and unrolled step.
  HWY_INLINE void advance(std::int64_t steps) {
#pragma GCC unroll 4
    for (const float*& base : bases_) {
      base += steps;
      asm("" : "+r"(base));
    }
  }

 private:
  static constexpr int kBases = (kRows + 2) / 3;

  const float* bases_[kBases];
  std::int64_t stride_;
};

template <int kSteps, int kRows, int kVectors>
HWY_INLINE void accumulate(Sums<kRows, kVectors>& sums, LeftRows<kRows>& left, const float*& right,
                           std::int64_t panel_stride) {
#pragma GCC unroll 4
  for (int k = 0; k < kSteps; ++k, right += kPanelWidth) {
    Vector weights[kVectors];
#pragma GCC unroll 12
    for (int r = 0; r < kRows; ++r) {
      const Vector x = all(left[r][k]);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        if (r == 0) weights[v] = Whole::load(right + v / 2 * panel_stride + v % 2 * kLanes);
        add_product(sums[r][v], x, weights[v]);
      }
    }
  }
  left.advance(kSteps);
}

template <int kRows, int kVectors>
HWY_INLINE void finish(const Sums<kRows, kVectors>& sums, const Product& product, const Tile& tile) {
  const std::int64_t stride = product.result_stride;
  const std::int64_t start = tile.row * stride + tile.column;
  float* const result = product.result + start;
  const float* const addend = product.addend != nullptr ? product.addend + start : nullptr;
  const bool has_relu = product.relu;
#pragma GCC unroll 12
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      Vector y = sums[r][v];
      if (addend != nullptr) y = y + Whole::load(addend + r * stride + v * kLanes);
      Whole::store(has_relu ? relu(y) : y, result + r * stride + v * kLanes);
    }
  }
}

template <int kRows, int kVectors>
HWY_INLINE void multiply_tile(const Product& product, const Tile& tile) {
  Sums<kRows, kVectors> sums;
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    const Vector bias = product.bias != nullptr ? Whole::load(product.bias + tile.column + v * kLanes) : all(0);
#pragma GCC unroll 12
    for (int r = 0; r < kRows; ++r) sums[r][v] = bias;
  }

  LeftRows<kRows> left(product.left + tile.row * product.left_stride, product.left_stride);
  const std::int64_t panel_stride = product.panel_stride;
  const float* right = product.right + tile.column / kPanelWidth * panel_stride;
  const float* ahead = tile.ahead;
  const std::int64_t ahead_step = tile.ahead_step;
  std::int64_t depth = product.depth;
  for (; depth >= kPrefetchDepth; depth -= kPrefetchDepth, ahead += ahead_step) {
    __builtin_prefetch(ahead, 0, 2);
    accumulate<kPrefetchDepth, kRows, kVectors>(sums, left, right, panel_stride);
  }
  for (; depth > 0; --depth) accumulate<1, kRows, kVectors>(sums, left, right, panel_stride);
  finish<kRows, kVectors>(sums, product, tile);
}

HWY_INLINE void prefetch_tile(const float* matrix, std::int64_t stride, const Tile& tile, std::int64_t rows) {
  const float* line = matrix + tile.row * stride + tile.column;
#pragma GCC unroll 12
  for (std::int64_t row = 0; row < rows; ++row, line += stride) {
    for (std::int64_t i = 0; i < kPanelWidth; i += kLineFloats) __builtin_prefetch(line + i);
  }
}

/// Tiles of one size, from `first` up to a row and a column.
struct Tiles {
  Tile first;
  std::int64_t end_row = 0;
  std::int64_t end_column = 0;
};

// The product is copied, so that the compiler knows that no store changes it.
template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(const Product& arguments, const Tiles& tiles) {
  const Product product = arguments;
  const std::int64_t share = tiles.first.ahead_step * (product.depth / kPrefetchDepth);
  const std::int64_t end_row = tiles.end_row;
  const std::int64_t end_column = tiles.end_column;
  for (Tile start = tiles.first; start.row < end_row; start.row += kRows, start.ahead += share) {
    for (Tile tile = start; tile.column < end_column;
         tile.column += kVectors * kLanes, tile.ahead += product.panel_stride) {
      if (kVectors <= 2 && !product.is_result_cached) {
        prefetch_tile(product.result, product.result_stride, tile, kRows);
        if (product.addend != nullptr) prefetch_tile(product.addend, product.result_stride, tile, kRows);
      }
      multiply_tile<kRows, kVectors>(product, tile);
    }
  }
}

using TileKernel = void (*)(const Product&, const Tiles&);

template <int... kIndex>
TileKernel tile_kernel(std::int64_t rows, std::int64_t columns, std::integer_sequence<int, kIndex...> /*rows*/) {
  static constexpr TileKernel kTable[][2] = {{multiply_tiles<kIndex + 1, 1>, multiply_tiles<kIndex + 1, 2>}...};
  return kTable[rows - 1][columns > kLanes ? 1 : 0];
}

inline TileKernel tile_kernel(std::int64_t rows, std::int64_t columns) {
  return tile_kernel(rows, columns, std::make_integer_sequence<int, kTileRows>());
}

/// A tile whose columns end inside a vector goes through a copy that is wide enough.
inline void multiply_ragged_tile(const Product& product, const Tile& tile, std::int64_t rows, std::int64_t columns) {
  float bias[kPanelWidth] = {};
  float result[kTileRows * kPanelWidth] = {};
  const auto copy_row = [&](const float* source, float* target) HWY_ATTR {
    for_each_vector(columns,
                    [&](std::int64_t i, auto lanes) HWY_ATTR { lanes.store(lanes.load(source + i), target + i); });
  };
  const auto place = [&](std::int64_t row) { return (tile.row + row) * product.result_stride + tile.column; };

  if (product.bias != nullptr) copy_row(product.bias + tile.column, bias);
  if (product.addend != nullptr) {
    for (std::int64_t row = 0; row < rows; ++row) copy_row(product.addend + place(row), result + row * kPanelWidth);
  }
  const Product wide{.depth = product.depth,
                     .left = product.left + tile.row * product.left_stride,
                     .left_stride = product.left_stride,
                     .right = product.right + tile.column / kPanelWidth * product.panel_stride,
                     .result = result,
                     .result_stride = kPanelWidth,
                     .bias = bias,
                     .addend = result,
                     .relu = product.relu,
                     .is_result_cached = true};
  tile_kernel(rows, columns)(wide, {{.ahead = tile.ahead, .ahead_step = tile.ahead_step}, 1, 1});
  for (std::int64_t row = 0; row < rows; ++row) copy_row(result + row * kPanelWidth, product.result + place(row));
}

/// All the columns of tiles of `rows` rows. One or two rows hide the latency of their sums only across several panels.
inline void multiply_rows(const Product& product, Tiles tiles, std::int64_t rows) {
  const auto take = [&](TileKernel kernel, std::int64_t width) {
    tiles.end_column = product.columns - product.columns % width;
    if (tiles.first.column < tiles.end_column) kernel(product, tiles);
    tiles.first.ahead += (tiles.end_column - tiles.first.column) / kPanelWidth * product.panel_stride;
    tiles.first.column = tiles.end_column;
  };
  if (rows == 1) take(multiply_tiles<1, 8>, 8 * kLanes);
  if (rows == 2) take(multiply_tiles<2, 4>, 4 * kLanes);
  take(tile_kernel(rows, kPanelWidth), kPanelWidth);
  const std::int64_t left = product.columns - tiles.first.column;
  if (left == 0) return;
  if (left == kLanes) return take(tile_kernel(rows, kLanes), kLanes);
  for (Tile tile = tiles.first; tile.row < tiles.end_row; tile.row += rows)
    multiply_ragged_tile(product, tile, rows, left);
}

// The rows are shared evenly between the tiles, since a tile of one or two cannot hide the latency of its sums.
inline void multiply(const Product& product) {
  if (product.rows == 0) return;
  const std::int64_t tiles = (product.rows + kTileRows - 1) / kTileRows;
  const std::int64_t rows = product.rows / tiles;
  const std::int64_t taller = product.rows % tiles;
  Tile first{.ahead = product.next_right != nullptr ? product.next_right : product.right,
             .ahead_step = std::min(kLineFloats, (kPrefetchDepth * kPanelWidth + tiles - 1) / tiles)};
  if (taller > 0) multiply_rows(product, {first, taller * (rows + 1)}, rows + 1);
  first.row = taller * (rows + 1);
  first.ahead += taller * first.ahead_step * (product.depth / kPrefetchDepth);
  multiply_rows(product, {first, product.rows}, rows);
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
