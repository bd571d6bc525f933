// A region as kernels/gemm.cuh sees it, and its weights as that wants them.
#pragma once

#include <optional>

#include "backends/cuda/tactics/tiling.h"
#include "backends/cuda/target.h"
#include "plan/region.h"

namespace ingot::cuda {

/// The anchor as rows of input by columns of weights. Depths, offsets and strides count units of 16 bits.
struct Problem {
  std::size_t input = 0;
  std::size_t weights = 0;
  bool weights_are_transposed = true;  ///< [columns, depth].
  Dim offset;
  Dim rows;
  std::int64_t columns = 0;
  std::int64_t channels = 0;
  Shape sizes;  ///< As for a TensorView.
  Shape strides;
  std::optional<ir::Window> window;  ///< Over two axes.
  Dim height = 1;                    ///< Of the result.
  Dim width = 1;
  bool has_head = false;
  bool is_grouped = false;  ///< Then `channels` are those of the groups that share a tile.
  bool reads_bytes = false;
  bool stores_bytes = false;

  std::int64_t taps() const { return window ? element_count(window->size) : 1; }
  ProductSize at(std::int64_t count, const Target& target) const {
    return {std::max<std::int64_t>(count, 1),
            columns,
            channels,
            taps(),
            target.processors,
            has_head,
            is_grouped,
            reads_bytes,
            stores_bytes};
  }
  std::int64_t padded_columns() const { return (columns + 31) / 32 * 32; }
};

std::optional<Problem> problem_of(const plan::Region& region, const Target& target);

/// To [step, column, depth], in the order that the kernel describes, with room for the last tile's overhang.
Tensor packed(const Tensor& given, const Problem& problem, const ProductSize& size, int lanes);

/// Whether so many elements of a type are whole chunks of the copy engine.
bool is_aligned(const Dim& elements, DType type);

/// Kernels number their rows with an int.
void expect_countable_rows(std::int64_t rows);

}  // namespace ingot::cuda
