// Sources, and the operations that only move elements. Sizes are tested again here, because constants are folded
// before a graph's checks are.
#include <numeric>

#include "backends/ref/ops.h"
#include "base/elements.h"
#include "base/error.h"

namespace ingot::ref {
namespace {

std::int64_t offset_of(const Ints& position, const Ints& strides) {
  return std::inner_product(position.begin(), position.end(), strides.begin(), std::int64_t{0});
}

/// A dense copy of the elements `x[offset + sum(i * strides)]`.
Tensor gathered(const Tensor& x, const Ints& shape, std::int64_t offset, const Ints& strides) {
  Tensor result(x.type(), shape);
  copy_strided(shape, size_of(x.type()), element_address(x, offset), strides, result.data(), dense_strides(shape));
  return result;
}

void place(const Tensor& part, const Tensor& whole, const Ints& corner) {
  if (part.size() == 0) return;
  const Ints strides = dense_strides(whole.shape());
  copy_strided(part.shape(), size_of(part.type()), part.data(), dense_strides(part.shape()),
               element_address(whole, offset_of(corner, strides)), strides);
}

bool is_within(std::int64_t start, std::int64_t step, std::int64_t count, std::int64_t size) {
  std::int64_t last = 0;
  if (__builtin_mul_overflow(count - 1, step, &last) || __builtin_add_overflow(last, start, &last)) return false;
  return start >= 0 && start < size && last >= 0 && last < size;
}

}  // namespace

Tensor expanded(const Tensor& x, const Ints& shape) {
  if (x.shape() == shape) return x;
  Ints strides = dense_strides(x.shape());
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (x.shape()[axis] == shape[axis]) continue;
    if (x.shape()[axis] != 1) {
      fail(ErrorCode::invalid_argument, "cannot broadcast {} to {}: {} must be 1 or {}", to_string(x.shape()),
           to_string(shape), x.shape()[axis], shape[axis]);
    }
    strides[axis] = 0;
  }
  strides.resize(shape.size());
  return gathered(x, shape, 0, strides);
}

Tensor compute(const ir::op::Constant& constant, const Task& /*task*/) { return constant.value; }

Tensor compute(const ir::op::Iota& /*iota*/, const Task& task) {
  Tensor result(DType::int64, task.shape);
  std::iota(result.data<std::int64_t>(), result.data<std::int64_t>() + result.size(), std::int64_t{0});
  return result;
}

Tensor compute(const ir::op::DimValue& value, const Task& task) {
  return tensor_of_ints(DType::int64, task.shape, task.sizes(value.values));
}

Tensor compute(const ir::op::Reshape& /*reshape*/, const Task& task) { return task.operands[0].reshaped(task.shape); }

Tensor compute(const ir::op::Transpose& transpose, const Task& task) {
  return transposed(task.operands[0], transpose.permutation);
}

Tensor compute(const ir::op::Broadcast& /*broadcast*/, const Task& task) {
  return expanded(task.operands[0], task.shape);
}

Tensor compute(const ir::op::Slice& slice, const Task& task) {
  const Tensor& x = task.operands[0];
  const Ints starts = task.sizes(slice.starts);
  const Ints dense = dense_strides(x.shape());
  Ints strides(dense.size());
  for (std::size_t axis = 0; axis < dense.size(); ++axis) {
    if (!is_within(starts[axis], slice.steps[axis], task.shape[axis], x.shape()[axis])) {
      fail(ErrorCode::invalid_argument, "cannot slice {}: {} elements from {} in steps of {} do not fit in axis {}",
           to_string(x.shape()), task.shape[axis], starts[axis], slice.steps[axis], axis);
    }
    // A step that is never taken may be as large as 64 bits allow.
    if (task.shape[axis] > 1) strides[axis] = dense[axis] * slice.steps[axis];
  }
  return gathered(x, task.shape, offset_of(starts, dense), strides);
}

Tensor compute(const ir::op::Pad& pad, const Task& task) {
  const Ints before = task.sizes(pad.before);
  const Ints after = task.sizes(pad.after);
  for (std::size_t axis = 0; axis < before.size(); ++axis) {
    if (before[axis] >= 0 && after[axis] >= 0) continue;
    fail(ErrorCode::invalid_argument, "cannot pad by {} before and {} after: no amount may be negative",
         to_string(before), to_string(after));
  }
  Tensor result = gathered(task.operands[1], task.shape, 0, Ints(task.shape.size()));
  place(task.operands[0], result, before);
  return result;
}

Tensor compute(const ir::op::Concat& concat, const Task& task) {
  Tensor result(task.type, task.shape);
  Ints corner(task.shape.size());
  for (const Tensor& part : task.operands) {
    place(part, result, corner);
    corner[concat.axis] += part.shape()[concat.axis];
  }
  return result;
}

Tensor compute(const ir::op::Append& /*append*/, const Task& task) { return compute(ir::op::Concat{0}, task); }

}  // namespace ingot::ref
