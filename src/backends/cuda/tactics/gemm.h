// Regions seen as matrix products, and the tails that NVIDIA's libraries can fuse.
#pragma once

#include <optional>

#include "plan/region.h"

namespace ingot::cuda {

/// result = relu(anchor + bias + residual), each part being optional. Operands are the region's.
struct LibraryTail {
  std::optional<std::size_t> bias;
  std::optional<std::size_t> residual;
  bool has_relu = false;
  bool has_gelu_tanh = false;  ///< In place of the ReLU.

  bool is_empty() const { return !bias && !residual && !has_relu && !has_gelu_tanh; }
};

std::optional<LibraryTail> library_tail(const plan::Region& region);

/// One of whose two strides is 1. All are in elements.
struct Matrix {
  std::size_t operand = 0;
  Dim offset;
  bool is_row_major = true;
  Dim pitch;
  Shape batch_strides;
};

/// For each position in `batch`, a dense [m, n] from a [m, k] and b [k, n].
struct Gemm {
  Matrix a;
  Matrix b;
  Dim m;
  Dim n;
  Dim k;
  Shape batch;  ///< With its axes merged as far as the strides allow.
  DType type = DType::float32;
  bool tf32 = false;
};

/// Where an anchor's operand lies, unless a head computes it. A head that only copies is seen through.
std::optional<plan::Strided> in_memory(ir::Value operand);

/// The region's anchor, if it is a MatMul or a convolution that looks at one position.
std::optional<Gemm> as_gemm(const plan::Region& region);

/// Whether `as_gemm` can describe this operand of a MatMul.
bool gemm_reads(const ir::Node& node, std::size_t operand, const plan::Strided& view);

}  // namespace ingot::cuda
