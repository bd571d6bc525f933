// Rewrites that make one convolution or product of several nodes.
#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "edit/rewrites.h"

namespace ingot::edit {
namespace {

using Numbers = std::vector<double>;

constexpr double kLeastNormalHalf = 0x1p-14;

/// x * scale + shift, for each channel.
struct Affine {
  Numbers scale;
  Numbers shift;
};

Numbers numbers_of(const Tensor& tensor) {
  const Tensor wide = converted(tensor, DType::float64);
  return {wide.data<double>(), wide.data<double>() + wide.size()};
}

/// None if one of them is not finite in that type.
std::optional<Tensor> rounded(Numbers& numbers, DType type, const Ints& shape) {
  const Tensor result = type == DType::float64 ? tensor_of_floats(type, shape, numbers)
                                               : converted(Tensor(DType::float64, shape, numbers.data()), type);
  const bool is_finite = std::ranges::all_of(numbers_of(result), [](double x) { return std::isfinite(x); });
  return is_finite ? std::optional(result) : std::nullopt;
}

std::optional<Affine> affine_of_batch_norm(const Editor& editor, const NodeProto& node, std::int64_t channels) {
  if (node.outputs.size() != 1 || integer_of(node, "training_mode", 0) != 0) return std::nullopt;
  std::vector<Numbers> parts;
  for (std::size_t operand = 1; operand <= 4; ++operand) {
    const std::optional<Tensor> part = editor.constant(node, operand);
    if (!part || part->shape() != Ints{channels}) return std::nullopt;
    parts.push_back(numbers_of(*part));
  }
  Affine affine{parts[0], parts[1]};
  const double epsilon = quantize::real_of(node, "epsilon", 1e-5F);
  for (std::int64_t i = 0; i < channels; ++i) {
    affine.scale[i] /= std::sqrt(parts[3][i] + epsilon);
    affine.shift[i] -= parts[2][i] * affine.scale[i];
  }
  return affine;
}

/// What a node does to its operand of that number, which has `rank` axes of which the second is the channels.
std::optional<Affine> affine_of(const Editor& editor, const NodeProto& node, std::size_t operand, std::size_t rank,
                                std::int64_t channels) {
  if (is_any(&node, {"BatchNormalization"})) return affine_of_batch_norm(editor, node, channels);
  const std::optional<Tensor> other = editor.constant(node, 1 - operand);
  if (!other || other->shape().size() > rank) return std::nullopt;
  Ints shape = other->shape();
  shape.insert(shape.begin(), rank - shape.size(), 1);
  if (other->size() != 1 && (other->size() != channels || shape[1] != channels)) return std::nullopt;
  Numbers numbers = numbers_of(*other);
  numbers.resize(channels, numbers.front());
  return is_any(&node, {"Mul"}) ? Affine{numbers, Numbers(channels, 0)} : Affine{Numbers(channels, 1), numbers};
}

/// The weights of a Conv are [out, in / groups, ...], and those of a ConvTranspose [in, out / groups, ...]. None if
/// their type cannot hold a channel's.
std::optional<Tensor> scaled_weights(const Tensor& weights, const Numbers& scale, bool is_transposed) {
  const Ints& shape = weights.shape();
  const std::int64_t window = weights.size() / (shape[0] * shape[1]);
  const std::int64_t rows_of_group = is_transposed ? shape[0] / (std::ssize(scale) / shape[1]) : 1;
  Numbers numbers = numbers_of(weights);
  double* next = numbers.data();
  Numbers largest(scale.size(), 0);
  for (std::int64_t row = 0; row < shape[0]; ++row) {
    for (std::int64_t column = 0; column < shape[1]; ++column) {
      const std::int64_t channel = is_transposed ? row / rows_of_group * shape[1] + column : row;
      for (std::int64_t tap = 0; tap < window; ++tap, ++next) {
        *next *= scale[channel];
        largest[channel] = std::max(largest[channel], std::abs(*next));
      }
    }
  }
  const auto loses_digits = [](double size) { return size > 0 && size < kLeastNormalHalf; };
  if (weights.type() == DType::float16 && std::ranges::any_of(largest, loses_digits)) return std::nullopt;
  return rounded(numbers, weights.type(), shape);
}

bool fold_affine(Editor& editor, NodeProto& node, std::size_t operand) {
  const NodeProto* convolution = editor.private_producer(node.inputs[operand], {"Conv", "ConvTranspose"});
  std::optional<Tensor> weights = convolution != nullptr ? editor.constant(*convolution, 1) : std::nullopt;
  if (!weights || !is_float(weights->type()) || weights->shape().size() < 3 || weights->size() == 0) return false;
  const bool is_transposed = convolution->op_type == "ConvTranspose";
  const std::int64_t groups = integer_of(*convolution, "group", 1);
  if (groups < 1 || weights->shape()[0] % groups != 0) return false;
  const std::int64_t channels = is_transposed ? weights->shape()[1] * groups : weights->shape()[0];
  std::optional<Affine> affine = affine_of(editor, node, operand, weights->shape().size(), channels);
  if (!affine) return false;

  const bool has_bias = has_input(*convolution, 2);
  if (has_bias) {
    const std::optional<Tensor> old = editor.constant(*convolution, 2);
    if (!old || old->size() != channels) return false;
    for (std::int64_t i = 0; i < channels; ++i) affine->shift[i] += float_at(*old, i) * affine->scale[i];
  }
  const std::optional<Tensor> bias = rounded(affine->shift, weights->type(), {channels});
  const bool scales = !is_any(&node, {"Add"});
  // Weights that others read too would have to be stored twice.
  if (!bias || (scales && !editor.is_private(convolution->inputs[1]))) return false;
  if (scales) weights = scaled_weights(*weights, affine->scale, is_transposed);
  if (!weights) return false;

  NodeProto fused = *convolution;
  fused.inputs.resize(3);
  if (scales) fused.inputs[1] = editor.change_constant(fused.inputs[1], *weights);
  fused.inputs[2] =
      has_bias ? editor.change_constant(fused.inputs[2], *bias) : editor.add_constant(fused.inputs[1] + "_bias", *bias);
  editor.replace_both(*convolution, node, std::move(fused));
  return true;
}

bool pads_with_zeros(const Editor& editor, const NodeProto& pad) {
  if (quantize::text_of(pad, "mode", "constant") != "constant" || has_input(pad, 3)) return false;
  if (!has_input(pad, 2)) return quantize::real_of(pad, "value", 0) == 0;
  const std::optional<Tensor> filling = editor.constant(pad, 2);
  return filling && filling->size() == 1 && float_at(*filling, 0) == 0;
}

}  // namespace

bool fold_into_convolution(Editor& editor, NodeProto& node) {
  if (is_any(&node, {"BatchNormalization"})) return fold_affine(editor, node, 0);
  return is_any(&node, {"Add", "Mul"}) && node.inputs.size() == 2 &&
         (fold_affine(editor, node, 0) || fold_affine(editor, node, 1));
}

bool absorb_padding(Editor& editor, NodeProto& node) {
  const NodeProto* pad = is_any(&node, {"Conv"}) ? editor.private_producer(node.inputs[0], {"Pad"}) : nullptr;
  if (pad == nullptr || !pads_with_zeros(editor, *pad) || quantize::text_of(node, "auto_pad", "NOTSET") != "NOTSET") {
    return false;
  }
  const std::optional<Ints> amounts = editor.integers(*pad, "pads", 1);
  if (!amounts || amounts->size() < 6 || amounts->size() % 2 != 0) return false;
  const std::size_t rank = amounts->size() / 2;
  const AttributeProto* own = find_attribute(node, "pads");
  Ints pads = own != nullptr ? own->integers : Ints(amounts->size() - 4, 0);
  if (pads.size() != amounts->size() - 4) return false;
  auto next = pads.begin();
  for (std::size_t i = 0; i < amounts->size(); ++i) {
    const bool is_spatial = i % rank >= 2;
    if ((*amounts)[i] < 0 || (!is_spatial && (*amounts)[i] != 0)) return false;
    if (is_spatial) *next++ += (*amounts)[i];
  }
  NodeProto padded = node;
  padded.inputs[0] = pad->inputs[0];
  set_attribute(padded, integers_attribute("pads", pads));
  editor.replace(node, std::move(padded));
  return true;
}

bool make_gemm(Editor& editor, NodeProto& node) {
  if (!is_any(&node, {"Add"}) || node.inputs.size() != 2) return false;
  for (std::size_t operand = 0; operand < 2; ++operand) {
    const NodeProto* product = editor.private_producer(node.inputs[operand], {"MatMul"});
    const TensorProto* bias = editor.initializer(node.inputs[1 - operand]);
    if (product == nullptr || bias == nullptr || !has_input(*product, 1)) continue;
    const Fact* rows = editor.fact(product->inputs[0]);
    const TensorProto* weights = editor.initializer(product->inputs[1]);
    if (rows == nullptr || rows->type.shape.size() != 2 || !is_float(rows->type.element)) continue;
    if (weights == nullptr || weights->dims.size() != 2) continue;
    if (bias->dims != Ints{weights->dims[1]} && bias->dims != Ints{1, weights->dims[1]}) continue;
    NodeProto gemm = *product;
    gemm.op_type = "Gemm";
    gemm.inputs.push_back(bias->name);
    editor.replace_both(*product, node, std::move(gemm));
    return true;
  }
  return false;
}

}  // namespace ingot::edit
