#include "quantize/layers.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/paging.h"
#include "onnx/order.h"

namespace ingot::quantize {
namespace {

bool swaps_axes(const NodeProto& transpose) {
  const AttributeProto* order = find_attribute(transpose, "perm");
  return order == nullptr || order->integers == Ints{1, 0};
}

// A table of whole numbers holds labels, which must stay exact.
bool are_weights(const Tensor& tensor, bool is_table) {
  if (!is_float(tensor.type()) || tensor.type() == DType::float64 || tensor.size() == 0) return false;
  const Tensor single = converted(tensor, DType::float32);
  const std::span values(single.data<float>(), single.size());
  const bool are_finite = std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); });
  const bool are_labels =
      is_table && std::all_of(values.begin(), values.end(), [](float x) { return x == std::trunc(x); });
  release_pages(tensor.data(), tensor.bytes());
  return are_finite && !are_labels;
}

std::optional<Layer> layer_at(const Survey& survey, const NodeProto& node) {
  if (!is_any(&node, {"Conv", "Gemm", "MatMul", "Gather"}) || node.inputs.size() < 2) return std::nullopt;
  Layer layer{.node = &node};
  if (node.op_type == "Conv") {
    layer.kind = Layer::Kind::convolution;
    layer.groups = integer_of(node, "group", 1);
  } else if (node.op_type == "Gather") {
    if (const std::int64_t axis = integer_of(node, "axis", 0); axis != 0 && axis != -2) return std::nullopt;
    layer.kind = Layer::Kind::table;
  } else {
    layer.output_axis = integer_of(node, "transB", 0) != 0 ? 0 : 1;
  }
  if (survey.constant(node.inputs[1 - layer.operand()])) return std::nullopt;

  layer.weights_name = node.inputs[layer.operand()];
  for (const NodeProto* maker = survey.producer(layer.weights_name);; maker = survey.producer(layer.weights_name)) {
    if (is_any(maker, {"Transpose"}) && layer.kind == Layer::Kind::product && swaps_axes(*maker)) {
      layer.has_transpose = !layer.has_transpose;
      layer.output_axis = 1 - layer.output_axis;
    } else if (!is_any(maker, {"Identity"})) {
      break;
    }
    layer.weights_name = maker->inputs[0];
  }
  const std::optional<Tensor> weights = survey.constant(layer.weights_name);
  if (!weights) return std::nullopt;
  layer.weights = *weights;
  const std::size_t rank = weights->shape().size();
  if (layer.kind == Layer::Kind::convolution ? rank < 3 : rank != 2) return std::nullopt;
  if (layer.groups < 1 || layer.outputs() % layer.groups != 0) return std::nullopt;
  return are_weights(*weights, layer.kind == Layer::Kind::table) ? std::optional(layer) : std::nullopt;
}

void fold_batch_norm(Editor& editor, const Layer& layer, const Keeps& keeps) {
  const NodeProto& node = *layer.node;
  const NodeProto* norm = editor.survey().only_reader(layer.output());
  const auto count = static_cast<std::size_t>(layer.outputs());
  if (!is_any(norm, {"BatchNormalization"}) || keeps(*norm) || norm->inputs.size() != 5 ||
      integer_of(*norm, "training_mode", 0) != 0 || !is_any(&node, {"Conv", "Gemm"}) || real_of(node, "beta", 1) != 1 ||
      !editor.is_vector(node, 2, count)) {
    return;
  }
  std::vector<Floats> parameters;
  for (const std::string& name : std::span(norm->inputs).subspan(1)) {
    const std::optional<Tensor> given = editor.constant(name);
    if (!given || given->shape() != Ints{layer.outputs()}) return;
    parameters.push_back(floats_of(*given));
  }
  Floats& factors = parameters[0];
  for (std::size_t i = 0; i < count; ++i) {
    factors[i] /= std::sqrt(parameters[3][i] + real_of(*norm, "epsilon", 1e-5F));
    if (!std::isfinite(factors[i])) return;
  }
  scale_weights(editor, layer, factors);
  editor.change_vector(node, 2, count, layer.weights.type(), [&](std::size_t i, float bias) {
    return (bias - parameters[2][i]) * factors[i] + parameters[1][i];
  });
  // The layer takes over the norm's result, and a Shape that read its own reads that.
  NodeProto& copy = editor.node(node);
  copy.name = onnx::name_of(node);
  copy.outputs = {norm->outputs[0]};
  editor.node(*norm) = {.op_type = "Identity", .inputs = copy.outputs, .outputs = node.outputs};
}

}  // namespace

Keeps keeps_of(const std::set<std::string>& names) {
  return [&names](const NodeProto& node) { return names.contains(onnx::name_of(node)); };
}

Tensor Layer::rows() const {
  const Tensor single = converted(output_axis == 0 ? weights : transposed(weights, Ints{1, 0}), DType::float32);
  const Ints shape{outputs(), depth(), taps()};
  const bool is_shared = single.data() == weights.data();
  const Tensor result =
      is_shared ? tensor_of({single.data<float>(), static_cast<std::size_t>(single.size())}, DType::float32, shape)
                : single.reshaped(shape);
  release_pages(weights.data(), weights.bytes());
  return result;
}

Tensor Layer::from_rows(const Tensor& rows) const {
  Ints shape = weights.shape();
  shape[0] = rows.shape()[0];
  shape[1] = rows.shape()[1];
  return output_axis == 0 ? rows.reshaped(shape) : transposed(rows.reshaped(shape), Ints{1, 0});
}

std::vector<Layer> find_layers(const Survey& survey, const Keeps& keeps) {
  std::vector<Layer> layers;
  for (const NodeProto& node : survey.nodes()) {
    if (keeps(node)) continue;
    if (std::optional<Layer> layer = layer_at(survey, node)) layers.push_back(std::move(*layer));
  }
  return layers;
}

std::pair<const NodeProto*, std::size_t> bias_place(const Survey& survey, const Layer& layer) {
  if (layer.node->op_type != "MatMul") return {layer.node, 2};
  const NodeProto* sum = survey.only_reader(layer.output());
  if (!is_any(sum, {"Add"})) return {};
  return {sum, sum->inputs[0] == layer.output() ? 1 : 0};
}

void scale_weights(Editor& editor, const Layer& layer, const Floats& factors) {
  const Tensor rows = layer.rows();
  const std::int64_t width = layer.depth() * layer.taps();
  for (std::int64_t row = 0; row < layer.outputs(); ++row) {
    for (float& weight : std::span(rows.data<float>() + row * width, width)) weight *= factors[row];
  }
  Tensor scaled = layer.from_rows(converted(rows, layer.weights.type()));
  if (layer.has_transpose) scaled = transposed(scaled, Ints{1, 0});
  editor.node(*layer.node).inputs[1] = editor.add_constant(layer.weights_name, scaled);
}

std::optional<onnx::Model> without_batch_norms(const Survey& survey, const std::vector<Layer>& layers,
                                               const Keeps& keeps) {
  const auto is_norm = [](const NodeProto& node) { return is_any(&node, {"BatchNormalization"}); };
  if (std::none_of(survey.nodes().begin(), survey.nodes().end(), is_norm)) return std::nullopt;
  Editor editor(survey);
  for (const Layer& layer : layers) fold_batch_norm(editor, layer, keeps);
  return editor.finish();
}

}  // namespace ingot::quantize
