#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/simd/kernels.h"
#include "plan/backend.h"

namespace ingot::cpu {

/// Rows and channels of an anchor's result, seen as a matrix with one column for each channel.
struct Patch {
  std::int64_t row = 0;
  std::int64_t rows = 0;
  std::int64_t channel = 0;
  std::int64_t channels = 0;
};

/// The Maps after an anchor. The anchor's kernel does the first ones if it can, and `finish` does the rest while a
/// patch of the result is still in the cache.
class Epilogue {
 public:
  /// What the kernel can do, in this order.
  enum class Head : std::uint8_t { nothing, bias, bias_addend_relu };

  /// The region must have `post_ops`.
  Epilogue(const plan::Region& region, const Kernels& kernels, const Bindings& bindings, Head head);
  Epilogue(const std::vector<plan::PostOp>& ops, const Kernels& kernels, std::int64_t channels, Head head);

  bool has_bias() const { return bias_.has_value(); }
  /// Null if there is none.
  const float* bias(const plan::Buffers& buffers) const { return find(buffers, bias_); }
  const float* addend(const plan::Buffers& buffers) const { return find(buffers, addend_); }
  bool has_relu() const { return has_relu_; }

  bool has_rest() const { return !rest_.empty(); }
  void finish(const plan::Buffers& buffers, const Patch& patch) const;

  /// Whether the rest is the same for every element, so that `finish_elsewhere` can do it.
  bool is_rest_uniform() const;
  /// The target may be the source.
  void finish_elsewhere(const float* source, float* target, std::int64_t count) const;

 private:
  struct Map {
    plan::PostOp op;
    MapKernel kernel = nullptr;
    std::vector<float> scalars;  ///< Copies of a scalar operand.
  };

  static const float* find(const plan::Buffers& buffers, std::optional<std::size_t> operand) {
    return operand ? static_cast<const float*>(buffers.operands[*operand]) : nullptr;
  }
  bool take(const plan::PostOp& op, Head head);
  void finish_span(const plan::Buffers& buffers, std::int64_t start, std::int64_t count) const;

  std::int64_t channels_;
  std::optional<std::size_t> bias_;
  std::optional<std::size_t> addend_;
  bool has_relu_ = false;
  std::vector<Map> rest_;
  bool rest_reads_channels_ = false;
};

}  // namespace ingot::cpu
