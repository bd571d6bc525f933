// Work around a convolution or a product that its weights, its bias or its window can do for nothing.
#include <algorithm>
#include <cmath>

#include "ir/traits.h"
#include "passes/fold.h"
#include "passes/match.h"

namespace ingot::passes {
namespace {

// Libraries convolve so few channels badly.
constexpr std::int64_t kMostPatchChannels = 4;

/// A finite constant that varies along the last axis at most.
bool is_per_channel(Value value) {
  const Tensor* tensor = value.constant();
  if (tensor == nullptr || (value.rank() > 0 && value.size() != value.dim(-1))) return false;
  for (std::int64_t index = 0; index < tensor->size(); ++index) {
    if (!std::isfinite(float_at(*tensor, index))) return false;
  }
  return true;
}

/// contraction + bias, which nothing else reads.
struct Affine {
  Value contraction;
  Value bias;  ///< May be empty.
};

std::optional<Affine> as_affine(const Site& site, Value value) {
  Affine affine{value};
  if (value.node().is(Fn::add) && is_per_channel(value.node().inputs[1])) {
    affine = {value.node().inputs[0], value.node().inputs[1]};
  }
  const Node& node = affine.contraction.node();
  if (!ir::is_contraction(node.op) || ir::is_quantised(node.op) || node.inputs[1].constant() == nullptr ||
      node.results[0].shape != value.shape()) {
    return std::nullopt;
  }
  return site.is_shared(value) || site.is_shared(affine.contraction) ? std::nullopt : std::optional(affine);
}

// 16-bit weights are left alone: scaling them would round them again, and might take them out of range.
Value into_weights(const Site& site) {
  const Value x = site.inputs[0];
  Value constant = site.inputs[1];
  if (x.element() != DType::float32 && x.element() != DType::float64) return {};
  if (x.shape() != site.old.results[0].shape) return {};
  const std::optional<Affine> affine = as_affine(site, x);
  if (!affine || !is_per_channel(constant)) return {};
  const auto fold = [&](Value value) { return folded(value, site.context.evaluator); };
  if (site.old.is(Fn::add)) return affine->bias ? affine->contraction + fold(affine->bias + constant) : Value();
  if (site.old.is(Fn::div)) constant = fold(1 / constant);
  if (!is_per_channel(constant)) return {};

  const Node& node = affine->contraction.node();
  const Value weights = node.inputs[1];
  Shape along(weights.rank(), 1);
  (node.is<op::MatMul>() ? along.back() : along.front()) = constant.size();
  const Value scaled =
      ir::build(site.graph, node.op, {node.inputs[0], fold(weights * ir::reshape(constant, along))})[0];
  return affine->bias ? scaled + fold(affine->bias * constant) : scaled;
}

// Padding that differs between the two ends stays, since few of the libraries' kernels take it.
Value with_padding(const Site& site, op::Conv conv) {
  const Value padded = site.inputs[0];
  const auto* pad = padded.as<op::Pad>();
  if (pad == nullptr || ir::uniform_value(padded.node().inputs[1]) != 0) return {};
  if (pad->before != pad->after || pad->before.front() != 0 || pad->before.back() != 0) return {};
  for (std::size_t axis = 0; axis < conv.window.size.size(); ++axis) {
    conv.window.before[axis] = conv.window.before[axis] + pad->before[axis + 1];
    conv.window.after[axis] = conv.window.after[axis] + pad->after[axis + 1];
  }
  return ir::conv(padded.node().inputs[0], site.inputs[1], conv, site.inputs.size() > 2 ? site.inputs[2] : Value());
}

/// Windows that tile the input are the rows of a matrix.
Value as_patches(const Site& site, const op::Conv& conv) {
  const Value x = site.inputs[0];
  const ir::Window& window = conv.window;
  const auto count = std::ssize(window.size);
  const Shape& result = site.old.results[0].shape;
  if (conv.groups != 1 || x.dim(-1).most() > kMostPatchChannels || window.size != window.strides ||
      window.dilations != Ints(count, 1) || window.before != Shape(count, 0) || window.after != Shape(count, 0) ||
      element_count(window.size) == 1) {
    return {};
  }
  const Value scales = site.inputs.size() > 2 ? site.inputs[2] : Value();
  if (scales && scales.size() != scales.dim(0)) return {};
  Shape tiled{x.dim(0)};
  Axes order{0};
  for (std::int64_t axis = 0; axis < count; ++axis) {
    if (x.dim(axis + 1) != result[axis + 1] * window.size[axis]) return {};
    tiled.insert(tiled.end(), {result[axis + 1], window.size[axis]});
    order.push_back(2 * axis + 1);
  }
  tiled.push_back(x.dim(-1));
  order.push_back(2 * count + 1);
  for (std::int64_t axis = 0; axis < count; ++axis) order.push_back(2 * axis + 2);

  Shape rows = result;
  rows.back() = x.dim(-1) * element_count(window.size);
  const auto fold = [&](Value value) { return folded(value, site.context.evaluator); };
  const Value weights = ir::reshape(fold(ir::to_channels_first(site.inputs[1])), {result.back(), rows.back()});
  return ir::matmul(ir::reshape(ir::transpose(ir::reshape(x, tiled), order), rows),
                    fold(ir::transpose(weights, {1, 0})), {.quantised = conv.quantised},
                    scales ? fold(ir::reshape(scales, {1, scales.size()})) : Value());
}

/// Gemm takes matrices, so exporters merge the leading axes before it and split them after it, which parts it from its
/// tail.
Value with_leading_axes(const Site& site, Value value, const Shape& shape) {
  const Node& node = value.node();
  if (site.is_shared(value) || value.rank() != 2 || shape.size() <= 2 || shape.back() != value.dim(-1)) return {};
  Values operands = node.inputs;
  if (node.is<op::MatMul>()) {
    if (operands[1].constant() == nullptr || (operands[0].as<op::Reshape>() == nullptr && !ir::is_quantised(node.op)))
      return {};
    Shape split = shape;
    split.back() = operands[0].dim(-1);
    operands[0] = ir::reshape(operands[0], split);
  } else {
    const bool is_affine = (node.is(Fn::add) || node.is(Fn::mul)) && is_per_channel(operands[1]);
    if (!is_affine && !(node.is(Fn::cast) && operands[0].element() == DType::int32)) return {};
    if (operands[0].shape() != value.shape()) return {};
    if (operands[0] = with_leading_axes(site, operands[0], shape); !operands[0]) return {};
  }
  return ir::build(site.graph, node.op, operands)[0];
}

Value absorb(const Site& site) {
  if (const auto* reshape = site.old.as<op::Reshape>()) return with_leading_axes(site, site.inputs[0], reshape->shape);
  if (site.old.is(Fn::add) || site.old.is(Fn::mul) || site.old.is(Fn::div)) return into_weights(site);
  const auto* conv = site.old.as<op::Conv>();
  if (conv == nullptr) return {};
  const Value padded = with_padding(site, *conv);
  return padded ? padded : as_patches(site, *conv);
}

}  // namespace

Graph fold_into_contractions(const Graph& graph, Context& context) { return apply(graph, context, absorb); }

}  // namespace ingot::passes
