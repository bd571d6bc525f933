// The inner loops over float32, compiled by Highway for each instruction set and chosen when the back end opens.
#pragma once

#include <cstdint>

#include "ir/ops.h"

namespace ingot::cpu {

/// In a line of the cache.
inline constexpr std::int64_t kLineFloats = 16;

/// A scalar function over dense arrays. The result may be one of the operands.
using MapKernel = void (*)(const void* const* operands, void* result, std::int64_t count);

/// result = left * right + bias + addend, where `right` is in panels: [panel][depth][Kernels::panel_width].
struct Product {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  const float* left = nullptr;
  std::int64_t left_stride = 0;
  const float* right = nullptr;
  std::int64_t panel_stride = 0;
  float* result = nullptr;
  std::int64_t result_stride = 0;
  const float* bias = nullptr;    ///< One for each column, or null.
  const float* addend = nullptr;  ///< Laid out as the result, which it may be; or null.
  bool relu = false;
  const float* next_right = nullptr;  ///< The panels to bring into the cache meanwhile, or null.
  bool is_result_cached = false;
};

/// Of at most a panel's width.
struct PanelCopy {
  const float* source = nullptr;
  std::int64_t source_stride = 0;
  float* target = nullptr;
  std::int64_t target_stride = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  float* sums = nullptr;  ///< If not null, each column is added to its own.
};

/// Rows of a panel as codes, with a row of scales for each `block` of them. With 4 bits, a row's first half is in the
/// low bits of its bytes.
struct CompressedPanel {
  const std::int8_t* codes = nullptr;
  int bits = 8;
  const float* scales = nullptr;
  std::int64_t block = 1;
  std::int64_t start = 0;
  std::int64_t depth = 0;
};

/// The softmax of `scale * input + bias`. The result may be the input.
struct SoftmaxRow {
  const float* input = nullptr;
  float* result = nullptr;
  std::int64_t length = 0;
  bool log = false;
  float scale = 1;
  const float* bias = nullptr;
  bool has_room = false;  ///< Whether input and result go on to a whole vector. What is past the length is spoilt.
};

struct NormRow {
  const float* input = nullptr;
  float* result = nullptr;
  std::int64_t length = 0;
  float epsilon = 0;
  bool centre = true;
};

/// One position of a window, as offsets in the input and in the weights.
struct Tap {
  std::int64_t input = 0;
  std::int64_t weight = 0;
};

/// Neighbouring pixels of a channels-last result whose windows have the same taps.
struct WindowRun {
  enum class Kind : std::uint8_t { max, sum, weighted_sum };

  Kind kind = Kind::sum;
  const float* input = nullptr;
  std::int64_t input_step = 0;  ///< From one pixel's window to the next.
  const Tap* taps = nullptr;
  std::int64_t tap_count = 0;
  const float* weights = nullptr;
  const float* bias = nullptr;  ///< May be null.
  float* result = nullptr;
  std::int64_t pixels = 0;
  std::int64_t channels = 0;
};

/// One line of a depthwise convolution over one panel of channels. All is [pixel or tap][Kernels::panel_width].
struct DepthwiseLine {
  const float* input = nullptr;  ///< With its padding written out.
  std::int64_t line_stride = 0;
  std::int64_t window_lines = 0;
  const float* weights = nullptr;
  const float* bias = nullptr;
  float* result = nullptr;
  std::int64_t pixels = 0;       ///< A multiple of those that the kernel takes at once.
  std::int64_t channels = 0;     ///< Those after them may be left out.
  const float* ahead = nullptr;  ///< For each pixel, a panel of floats to bring into the cache meanwhile.
  std::int64_t ahead_stride = 0;
};

using DepthwiseKernel = void (*)(const DepthwiseLine& line);

/// Winograd's method gives a square tile of a 3x3 convolution's result from a patch of its input, by one product at
/// each of the patch's points.
inline constexpr int kWinogradTile = 4;
inline constexpr int kWinogradPatch = 6;
inline constexpr int kWinogradPoints = kWinogradPatch * kWinogradPatch;

/// An array for each point.
struct Points {
  float* data = nullptr;
  std::int64_t stride = 0;
};

/// The part of a tile that lies in the result, for at most one panel of channels.
struct WinogradResult {
  float* result = nullptr;
  std::int64_t pixel_stride = 0;
  std::int64_t line_stride = 0;
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t channels = 0;
  const float* bias = nullptr;  ///< These three are as in a Product.
  const float* addend = nullptr;
  bool relu = false;
};

struct WinogradKernels {
  /// Writes whole vectors. `pixels` are the patch's, by lines, and are read from channel `first` on.
  void (*transform_patch)(const float* const* pixels, std::int64_t first, std::int64_t channels,
                          Points target) = nullptr;
  /// `count` floats of a panel at each of the nine taps.
  void (*transform_filters)(const float* taps, std::int64_t tap_stride, std::int64_t count, Points target) = nullptr;
  /// `sizes` has a vector for each pixel of a whole tile, which keeps the largest magnitudes of its sums.
  void (*restore_tile)(Points sums, const WinogradResult& tile, float* sizes) = nullptr;
  /// Whether by those `sizes` the tile is finite, and no pixel is so small that the others' rounding would swamp it.
  bool (*is_even)(const float* sizes, std::int64_t height, std::int64_t width) = nullptr;
};

/// The end of a recurrent step for one sequence. `gates` has the sums of all the gates in a row, each `size` long.
struct RecurrentStep {
  const float* gates = nullptr;
  std::int64_t size = 0;
  float* hidden = nullptr;
  float* held = nullptr;  ///< An LSTM's cell; for a GRU, what its reset gate scales and its last gate adds, or null.
};

struct Kernels {
  const char* instruction_set = "";
  std::int64_t lanes = 0;
  /// The part of a product that is held in registers.
  std::int64_t tile_rows = 0;
  std::int64_t panel_width = 0;
  /// Up to here `multiply_few_rows` is faster than `expand` and `multiply`.
  std::int64_t few_rows = 0;

  /// Null for a function that has no vector form.
  MapKernel (*find_map)(ir::Fn function) = nullptr;
  MapKernel (*find_cast)(DType from, DType to) = nullptr;
  MapKernel (*find_quantize)(DType to) = nullptr;
  void (*multiply)(const Product& product) = nullptr;
  void (*expand)(const CompressedPanel& panel, float* target) = nullptr;
  /// By `panel`, which takes the place of the product's right operand.
  void (*multiply_few_rows)(const Product& product, const CompressedPanel& panel) = nullptr;
  /// False if the results are NaN.
  bool (*softmax)(const SoftmaxRow& row) = nullptr;
  void (*norm)(const NormRow& row) = nullptr;
  /// Combines each column of a dense matrix into the total that is there. `mean` is taken as `sum`.
  void (*reduce_columns)(ir::Reduction reduction, const float* matrix, std::int64_t rows, std::int64_t columns,
                         float* totals) = nullptr;
  void (*copy_panel)(const PanelCopy& copy) = nullptr;
  void (*slide)(const WindowRun& run) = nullptr;
  /// For a window of this width and stride, with 7 or 8 pixels at once. Null if there is none.
  DepthwiseKernel (*find_depthwise)(std::int64_t width, std::int64_t stride, std::int64_t pixels) = nullptr;
  WinogradKernels winograd = {};
  void (*lstm_step)(const RecurrentStep& step) = nullptr;
  void (*gru_step)(const RecurrentStep& step) = nullptr;
};

/// For the best instruction set that this processor has.
Kernels best_kernels();

/// The total of no elements.
float neutral_value(ir::Reduction reduction);

}  // namespace ingot::cpu
