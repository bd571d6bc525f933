#include "backends/cpu/compressed.h"

#include <algorithm>

#include "base/coded.h"

namespace ingot::cpu {

CompressedWeights::CompressedWeights(const plan::Region& region, std::int64_t panel_width)
    : codes_(region.operand_index(region.anchor->inputs[1])),
      scales_(region.operand_index(region.anchor->inputs[2])),
      shape_(evaluate(region.anchor->inputs[1].shape(), {})),
      is_convolution_(region.has_anchor<ir::op::Conv>()),
      bits_(bits_of(region.anchor->inputs[1].element())),
      width_(panel_width),
      matrices_(is_convolution_ ? region.anchor->as<ir::op::Conv>()->groups : 1),
      columns_(is_convolution_ ? shape_[0] / matrices_ : shape_[1]),
      depth_(is_convolution_ ? element_count(std::span(shape_).subspan(1)) : shape_[0]) {
  const Ints counts = evaluate(region.anchor->inputs[2].shape(), {});
  // A convolution's depth is all its weights' axes but the first.
  for (std::size_t axis = is_convolution_ ? shape_.size() - 1 : 0;; --axis) {
    block_ *= std::max<std::int64_t>(shape_[axis] / counts[axis], 1);
    if (counts[axis] != 1 || axis <= 1) break;
  }
}

Tensor CompressedWeights::pack(std::size_t operand, const Tensor& weight) const {
  if (operand == codes_) return pack_codes(weight);
  return operand == scales_ ? pack_scales(weight) : weight;
}

CompressedPanel CompressedWeights::panel(const plan::Buffers& buffers, std::int64_t matrix, std::int64_t column) const {
  const std::int64_t before = matrix * round_up(columns_, width_) + column;
  return {.codes = static_cast<const std::int8_t*>(buffers.operands[codes_]) + before * depth_ * bits_ / 8,
          .bits = bits_,
          .scales = static_cast<const float*>(buffers.operands[scales_]) + before * (depth_ / block_),
          .block = block_,
          .depth = depth_};
}

std::int64_t CompressedWeights::index_of(std::int64_t matrix, std::int64_t k, std::int64_t column) const {
  return is_convolution_ ? (matrix * columns_ + column) * depth_ + k : k * columns_ + column;
}

Tensor CompressedWeights::pack_codes(const Tensor& codes) const {
  const std::int64_t row_bytes = width_ * bits_ / 8;
  Tensor packed(DType::uint8, {panel_count(), depth_, row_bytes});
  auto* row = packed.data<std::uint8_t>();
  for (std::int64_t matrix = 0; matrix < matrices_; ++matrix) {
    for (std::int64_t first = 0; first < columns_; first += width_) {
      for (std::int64_t k = 0; k < depth_; ++k, row += row_bytes) {
        const auto code = [&, source = codes.data<std::uint8_t>()](std::int64_t i) {
          return first + i < columns_ ? source[index_of(matrix, k, first + i)] : 0;
        };
        for (std::int64_t i = 0; i < row_bytes; ++i)
          row[i] = bits_ == 8 ? code(i) : (code(i) & 0xF) | code(i + row_bytes) << 4;
      }
    }
  }
  return packed;
}

Tensor CompressedWeights::pack_scales(const Tensor& scales) const {
  const Ints& counts = scales.shape();
  const auto scale_at = [&](std::int64_t index) {
    std::int64_t position = 0;
    std::int64_t pitch = 1;
    for (std::size_t axis = shape_.size(); axis-- > 0; index /= shape_[axis], pitch *= counts[axis])
      position += index % shape_[axis] * counts[axis] / shape_[axis] * pitch;
    return scales.data<float>()[position];
  };
  Tensor packed(DType::float32, {panel_count(), depth_ / block_, width_});
  auto* target = packed.data<float>();
  for (std::int64_t matrix = 0; matrix < matrices_; ++matrix) {
    for (std::int64_t first = 0; first < columns_; first += width_) {
      for (std::int64_t k = 0; k < depth_; k += block_) {
        for (std::int64_t column = first; column < first + width_; ++column)
          *target++ = column < columns_ ? scale_at(index_of(matrix, k, column)) : 0;
      }
    }
  }
  return packed;
}

}  // namespace ingot::cpu
