// MatMul and the convolutions, all as rows times a matrix. Floats are summed as doubles, in order. Integers of either
// sign are summed as unsigned 64-bit ones, whose low bits are the same.
#include <algorithm>
#include <cstring>
#include <functional>

#include "backends/ref/ops.h"
#include "backends/ref/window.h"
#include "base/coded.h"
#include "base/parallel.h"
#include "ir/quantised.h"

namespace ingot::ref {
namespace {

// Rows that go through a matrix together, so that it is read from memory once for all of them.
constexpr std::int64_t kRowsTogether = 32;

/// A row of the left operand and the row of the result that it adds to, as offsets.
struct Row {
  std::int64_t left = 0;
  std::int64_t result = 0;
};

/// `depth` rows of `width` elements, whose starts are `pitch` apart.
struct Matrix {
  std::int64_t depth = 0;
  std::int64_t width = 0;
  std::int64_t pitch = 0;
};

template <std::int64_t kSteps, class T>
void add_steps(const T* left, const T* right, const Matrix matrix, T* __restrict result) {
  for (std::int64_t column = 0; column < matrix.width; ++column) {
    T sum = result[column];
    for (std::int64_t step = 0; step < kSteps; ++step) sum += left[step] * right[step * matrix.pitch + column];
    result[column] = sum;
  }
}

template <class T>
void add_products(std::span<const Row> rows, const T* left, const T* right, const Matrix matrix, T* result) {
  std::int64_t k = 0;
  for (; k + 4 <= matrix.depth; k += 4) {
    for (const Row row : rows) add_steps<4>(left + row.left + k, right + k * matrix.pitch, matrix, result + row.result);
  }
  for (; k < matrix.depth; ++k) {
    for (const Row row : rows) add_steps<1>(left + row.left + k, right + k * matrix.pitch, matrix, result + row.result);
  }
}

/// Both operands widened, and a result that starts at zero.
class Product {
 public:
  /// Where a matrix starts in the right operand, and what is added to the offsets of the rows.
  struct Origin {
    std::int64_t left = 0;
    std::int64_t right = 0;
    std::int64_t result = 0;
  };

  Product(const Tensor& left, const Tensor& right, const Ints& shape)
      : sums_(is_float(left.type()) ? DType::float64 : DType::uint64, shape),
        left_(converted(left, sums_.type())),
        right_(converted(right, sums_.type())) {
    std::memset(sums_.data(), 0, sums_.bytes());
  }

  void add(std::span<const Row> rows, const Origin& origin, const Matrix& matrix) const {
    const auto run = [&]<class T>(T /*tag*/) {
      add_products(rows, left_.data<T>() + origin.left, right_.data<T>() + origin.right, matrix,
                   sums_.data<T>() + origin.result);
    };
    sums_.type() == DType::float64 ? run(double{}) : run(std::uint64_t{});
  }

  Tensor result(DType type) const { return converted(sums_, type); }

 private:
  Tensor sums_;
  Tensor left_;
  Tensor right_;
};

/// Calls `body(matrix, first, end)` for groups of the rows of each of several matrices.
void for_row_groups(std::int64_t matrices, std::int64_t rows, std::int64_t row_cost,
                    const std::function<void(std::int64_t, std::int64_t, std::int64_t)>& body) {
  const std::int64_t groups = (rows + kRowsTogether - 1) / kRowsTogether;
  parallel_ranges(matrices * groups, row_cost * std::min(rows, kRowsTogether),
                  [&](std::int64_t first, std::int64_t end) {
                    for (std::int64_t index = first; index < end; ++index) {
                      const std::int64_t row = index % groups * kRowsTogether;
                      body(index / groups, row, std::min(row + kRowsTogether, rows));
                    }
                  });
}

/// Which of an operand's matrices goes into the result's matrix at `index`.
std::int64_t matrix_of(const Ints& operand, const Ints& result, std::int64_t index) {
  std::int64_t matrix = 0;
  std::int64_t pitch = 1;
  for (std::size_t axis = operand.size() - 2; axis-- > 0;) {
    if (operand[axis] != 1) matrix += index % result[axis] * pitch;
    index /= result[axis];
    pitch *= operand[axis];
  }
  return matrix;
}

Tensor convolve(const Taps& taps, std::int64_t groups, const Task& task) {
  const Tensor& x = task.operands[0];
  const Tensor& weights = task.operands[1];
  const std::int64_t inputs = x.shape().back();
  const std::int64_t outputs = task.shape.back();
  const Matrix matrix{.depth = inputs / groups, .width = outputs / groups, .pitch = outputs};
  // As [tap, in / groups, out], the weights are one matrix for each tap and group.
  const Tensor by_tap = transposed(weights.reshaped({outputs, taps.count(), matrix.depth}), Ints{1, 2, 0});
  const Product product(x, by_tap, task.shape);

  for_row_groups(1, taps.pixels(), weights.size(), [&](std::int64_t /*matrix*/, std::int64_t first, std::int64_t end) {
    std::vector<Row> rows;
    for (std::int64_t tap = 0; tap < taps.count() && inputs > 0; ++tap) {
      rows.clear();
      for (std::int64_t pixel = first; pixel < end; ++pixel) {
        if (const auto source = taps.source(pixel, tap)) rows.push_back({*source * inputs, pixel * outputs});
      }
      for (std::int64_t group = 0; group < groups; ++group) {
        const std::int64_t column = group * matrix.width;
        product.add(rows, {group * matrix.depth, tap * matrix.depth * outputs + column, column}, matrix);
      }
    }
  });
  return product.result(task.type);
}

/// A quantised contraction's operands, for the plain one.
std::vector<Tensor> plain_operands(const Task& task) {
  const Tensor* scales = task.operands.size() > 2 ? &task.operands[2] : nullptr;
  return {converted(decoded(task.operands[0]), task.type), ir::expanded_weights(task.operands[1], scales, task.type)};
}

}  // namespace

// By one matrix it goes in bands of rows, since widening all of a large operand or result would take too much memory.
Tensor compute(const ir::op::MatMul& matmul, const Task& task) {
  if (matmul.quantised) return compute(ir::op::MatMul{}, {plain_operands(task), task.type, task.shape, task.bindings});
  constexpr std::int64_t kBandElements = 1 << 26;
  const Tensor& a = task.operands[0];
  const Tensor& b = task.operands[1];
  const std::int64_t rank = std::ssize(task.shape);
  const std::int64_t height = task.shape[rank - 2];
  const Matrix matrix{.depth = a.shape().back(), .width = task.shape.back(), .pitch = task.shape.back()};
  const std::int64_t all_rows = count_between(task.shape, 0, rank - 1);
  const std::int64_t band = std::max(kRowsTogether, kBandElements / (matrix.depth + matrix.width));
  if (b.shape().size() == 2 && all_rows > band) {
    const Tensor result(task.type, task.shape);
    const std::size_t size = size_of(task.type);
    for (std::int64_t row = 0; row < all_rows; row += band) {
      const std::int64_t rows = std::min(band, all_rows - row);
      const std::vector operands{Tensor(a.type(), {rows, matrix.depth}, a.data<char>() + row * matrix.depth * size), b};
      const Tensor part = compute(matmul, {operands, task.type, {rows, matrix.width}});
      std::memcpy(result.data<char>() + row * matrix.width * size, part.data(), part.bytes());
    }
    return result;
  }
  const Product product(a, b, task.shape);

  for_row_groups(count_between(task.shape, 0, rank - 2), height, matrix.depth * matrix.width,
                 [&](std::int64_t index, std::int64_t first, std::int64_t end) {
                   std::vector<Row> rows;
                   for (std::int64_t row = first; row < end; ++row) {
                     rows.push_back({row * matrix.depth, row * matrix.width});
                   }
                   product.add(rows,
                               {.left = matrix_of(a.shape(), task.shape, index) * height * matrix.depth,
                                .right = matrix_of(b.shape(), task.shape, index) * matrix.depth * matrix.width,
                                .result = index * height * matrix.width},
                               matrix);
                 });
  return product.result(task.type);
}

Tensor compute(const ir::op::Conv& conv, const Task& task) {
  if (conv.quantised) {
    return compute(ir::op::Conv{conv.window, conv.groups},
                   {plain_operands(task), task.type, task.shape, task.bindings});
  }
  return convolve(Taps(conv.window, task, Taps::Direction::forward), conv.groups, task);
}

Tensor compute(const ir::op::ConvTranspose& conv, const Task& task) {
  return convolve(Taps(conv.window, task, Taps::Direction::transposed), conv.groups, task);
}

}  // namespace ingot::ref
