// The nodes that have weights.
#pragma once

#include <functional>

#include "quantize/editor.h"

namespace ingot::quantize {

/// Whether the user wants a node left in FP32.
using Keeps = std::function<bool(const NodeProto&)>;
/// Refers to `names`.
Keeps keeps_of(const std::set<std::string>& names);

/// A Conv, a Gemm or MatMul by a constant matrix, or a Gather of an embedding table's rows.
struct Layer {
  enum class Kind : std::uint8_t { convolution, product, table };

  const NodeProto* node = nullptr;
  Kind kind = Kind::product;
  std::string weights_name;  ///< Before any Transpose, so that layers with the same weights have the same name.
  Tensor weights;
  bool has_transpose = false;    ///< Whether the node's operand is the transpose of `weights`.
  std::int64_t output_axis = 0;  ///< Of `weights`: 0 or 1. The other of the two is summed over.
  std::int64_t groups = 1;

  std::size_t operand() const { return kind == Kind::table ? 0 : 1; }
  const std::string& input() const { return node->inputs[0]; }
  const std::string& output() const { return node->outputs[0]; }
  std::int64_t outputs() const { return weights.shape()[output_axis]; }
  /// The input channels of one group.
  std::int64_t depth() const { return weights.shape()[1 - output_axis]; }
  std::int64_t taps() const { return weights.size() / (outputs() * depth()); }
  /// The first input channel that an output channel reads.
  std::int64_t first_channel(std::int64_t output) const { return output / (outputs() / groups) * depth(); }

  /// A float32 copy of the weights as [outputs, depth, taps].
  Tensor rows() const;
  /// From such a tensor, or one with fewer of `depth`, to the order of `weights`.
  Tensor from_rows(const Tensor& rows) const;
};

/// In the order of the nodes. Weights that are float64 or not finite make no layer.
std::vector<Layer> find_layers(const Survey& survey, const Keeps& keeps);

/// The node and the operand that hold the layer's bias, if it has one. The node is null for a MatMul with no Add.
std::pair<const NodeProto*, std::size_t> bias_place(const Survey& survey, const Layer& layer);

/// Multiplies each output channel of a convolution or Gemm by a factor, in its weights alone.
void scale_weights(Editor& editor, const Layer& layer, const Floats& factors);

/// The model with each BatchNormalization that alone reads a layer's result folded into it; nothing if it has none.
std::optional<onnx::Model> without_batch_norms(const Survey& survey, const std::vector<Layer>& layers,
                                               const Keeps& keeps);

}  // namespace ingot::quantize
