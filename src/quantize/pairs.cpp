// Writes a recipe into the model, as QuantizeLinear and DequantizeLinear nodes.
#include <algorithm>

#include "onnx/order.h"
#include "quantize/recipe.h"

namespace ingot::quantize {
namespace {

Tensor zeros(DType type, Ints shape) {
  const Tensor tensor(type, std::move(shape));
  std::fill_n(tensor.data<std::byte>(), tensor.bytes(), std::byte{0});
  return tensor;
}

class Writer {
 public:
  Writer(const Survey& survey, const Recipe& recipe, const Choice& choice)
      : survey_(survey), recipe_(recipe), chosen_(choice.layers), keeps_(keeps_of(choice.kept_nodes)), editor_(survey) {
    for (std::size_t index = 0; index < recipe.layers.size(); ++index) layer_at_[recipe.layers[index].node] = index;
  }

  onnx::Model run() {
    for (const Activation& activation : recipe_.activations) {
      if (is_wanted(activation) && activation.is_shared) shared_.insert(activation.name);
    }
    trunk_ = trunk_of(survey_, shared_);
    for (const Activation& activation : recipe_.activations) {
      if (is_wanted(activation)) write(activation);
    }
    for (std::size_t index = 0; index < recipe_.layers.size(); ++index) write_layer(index);
    for (const Activation& activation : recipe_.activations) {
      if (is_wanted(activation) && activation.coding.type == DType::float8_e4m3fn) spell_out_clamp(activation);
    }
    return editor_.finish();
  }

  Factors rescaled;

 private:
  bool is_wanted(const Activation& activation) const {
    const auto is_chosen = [&](std::size_t index) { return static_cast<bool>(chosen_[index]); };
    if (activation.layers.empty()) return std::all_of(activation.needs.begin(), activation.needs.end(), is_chosen);
    return std::any_of(activation.layers.begin(), activation.layers.end(), is_chosen);
  }

  void write(const Activation& activation) {
    const std::string& name = activation.name;
    std::set<const NodeProto*> layers;
    for (const std::size_t index : activation.layers) {
      if (chosen_[index]) layers.insert(recipe_.layers[index].node);
    }
    std::string source = name;
    if (!activation.smoothing.empty()) {
      Floats inverses = activation.smoothing;
      for (float& factor : inverses) factor = 1 / factor;
      const auto& readers = survey_.readers(name);
      const auto is_layer = [&](const NodeProto* reader) {
        return layers.contains(reader) && reader->inputs[0] == name;
      };
      const bool is_private = readers.size() == layers.size() && std::all_of(readers.begin(), readers.end(), is_layer);
      if (!is_private || !scale_at_source(name, activation, inverses)) source = times(name, activation, inverses);
    }
    const std::string restored = pair(source, activation);
    for (const NodeProto* layer : layers) editor_.node(*layer).inputs[0] = restored;
    if (!activation.is_shared) return;

    const std::string plain =
        activation.smoothing.empty() ? restored : times(restored, activation, activation.smoothing);
    for (const NodeProto* reader : survey_.readers(name)) {
      const auto layer = layer_at_.find(reader);
      const bool is_raised = layer != layer_at_.end() && recipe_.weights[layer->second] && !chosen_[layer->second];
      if (!is_raised && !keeps_(*reader) && trunk_.contains(reader)) redirect(*reader, name, plain);
    }
    if (activation.smoothing.empty()) quantise_before_moving(name, activation);
  }

  /// ONNX Runtime drops a Relu before an FP8 QuantizeLinear, as if that saturated at 0, and fails on a Clip. It looks
  /// through the nodes that only move elements.
  void spell_out_clamp(const Activation& activation) {
    const NodeProto* maker = survey_.producer(activation.name);
    while (is_any(maker, {"Dropout", "Flatten", "Identity", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose",
                          "Unsqueeze"})) {
      maker = survey_.producer(maker->inputs[0]);
    }
    if (maker == nullptr) return;
    NodeProto& node = editor_.node(*maker);
    if (is_any(&node, {"Relu"})) {
      node.op_type = "Max";
      node.inputs.push_back(editor_.add_constant(node.outputs[0] + "_zero", zeros(activation.element, {})));
    } else if (is_any(&node, {"Clip"}) && has_input(node, 2)) {
      node.op_type = "Min";
      const std::string raised =
          has_input(node, 1) ? editor_.add_node(node.outputs[0] + "_raised", "Max", {node.inputs[0], node.inputs[1]})
                             : node.inputs[0];
      node.inputs = {raised, node.inputs[2]};
    } else if (is_any(&node, {"Clip"})) {
      node.op_type = "Max";
      node.inputs.resize(has_input(node, 1) ? 2 : 1);
    }
  }

  void redirect(const NodeProto& reader, const std::string& from, const std::string& to) {
    std::vector<std::string>& inputs = editor_.node(reader).inputs;
    std::replace(inputs.begin(), inputs.end(), from, to);
  }

  /// Rounding commutes with taking maxima and with joining, so it costs nothing to do those on codes.
  void quantise_before_moving(const std::string& name, const Activation& activation) {
    const NodeProto* mover = survey_.producer(name);
    if (!is_any(mover, {"MaxPool", "Concat"}) || keeps_(*mover) || mover->outputs.size() > 1) return;
    if (survey_.is_output(name) || reads_as_float(name)) return;
    for (const std::string& operand : mover->inputs) {
      if (shared_.contains(operand) || survey_.only_reader(operand) == nullptr) continue;
      redirect(*mover, operand, pair(operand, activation));
      quantise_before_moving(operand, activation);
    }
  }

  bool reads_as_float(const std::string& name) {
    const auto& readers = survey_.readers(name);
    return std::any_of(readers.begin(), readers.end(), [&](const NodeProto* reader) {
      const std::vector<std::string_view> reads = onnx::names_read_by(editor_.node(*reader));
      return std::find(reads.begin(), reads.end(), name) != reads.end();
    });
  }

  std::string pair(const std::string& name, const Activation& activation) {
    const Coding& coding = activation.coding;
    const Tensor zero_point = zeros(coding.type, {});
    *zero_point.data<std::uint8_t>() = static_cast<std::uint8_t>(coding.zero);
    const std::string scale =
        editor_.add_constant(name + "_scale", tensor_of(Floats{coding.scale}, activation.element, {}));
    const std::string zero = editor_.add_constant(name + "_zero_point", zero_point);
    const std::string codes = editor_.add_node(name + "_quantized", "QuantizeLinear", {name, scale, zero});
    return editor_.add_node(name + "_dequantized", "DequantizeLinear", {codes, scale, zero});
  }

  std::string times(const std::string& name, const Activation& activation, const Floats& factors) {
    Ints shape(activation.channels_first ? survey_.value(activation.name).rank() - 1 : 1, 1);
    shape[0] = std::ssize(factors);
    const std::string vector = editor_.add_constant(name + "_smoothing", tensor_of(factors, activation.element, shape));
    return editor_.add_node(name + "_smoothed", "Mul", {name, vector});
  }

  /// Multiplies the channels of a tensor by positive factors in the constants that make it, if it has such.
  bool scale_at_source(const std::string& name, const Activation& activation, const Floats& factors) {
    if (!scale_maker(name, activation, factors)) return false;
    Ints shape(activation.channels_first ? survey_.value(activation.name).rank() - 1 : 1, 1);
    shape[0] = std::ssize(factors);
    rescaled[name] = tensor_of(factors, DType::float32, shape);
    return true;
  }

  bool scale_maker(const std::string& name, const Activation& activation, const Floats& factors) {
    const NodeProto* maker = survey_.producer(name);
    if (maker == nullptr || survey_.is_output(name) || keeps_(*maker) || maker->outputs[0] != name) return false;
    const auto scale_operand = [&](std::size_t operand) {
      const std::string& given = maker->inputs[operand];
      return survey_.only_reader(given) != nullptr && !shared_.contains(given) && survey_.value(given) &&
             survey_.value(given).shape() == survey_.value(name).shape() && scale_at_source(given, activation, factors);
    };
    const auto scale_vector = [&](std::size_t operand) {
      if (!has_input(*maker, operand)) return;
      editor_.change_vector(*maker, operand, factors.size(), activation.element,
                            [&](std::size_t i, float value) { return value * factors[i]; });
    };
    const auto is_vector = [&](std::size_t operand) { return editor_.is_vector(*maker, operand, factors.size()); };

    if (is_any(maker, {"Identity", "Relu", "LeakyRelu"})) return scale_operand(0);
    if (activation.channels_first) {
      const auto layer = layer_at_.find(maker);
      if (!is_any(maker, {"Conv"}) || layer == layer_at_.end() || !is_vector(2)) return false;
      // Scales of 16 bits would be rounded again.
      if (activation.element != DType::float32) return false;
      output_factors_[layer->second] = factors;
      scale_vector(2);
      return true;
    }
    if (is_any(maker, {"LayerNormalization", "RMSNormalization"})) {
      if (!is_vector(1) || !is_vector(2)) return false;
      scale_vector(1);
      scale_vector(2);
      return true;
    }
    if (!is_any(maker, {"Mul", "Add"})) return false;
    const std::size_t vector = is_vector(1) ? 1 : 0;
    if (!is_vector(vector) || (maker->op_type == "Add" && !scale_operand(1 - vector))) return false;
    scale_vector(vector);
    return true;
  }

  void write_layer(std::size_t index) {
    const Layer& layer = recipe_.layers[index];
    const Floats& factors = output_factors_[index];
    if (!chosen_[index]) {
      if (!factors.empty()) scale_weights(editor_, layer, factors);
      return;
    }
    const CodedWeights& coded = *recipe_.weights[index];
    std::vector<std::string>& stored = stored_[coded.codes.data()];
    const std::string& name = layer.weights_name;
    if (stored.empty()) {
      stored = {editor_.add_constant(name + "_quantized", coded.codes),
                editor_.add_constant(name + "_scale", coded.scales),
                editor_.add_constant(name + "_zero_point", zeros(coded.codes.type(), coded.scales.shape()))};
      if (coded.block != 0) stored.pop_back();
    }
    std::vector<std::string> operands = stored;
    if (!factors.empty()) operands[1] = editor_.add_constant(name + "_scale", scaled_rows(coded.scales, factors));
    std::vector attributes{integer_attribute("axis", coded.block != 0 ? 1 - layer.output_axis : layer.output_axis)};
    if (coded.block != 0) attributes.push_back(integer_attribute("block_size", coded.block));
    std::string weights = editor_.add_node(name + "_dequantized", "DequantizeLinear", operands, attributes);
    if (layer.has_transpose) weights = editor_.add_node(name + "_transposed", "Transpose", {weights});
    editor_.node(*layer.node).inputs[layer.operand()] = weights;
    if (!coded.correction.empty()) correct_bias(layer, coded.correction, factors);
  }

  static Tensor scaled_rows(const Tensor& scales, const Floats& factors) {
    Floats values = floats_of(scales);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] *= factors[i * factors.size() / values.size()];
    return tensor_of(values, scales.type(), scales.shape());
  }

  // A MatMul with no bias is left without one.
  void correct_bias(const Layer& layer, const Floats& correction, const Floats& factors) {
    const auto [node, operand] = bias_place(survey_, layer);
    if (node == nullptr || keeps_(*node)) return;
    if (real_of(*node, "beta", 1) != 1 || !editor_.is_vector(*node, operand, correction.size())) return;
    const float alpha = real_of(*node, "alpha", 1);
    editor_.change_vector(*node, operand, correction.size(), layer.weights.type(), [&](std::size_t i, float bias) {
      return bias + alpha * correction[i] * (factors.empty() ? 1 : factors[i]);
    });
  }

  const Survey& survey_;
  const Recipe& recipe_;
  const std::vector<bool>& chosen_;
  Keeps keeps_;
  Editor editor_;
  std::map<const NodeProto*, std::size_t> layer_at_;
  std::set<std::string> shared_;
  std::set<const NodeProto*> trunk_;
  /// By layer, what its output channels are multiplied by to smooth them for the next.
  std::map<std::size_t, Floats> output_factors_;
  /// The constants that hold some codes: the operands of a DequantizeLinear.
  std::map<const void*, std::vector<std::string>> stored_;
};

}  // namespace

onnx::Model write_pairs(const Survey& survey, const Recipe& recipe, const Choice& choice, Factors* rescaled) {
  Writer writer(survey, recipe, choice);
  onnx::Model model = writer.run();
  if (rescaled != nullptr) *rescaled = std::move(writer.rescaled);
  return model;
}

}  // namespace ingot::quantize
