#pragma once

#include <cstdint>

#include "backends/cpu/tactics.h"

namespace ingot::cpu {

/// The codes and scales of a product of floats by quantised weights. Both are packed as the panels of floats are:
/// [matrix][panel][depth or block][width].
class CompressedWeights {
 public:
  CompressedWeights(const plan::Region& region, std::int64_t panel_width);

  /// Any other operand is returned.
  Tensor pack(std::size_t operand, const Tensor& weight) const;

  /// The whole depth of the panel that starts at `column`.
  CompressedPanel panel(const plan::Buffers& buffers, std::int64_t matrix, std::int64_t column) const;

 private:
  Tensor pack_codes(const Tensor& codes) const;
  Tensor pack_scales(const Tensor& scales) const;
  std::int64_t panel_count() const { return matrices_ * divide_up(columns_, width_); }
  /// The position among the unpacked weights.
  std::int64_t index_of(std::int64_t matrix, std::int64_t k, std::int64_t column) const;

  std::size_t codes_;
  std::size_t scales_;
  Ints shape_;
  bool is_convolution_;
  int bits_;
  std::int64_t width_;
  std::int64_t matrices_;
  std::int64_t columns_;
  std::int64_t depth_;
  std::int64_t block_ = 1;
};

}  // namespace ingot::cpu
