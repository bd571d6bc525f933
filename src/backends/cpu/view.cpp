#include "backends/cpu/view.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace ingot::cpu {
namespace {

View sliced(View view, const ir::op::Slice& slice, const Bindings& bindings) {
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    view.address.offset += slice.starts[axis].evaluate(bindings) * view.strides[axis] * view.element_bytes;
    view.shape[axis] = slice.shape[axis].evaluate(bindings);
    view.strides[axis] = view.shape[axis] > 1 ? view.strides[axis] * slice.steps[axis] : 0;
  }
  return view;
}

/// Rows of `kPiece` bytes to twice as many, each as two pieces that may overlap. A call of memcpy would cost more.
template <std::int64_t kPiece>
void copy_short_rows(const std::byte* source, std::int64_t source_stride, std::byte* target, std::int64_t target_stride,
                     std::int64_t rows, std::int64_t bytes) {
  for (; rows > 0; --rows, source += source_stride, target += target_stride) {
    std::memcpy(target, source, kPiece);
    std::memcpy(target + bytes - kPiece, source + bytes - kPiece, kPiece);
  }
}

/// Of a matrix of four-byte elements whose columns are dense, at least 4 by 4. The last blocks overlap the others.
void transpose_words(const Matrix& matrix, std::byte* target, std::int64_t target_stride) {
  using Words [[gnu::vector_size(16)]] = std::uint32_t;
  const auto low = [](Words a, Words b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto high = [](Words a, Words b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  for (std::int64_t top = 0; top < matrix.rows; top += 4) {
    const std::int64_t row = std::min(top, matrix.rows - 4);
    for (std::int64_t left = 0; left < matrix.columns; left += 4) {
      const std::int64_t column = std::min(left, matrix.columns - 4);
      const auto load = [&](std::int64_t i) {
        Words words;
        std::memcpy(&words,
                    static_cast<const std::byte*>(matrix.data) + ((column + i) * matrix.column_stride + row) * 4, 16);
        return words;
      };
      const auto store = [&](std::int64_t i, Words words) {
        std::memcpy(target + ((row + i) * target_stride + column) * 4, &words, 16);
      };
      const Words halves[] = {low(load(0), load(2)), low(load(1), load(3)), high(load(0), load(2)),
                              high(load(1), load(3))};
      store(0, low(halves[0], halves[1]));
      store(1, high(halves[0], halves[1]));
      store(2, low(halves[2], halves[3]));
      store(3, high(halves[2], halves[3]));
    }
  }
}

// Elements are moved as bytes, whatever their type.
template <std::int64_t kBytes>
void copy_elements(Matrix matrix, std::byte* target, std::int64_t target_stride) {
  const auto* source = static_cast<const std::byte*>(matrix.data);
  const std::int64_t bytes = matrix.columns * kBytes;
  if (matrix.column_stride == 1 && bytes >= 4 && bytes <= 128) {
    const auto copy = bytes >= 64   ? copy_short_rows<64>
                      : bytes >= 32 ? copy_short_rows<32>
                      : bytes >= 16 ? copy_short_rows<16>
                      : bytes >= 8  ? copy_short_rows<8>
                                    : copy_short_rows<4>;
    return copy(source, matrix.row_stride * kBytes, target, target_stride * kBytes, matrix.rows, bytes);
  }
  if (kBytes == 4 && matrix.row_stride == 1 && matrix.column_stride > 1 && std::min(matrix.rows, matrix.columns) >= 4)
    return transpose_words(matrix, target, target_stride);
  // A few planes that become channels, as an image's do, make loops that are long only this way round.
  if (matrix.row_stride == 1 && matrix.columns <= 4) {
    for (std::int64_t column = 0; column < matrix.columns; ++column) {
      const std::byte* from = source + column * matrix.column_stride * kBytes;
#pragma GCC unroll 4
      for (std::int64_t row = 0; row < matrix.rows; ++row)
        std::memcpy(target + (row * target_stride + column) * kBytes, from + row * kBytes, kBytes);
    }
    return;
  }
  for (std::int64_t row = 0; row < matrix.rows; ++row) {
    const std::byte* from = source + row * matrix.row_stride * kBytes;
    std::byte* to = target + row * target_stride * kBytes;
    if (matrix.column_stride == 1) {
      std::memcpy(to, from, matrix.columns * kBytes);
    } else if (matrix.column_stride == 0) {
      std::byte element[kBytes];
      std::memcpy(element, from, kBytes);
      for (std::int64_t i = 0; i < matrix.columns; ++i) std::memcpy(to + i * kBytes, element, kBytes);
    } else {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < matrix.columns; ++i) {
        std::memcpy(to + i * kBytes, from + i * matrix.column_stride * kBytes, kBytes);
      }
    }
  }
}

}  // namespace

View dense_view(Address address, DType type, Ints shape) {
  Ints strides = dense_strides(shape);
  return {address, static_cast<std::int64_t>(size_of(type)), std::move(shape), std::move(strides)};
}

bool is_view(const ir::Node& node) {
  return node.is<ir::op::Reshape>() || node.is<ir::op::Transpose>() || node.is<ir::op::Broadcast>() ||
         node.is<ir::op::Slice>();
}

std::optional<View> apply_view(const ir::Node& node, const View& operand, const Bindings& bindings) {
  if (const auto* transpose = node.as<ir::op::Transpose>()) return permuted(operand, transpose->permutation);
  if (const auto* slice = node.as<ir::op::Slice>()) return sliced(operand, *slice, bindings);
  const Ints shape = evaluate(node.result().shape(), bindings);
  return node.is<ir::op::Broadcast>() ? broadcast_view(operand, shape) : reshaped(operand, shape);
}

// Each new axis must lie within one run of evenly spaced elements.
std::optional<View> reshaped(const View& view, const Ints& shape) {
  View result{view.address, view.element_bytes, shape, Ints(shape.size(), 0)};
  if (element_count(shape) == 0) return result;
  View runs = coalesced(view);
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (runs.shape.back() % shape[axis] != 0) return std::nullopt;
    result.strides[axis] = runs.strides.back();
    runs.strides.back() *= shape[axis];
    runs.shape.back() /= shape[axis];
    if (runs.shape.back() == 1) {
      runs.shape.pop_back();
      runs.strides.pop_back();
    }
  }
  return result;
}

View permuted(const View& view, const ir::Axes& permutation) {
  View result = view;
  for (std::size_t axis = 0; axis < permutation.size(); ++axis) {
    result.shape[axis] = view.shape[permutation[axis]];
    result.strides[axis] = view.strides[permutation[axis]];
  }
  return result;
}

View broadcast_view(const View& view, const Ints& shape) {
  View result{view.address, view.element_bytes, shape, Ints(shape.size(), 0)};
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] != 1) result.strides[axis] = view.strides[axis];
  }
  return result;
}

View coalesced(const View& view) {
  View result{view.address, view.element_bytes};
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) continue;
    if (!result.shape.empty() && result.strides.back() == view.shape[axis] * view.strides[axis]) {
      result.shape.back() *= view.shape[axis];
      result.strides.back() = view.strides[axis];
    } else {
      result.shape.push_back(view.shape[axis]);
      result.strides.push_back(view.strides[axis]);
    }
  }
  return result;
}

View view_of(const plan::Region& region, ir::Value value, const Bindings& bindings) {
  const ir::Node& node = value.node();
  if (is_view(node)) {
    std::optional<View> view = apply_view(node, view_of(region, node.inputs[0], bindings), bindings);
    ensure(view.has_value(), "an operand is a view that strides cannot express");
    return std::move(*view);
  }
  const Tensor* constant = value.constant();
  const Address address = constant != nullptr ? Address{.kind = Address::Kind::constant, .constant = constant->data()}
                                              : Address{.operand = region.operand_index(value)};
  return dense_view(address, value.element(), evaluate(value.shape(), bindings));
}

std::optional<std::size_t> dense_operand(const plan::Region& region, ir::Value value) {
  const std::optional<plan::Strided> view = plan::strided(value);
  if (!view || view->base.as<ir::op::Input>() == nullptr || !plan::is_dense(*view, value.shape())) return std::nullopt;
  return region.operand_index(view->base);
}

std::optional<std::size_t> packable_operand(const plan::Region& region, ir::Value value) {
  const auto users = ir::users_of(region.graph);
  while (users[value.id()].size() == 1 && ir::symbols_of(value.node()).empty()) {
    if (!is_view(value.node())) {
      if (!value.node().is<ir::op::Input>() || !region.is_weight[region.operand_index(value)]) break;
      return region.operand_index(value);
    }
    value = value.node().inputs[0];
  }
  return std::nullopt;
}

void copy_matrix(const Matrix& source, void* target, std::int64_t target_stride) {
  if (source.columns == 0) return;
  const auto copy = source.element_bytes == 1   ? copy_elements<1>
                    : source.element_bytes == 2 ? copy_elements<2>
                    : source.element_bytes == 4 ? copy_elements<4>
                                                : copy_elements<8>;
  copy(source, static_cast<std::byte*>(target), target_stride);
}

}  // namespace ingot::cpu
