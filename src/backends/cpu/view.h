// Where a value's elements are, at concrete sizes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "plan/backend.h"

namespace ingot::cpu {

/// A place in the memory of a launch, known before the addresses are.
struct Address {
  enum class Kind : std::uint8_t { operand, result, workspace, constant };

  Kind kind = Kind::operand;
  std::size_t operand = 0;
  void* constant = nullptr;
  std::int64_t offset = 0;  ///< In bytes.

  template <class T = std::byte>
  T* in(const plan::Buffers& buffers) const {
    void* const base = kind == Kind::operand     ? buffers.operands[operand]
                       : kind == Kind::result    ? buffers.results.front()
                       : kind == Kind::workspace ? buffers.workspace
                                                 : constant;
    return reinterpret_cast<T*>(static_cast<std::byte*>(base) + offset);
  }
};

struct View {
  Address address;
  std::int64_t element_bytes = 0;
  Ints shape;
  Ints strides;  ///< In elements.
};

View dense_view(Address address, DType type, Ints shape);

/// Reshape, Transpose, Broadcast or Slice.
bool is_view(const ir::Node& node);
/// The result of such a node. Empty for a Reshape that strides cannot express.
std::optional<View> apply_view(const ir::Node& node, const View& operand, const Bindings& bindings);

std::optional<View> reshaped(const View& view, const Ints& shape);
View permuted(const View& view, const ir::Axes& permutation);
/// From rank 0 or the same rank.
View broadcast_view(const View& view, const Ints& shape);
/// The same elements in the same order, on as few axes as possible.
View coalesced(const View& view);

/// Of an Input or a Constant, or of views of one, as the operands of an anchor are.
View view_of(const plan::Region& region, ir::Value value, const Bindings& bindings);

/// The operand that `value` is the whole of, in order.
std::optional<std::size_t> dense_operand(const plan::Region& region, ir::Value value);

/// The operand under `value`, if it is a weight that nothing else reads and that is seen alike at all sizes.
std::optional<std::size_t> packable_operand(const plan::Region& region, ir::Value value);

/// The offset of the element that comes at `index` in row-major order.
inline std::int64_t offset_of(std::int64_t index, std::span<const std::int64_t> shape, const std::int64_t* strides) {
  std::int64_t offset = 0;
  for (std::size_t axis = shape.size(); axis-- > 0 && index != 0; index /= shape[axis]) {
    offset += index % shape[axis] * strides[axis];
  }
  return offset;
}

/// Part of a matrix in memory. Strides are in elements.
struct Matrix {
  const void* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
  std::int64_t element_bytes = sizeof(float);
};

/// Into dense rows that are `target_stride` elements apart.
void copy_matrix(const Matrix& source, void* target, std::int64_t target_stride);

}  // namespace ingot::cpu
