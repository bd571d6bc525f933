// Products by weights that stay compressed in memory.
#if defined(INGOT_CPU_COMPRESSED_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_COMPRESSED_INL
#undef INGOT_CPU_COMPRESSED_INL
#else
#define INGOT_CPU_COMPRESSED_INL
#endif

#include "backends/cpu/simd/convert-inl.h"
#include "backends/cpu/simd/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

// The scales and the weights take four registers beside the sums.
inline constexpr int kCompressedTileRows = kTileRows == 12 ? 12 : 4;
/// With more, it is faster to expand a panel once than in each tile.
inline constexpr std::int64_t kFewRows = 3 * std::int64_t{kCompressedTileRows};

using PanelRow = Vector[2];

template <int kBits>
HWY_INLINE void expand_row(const std::int8_t* codes, const PanelRow& scales, PanelRow& weights) {
  const IntegerVector bytes = load_integers(codes, Whole{});
  if constexpr (kBits == 8) {
    weights[0] = hn::ConvertTo(kFloats, bytes) * scales[0];
    weights[1] = hn::ConvertTo(kFloats, load_integers(codes + kLanes, Whole{})) * scales[1];
  } else {
    weights[0] = hn::ConvertTo(kFloats, hn::ShiftRight<28>(hn::ShiftLeft<28>(bytes))) * scales[0];
    weights[1] = hn::ConvertTo(kFloats, hn::ShiftRight<4>(bytes)) * scales[1];
  }
}

/// Calls `body(k, weights)` for each row of the panel, in order.
template <int kBits, class Body>
HWY_INLINE void for_each_row(const CompressedPanel& panel, const Body& body) {
  constexpr std::int64_t kRowBytes = kPanelWidth * kBits / 8;
  constexpr std::int64_t kBytesAhead = 2048;
  const std::int8_t* codes = panel.codes + panel.start * kRowBytes;
  const float* factors = panel.scales + panel.start / panel.block * kPanelWidth;
  std::int64_t end = panel.block - panel.start % panel.block;
  for (std::int64_t k = 0; k < panel.depth; end += panel.block, factors += kPanelWidth) {
    const PanelRow scales{Whole::load(factors), Whole::load(factors + kLanes)};
    for (const std::int64_t stop = std::min(end, panel.depth); k < stop; ++k, codes += kRowBytes) {
      __builtin_prefetch(codes + kBytesAhead);
      PanelRow weights;
      expand_row<kBits>(codes, scales, weights);
      body(k, weights);
    }
  }
}

template <int kBits>
HWY_FLATTEN void expand_by(CompressedPanel panel, float* target) {
  for_each_row<kBits>(panel, [=](std::int64_t k, const PanelRow& weights) HWY_ATTR {
    Whole::store(weights[0], target + k * kPanelWidth);
    Whole::store(weights[1], target + k * kPanelWidth + kLanes);
  });
}

inline void expand(const CompressedPanel& panel, float* target) {
  (panel.bits == 8 ? expand_by<8> : expand_by<4>)(panel, target);
}

template <int kBits, int kRows>
HWY_FLATTEN void multiply_compressed_tile(const Product& product, CompressedPanel panel) {
  // A lone row takes turns between two sums, to hide their latency.
  Sums<kRows, 2> sums;
  PanelRow resting{all(0), all(0)};
#pragma GCC unroll 12
  for (int r = 0; r < kRows; ++r) sums[r][0] = sums[r][1] = all(0);
  const float* const left = product.left;
  const std::int64_t stride = product.left_stride;
  for_each_row<kBits>(panel, [&](std::int64_t k, const PanelRow& weights) HWY_ATTR {
#pragma GCC unroll 12
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 2
      for (int v = 0; v < 2; ++v) {
        const Vector sum = hn::MulAdd(all(left[r * stride + k]), weights[v], sums[r][v]);
        sums[r][v] = kRows == 1 ? resting[v] : sum;
        if (kRows == 1) resting[v] = sum;
      }
    }
  });

  float totals[kRows][kPanelWidth];
#pragma GCC unroll 12
  for (int r = 0; r < kRows; ++r) {
    Whole::store(sums[r][0] + resting[0], totals[r]);
    Whole::store(sums[r][1] + resting[1], totals[r] + kLanes);
  }
  for (int r = 0; r < kRows; ++r) {
    for_each_vector(product.columns, [&](std::int64_t i, auto lanes) HWY_ATTR {
      Vector y = lanes.load(totals[r] + i);
      if (product.bias != nullptr) y = y + lanes.load(product.bias + i);
      if (product.addend != nullptr) y = y + lanes.load(product.addend + r * product.result_stride + i);
      lanes.store(product.relu ? relu(y) : y, product.result + r * product.result_stride + i);
    });
  }
}

template <int... kIndex>
auto compressed_tile_kernel(std::int64_t rows, int bits, std::integer_sequence<int, kIndex...> /*rows*/) {
  static constexpr void (*kTable[][2])(const Product&, CompressedPanel) = {
      {multiply_compressed_tile<4, kIndex + 1>, multiply_compressed_tile<8, kIndex + 1>}...};
  return kTable[rows - 1][bits / 8];
}

inline void multiply_few_rows(const Product& product, const CompressedPanel& panel) {
  Product tile = product;
  std::int64_t rows = product.rows;
  for (std::int64_t tiles = (rows + kCompressedTileRows - 1) / kCompressedTileRows; tiles > 0; --tiles) {
    tile.rows = rows / tiles;
    compressed_tile_kernel(tile.rows, panel.bits, std::make_integer_sequence<int, kCompressedTileRows>())(tile, panel);
    rows -= tile.rows;
    tile.left += tile.rows * tile.left_stride;
    tile.result += tile.rows * tile.result_stride;
    if (tile.addend != nullptr) tile.addend += tile.rows * tile.result_stride;
  }
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
