// The operations of ir/ops.h as plain loops over host tensors.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "ir/graph.h"

namespace ingot::ref {

/// One node at concrete sizes. The operands have the node's types, and the results are not empty.
struct Task {
  std::span<const Tensor> operands;
  DType type = DType::float32;  ///< Of the first result.
  Ints shape;                   ///< Of the first result.
  const Bindings* bindings = nullptr;

  Ints sizes(const Shape& dims) const { return evaluate(dims, *bindings); }
};

Tensor compute(const ir::op::Constant& constant, const Task& task);
Tensor compute(const ir::op::Iota& iota, const Task& task);
Tensor compute(const ir::op::DimValue& value, const Task& task);
Tensor compute(const ir::op::Map& map, const Task& task);
Tensor compute(const ir::op::Reshape& reshape, const Task& task);
Tensor compute(const ir::op::Transpose& transpose, const Task& task);
Tensor compute(const ir::op::Broadcast& broadcast, const Task& task);
Tensor compute(const ir::op::Slice& slice, const Task& task);
Tensor compute(const ir::op::Pad& pad, const Task& task);
Tensor compute(const ir::op::Concat& concat, const Task& task);
Tensor compute(const ir::op::Append& append, const Task& task);
Tensor compute(const ir::op::Gather& gather, const Task& task);
Tensor compute(const ir::op::Scatter& scatter, const Task& task);
std::vector<Tensor> compute(const ir::op::TopK& top_k, const Task& task);
std::vector<Tensor> compute(const ir::op::NonMaxSuppression& selection, const Task& task);
Tensor compute(const ir::op::Reduce& reduce, const Task& task);
Tensor compute(const ir::op::ArgReduce& reduce, const Task& task);
Tensor compute(const ir::op::Cumulative& cumulative, const Task& task);
Tensor compute(const ir::op::WindowReduce& reduce, const Task& task);
Tensor compute(const ir::op::MatMul& matmul, const Task& task);
Tensor compute(const ir::op::Conv& conv, const Task& task);
Tensor compute(const ir::op::ConvTranspose& conv, const Task& task);

/// The outputs of a graph whose symbols are all bound already. They may share memory with `inputs`.
std::vector<Tensor> run_graph(const ir::Graph& graph, std::span<const Tensor> inputs, const Bindings& bindings);

/// `x`, of rank 0 or of the rank of `shape`, repeated along its axes of size 1.
Tensor expanded(const Tensor& x, const Ints& shape);

/// The product of the sizes of the axes from `first` up to `end`.
inline std::int64_t count_between(const Ints& shape, std::int64_t first, std::int64_t end) {
  return element_count(std::span(shape).subspan(first, end - first));
}

/// Calls `visitor(T{}, wide)`, where T is the C++ type of `wide`: the 64-bit type that holds every value of `type`.
/// Integer arithmetic there, cut back to `type`, wraps as it would have in `type`.
template <class Visitor>
auto with_wide_type(DType type, const Visitor& visitor) {
  if (is_float(type)) return visitor(double{}, DType::float64);
  if (is_integer(type) && !is_unsigned(type)) return visitor(std::int64_t{}, DType::int64);
  return visitor(std::uint64_t{}, DType::uint64);
}

}  // namespace ingot::ref
