#include "quantize/quantize.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "onnx/order.h"
#include "quantize/limit.h"
#include "quantize/opset.h"

namespace ingot::quantize {
namespace {

constexpr std::array<std::string_view, 4> kCalibratorNames{"auto", "minmax", "percentile", "entropy"};
/// Smaller constants save nothing, and are more often a formula's numbers than trained ones.
constexpr std::int64_t kLeastWeights = 64;
constexpr std::int64_t kLeastWeightsPerScale = 8;

bool has_codes(const onnx::Model& model) {
  return std::any_of(model.graph->nodes.begin(), model.graph->nodes.end(), [](const NodeProto& node) {
    return node.op_type.starts_with("QLinear") || node.op_type.ends_with("QuantizeLinear") ||
           node.op_type.ends_with("Integer");
  });
}

std::int64_t opset_for(const std::vector<Layer>& layers, const Options& options) {
  if (options.weights == DType::int4) return 21;
  const auto is_single = [](const Layer& layer) { return layer.weights.type() == DType::float32; };
  return options.codes() != DType::float8_e4m3fn && std::all_of(layers.begin(), layers.end(), is_single) ? 13 : 19;
}

void notice_inner_layers(const onnx::Model& model, const Log& log) {
  std::int64_t count = 0;
  const auto count_in = [&](const onnx::GraphProto& graph) {
    if (&graph == &*model.graph) return;
    for (const NodeProto& node : graph.nodes) count += is_any(&node, {"Conv", "Gemm", "MatMul"}) ? 1 : 0;
  };
  for_each_graph(*model.graph, count_in);
  for (const onnx::FunctionProto& function : model.functions) {
    const onnx::GraphProto body{.nodes = function.nodes};
    for_each_graph(body, count_in);
  }
  if (count == 0) return;
  log.notice(fmt::format(
      "products and convolutions inside an If, a Loop, a Scan or a function are not quantised; the model has {}",
      count));
}

/// Other runtimes turn a bias into int32 at the product of the two scales, which a nearly dead channel's would
/// overflow.
Floats least_scales(const Survey& survey, const Layer& layer, const Coding& input) {
  const auto [node, operand] = bias_place(survey, layer);
  if (input.type == DType::float8_e4m3fn || node == nullptr || !has_input(*node, operand)) return {};
  const std::optional<Tensor> bias = survey.constant(node->inputs[operand]);
  if (!bias || (bias->size() != 1 && bias->size() != layer.outputs())) return {};
  Floats least(layer.outputs());
  for (std::int64_t i = 0; i < layer.outputs(); ++i) {
    const auto scale = static_cast<float>(std::abs(float_at(*bias, i % bias->size())) / input.scale * 0x1p-30);
    least[i] = std::isfinite(scale) ? scale : 0;
  }
  return least;
}

/// Gives layers with the same weights, coded alike, one set of codes.
class Coder {
 public:
  explicit Coder(Recipe& recipe) : recipe_(recipe) {}

  void code_operands(const Survey& survey, DType type) {
    for (const Activation& activation : recipe_.activations) {
      for (const std::size_t index : activation.layers) {
        const Layer& layer = recipe_.layers[index];
        assign(index,
               coded_by_channel(layer, type, activation.smoothing, activation.means,
                                least_scales(survey, layer, activation.coding)),
               activation.smoothing.empty());
      }
    }
  }

  // A table's rows are read one by one, with no sum to average their errors, so it takes int8 even for int4.
  void compress_rest(DType type) {
    std::set<std::string> tables;
    for (const Layer& layer : recipe_.layers) {
      if (layer.kind == Layer::Kind::table) tables.insert(layer.weights_name);
    }
    for (std::size_t index = 0; index < recipe_.layers.size(); ++index) {
      const Layer& layer = recipe_.layers[index];
      if (recipe_.weights[index] || layer.weights.size() < kLeastWeights) continue;
      if (layer.depth() * layer.taps() < kLeastWeightsPerScale) continue;
      const bool takes_blocks = type == DType::int4 && !tables.contains(layer.weights_name);
      std::optional<CodedWeights> blocks = takes_blocks ? coded_by_block(layer) : std::nullopt;
      assign(index, blocks ? std::move(*blocks) : coded_by_channel(layer, DType::int8), true);
    }
  }

 private:
  void assign(std::size_t index, CodedWeights coded, bool may_share) {
    const Layer& layer = recipe_.layers[index];
    if (may_share) {
      const CodedWeights& first =
          firsts_.try_emplace({layer.weights_name, layer.output_axis, coded.codes.type()}, coded).first->second;
      if (floats_of(coded.scales) == floats_of(first.scales)) coded.codes = first.codes;
    }
    recipe_.weights[index] = std::move(coded);
  }

  Recipe& recipe_;
  std::map<std::tuple<std::string, std::int64_t, DType>, CodedWeights> firsts_;
};

Recipe make_recipe(const Survey& survey, const Options& options, const Keeps& keeps) {
  Recipe recipe{.layers = find_layers(survey, keeps)};
  recipe.weights.resize(recipe.layers.size());
  Coder coder(recipe);
  if (const std::optional<DType> type = options.codes(); type && !options.guidance.samples.empty()) {
    recipe.activations = place_activations(survey, recipe.layers, *type);
    calibrate(recipe, survey, options);
    coder.code_operands(survey, *type);
  }
  if (options.weights) coder.compress_rest(*options.weights);
  return recipe;
}

std::string summary(const Recipe& recipe, const std::vector<bool>& chosen, const Options& options) {
  std::int64_t computing = 0;
  for (const Activation& activation : recipe.activations) {
    for (const std::size_t index : activation.layers) computing += chosen[index] ? 1 : 0;
  }
  std::string text = fmt::format("of {} layers with weights", recipe.layers.size());
  if (options.codes()) text += fmt::format(", {} compute in {}", computing, passes::name_of(options.precision));
  if (options.weights) {
    text += fmt::format(", {} store them as integers", std::count(chosen.begin(), chosen.end(), true) - computing);
  }
  return text;
}

}  // namespace

Calibrator parse_calibrator(std::string_view name) {
  for (std::size_t index = 0; index < kCalibratorNames.size(); ++index) {
    if (kCalibratorNames[index] == name) return static_cast<Calibrator>(index);
  }
  fail(ErrorCode::invalid_argument, "there is no calibrator \"{}\"; choose auto, minmax, percentile or entropy", name);
}

std::optional<DType> Options::codes() const {
  if (precision == passes::Precision::int8) return DType::int8;
  return precision == passes::Precision::fp8 ? std::optional(DType::float8_e4m3fn) : std::nullopt;
}

Quantized quantized(onnx::Model model, const Origin& origin, const Options& options) {
  const bool has_samples = !options.guidance.samples.empty();
  if (options.codes() && !has_samples && !has_codes(model)) {
    fail(ErrorCode::invalid_argument,
         "{} takes its scales from sample inputs; give some with --calibrate, or store only the weights in 8 bits with "
         "--weights int8",
         passes::name_of(options.precision));
  }
  const bool has_work = options.weights || (options.codes() && has_samples);
  const Keeps keeps = keeps_of(options.guidance.kept_nodes);
  auto survey = std::make_unique<const Survey>(std::move(model), origin);
  const std::optional<Limit> limit = options.max_error > 0 ? std::optional(Limit(*survey, options)) : std::nullopt;
  Recipe recipe;
  if (has_work) {
    notice_inner_layers(survey->model(), options.log);
    const std::vector<Layer> layers = find_layers(*survey, keeps);
    const std::int64_t opset = layers.empty() ? 0 : opset_for(layers, options);
    if (std::optional<onnx::Model> folded = without_batch_norms(*survey, layers, keeps)) {
      survey = std::make_unique<const Survey>(std::move(*folded), origin);
    }
    if (opset > 0) survey = std::make_unique<const Survey>(with_opset(*survey, opset), origin);
    recipe = make_recipe(*survey, options, keeps);
  }

  Choice choice{.kept_nodes = options.guidance.kept_nodes};
  for (const std::optional<CodedWeights>& weights : recipe.weights) choice.layers.push_back(weights.has_value());
  Quantized result;
  if (limit) result.remarks = limit->meet(*survey, recipe, choice);
  if (has_work) {
    result.remarks.insert(result.remarks.begin(), summary(recipe, choice.layers, options));
    if (std::count(choice.layers.begin(), choice.layers.end(), true) == 0) {
      options.log.warning("nothing was quantised: " + result.remarks.front());
    }
  }
  result.model = write_pairs(*survey, recipe, choice, &result.rescaled);
  result.kept_nodes = std::move(choice.kept_nodes);
  return result;
}

}  // namespace ingot::quantize
