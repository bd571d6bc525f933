#include "backends/cuda/tactics/gemm.h"

#include <algorithm>

namespace ingot::cuda {
namespace {

namespace op = ir::op;
using plan::PostOp;

/// Leaves the first `batch_rank` axes as they are, and merges the others but the last into rows.
std::optional<Matrix> as_matrix(const Shape& shape, const plan::Strided& view, std::size_t batch_rank) {
  Dim rows = 1;
  Dim row_stride = 0;
  for (std::size_t axis = shape.size() - 1; axis-- > batch_rank;) {
    if (shape[axis] == 1) continue;
    if (rows == 1) row_stride = view.strides[axis];
    if (view.strides[axis] != row_stride * rows) return std::nullopt;
    rows = rows * shape[axis];
  }
  const Dim& columns = shape.back();
  const Dim& column_stride = view.strides.back();
  Matrix matrix{.offset = view.offset, .batch_strides = Shape(view.strides.begin(), view.strides.begin() + batch_rank)};
  matrix.is_row_major = columns == 1 || column_stride == 1;
  if (!matrix.is_row_major && rows != 1 && row_stride != 1) return std::nullopt;
  const Dim& line = matrix.is_row_major ? columns : rows;
  matrix.pitch = !matrix.is_row_major ? column_stride : rows == 1 ? columns : row_stride;
  if (!provably_at_most(line, matrix.pitch)) return std::nullopt;
  return matrix;
}

// With one matrix on the right, all the leading axes on the left are rows.
std::size_t batch_rank_of(const ir::Node& node) { return node.is<op::Conv>() ? 0 : node.inputs[1].rank() - 2; }

bool is_pointwise(const op::Conv& conv) {
  const auto all = [](const auto& values, int expected) {
    return std::all_of(values.begin(), values.end(), [&](const auto& value) { return value == expected; });
  };
  const ir::Window& window = conv.window;
  return conv.groups == 1 && all(window.size, 1) && all(window.strides, 1) && all(window.before, 0) &&
         all(window.after, 0);
}

void merge_batch_axes(Gemm& gemm) {
  for (std::size_t axis = gemm.batch.size(); axis-- > 0;) {
    const auto continues = [&](const Matrix& matrix) {
      return matrix.batch_strides[axis] == matrix.batch_strides[axis + 1] * gemm.batch[axis + 1];
    };
    if (gemm.batch[axis] != 1) {
      if (axis + 1 == gemm.batch.size() || !continues(gemm.a) || !continues(gemm.b)) continue;
      gemm.batch[axis + 1] = gemm.batch[axis + 1] * gemm.batch[axis];
    }
    for (Shape* dims : {&gemm.batch, &gemm.a.batch_strides, &gemm.b.batch_strides}) dims->erase(dims->begin() + axis);
  }
}

}  // namespace

std::optional<LibraryTail> library_tail(const plan::Region& region) {
  const std::optional<std::vector<PostOp>> chain = plan::post_ops(region);
  if (!chain) return std::nullopt;
  LibraryTail tail;
  for (const PostOp& post : *chain) {
    if (tail.has_relu || tail.has_gelu_tanh) return std::nullopt;
    const bool is_sum = post.function == ir::Fn::add;
    if (is_sum && post.kind == PostOp::Operand::per_channel && !tail.bias) {
      tail.bias = post.operand;
    } else if (is_sum && post.kind == PostOp::Operand::full && !tail.residual) {
      tail.residual = post.operand;
    } else if (post.is_relu()) {
      tail.has_relu = true;
    } else if (post.function == ir::Fn::gelu_tanh) {
      tail.has_gelu_tanh = true;
    } else {
      return std::nullopt;
    }
  }
  return tail;
}

std::optional<plan::Strided> in_memory(ir::Value operand) {
  const std::optional<plan::Strided> view =
      plan::strided(operand.node().is(ir::Fn::identity) ? operand.node().inputs[0] : operand);
  return view && view->base.as<op::Input>() != nullptr ? view : std::nullopt;
}

std::optional<Gemm> as_gemm(const plan::Region& region) {
  if (region.anchor == nullptr) return std::nullopt;
  const ir::Node& node = *region.anchor;
  const auto* conv = node.as<op::Conv>();
  if (conv != nullptr ? !is_pointwise(*conv) : !node.is<op::MatMul>()) return std::nullopt;

  const std::size_t batch_rank = batch_rank_of(node);
  const auto matrix_at = [&](std::size_t operand) {
    const std::optional<plan::Strided> view = in_memory(node.inputs[operand]);
    std::optional<Matrix> matrix = view ? as_matrix(node.inputs[operand].shape(), *view, batch_rank) : std::nullopt;
    if (matrix) matrix->operand = region.operand_index(view->base);
    return matrix;
  };
  const std::optional<Matrix> a = matrix_at(0);
  std::optional<Matrix> b = matrix_at(1);
  if (!a || !b) return std::nullopt;
  if (conv != nullptr) b->is_row_major = false;  // Its weights are [n, k].

  const std::span<const Dim> shape = node.results[0].shape;
  Gemm gemm{.a = *a,
            .b = *b,
            .m = product(shape.subspan(batch_rank, shape.size() - batch_rank - 1)),
            .n = shape.back(),
            .k = node.inputs[0].dim(-1),
            .batch = Shape(shape.begin(), shape.begin() + batch_rank),
            .type = node.results[0].element,
            .tf32 = conv != nullptr ? conv->tf32 : node.as<op::MatMul>()->tf32};
  merge_batch_axes(gemm);
  return gemm;
}

// Each batch axis that does not merge multiplies the calls, so a copy is better than that.
bool gemm_reads(const ir::Node& node, std::size_t operand, const plan::Strided& view) {
  const Shape& shape = node.inputs[operand].shape();
  const std::optional<Matrix> matrix = as_matrix(shape, view, batch_rank_of(node));
  if (!matrix) return false;
  Gemm alone{.a = *matrix, .b = *matrix, .batch = Shape(shape.begin(), shape.begin() + batch_rank_of(node))};
  merge_batch_axes(alone);
  return alone.batch.size() <= 1;
}

}  // namespace ingot::cuda
