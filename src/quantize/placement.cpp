// Where the pairs go. A convolutional network is bound by memory, so it stores each activation once, in 8 bits, and a
// convolution's tail runs on through the residual sum to the next pair. A transformer's residual stream has outliers
// that 8 bits cannot hold, so there only the products read the codes.
#include <algorithm>
#include <ranges>

#include "quantize/recipe.h"

namespace ingot::quantize {
namespace {

/// Fewer channels than this leave most of a matrix unit idle: a first layer, or a depthwise one.
constexpr std::int64_t kLeastChannels = 8;
/// A layer with less than this share of the median one's work does not pay for a pair of its own.
constexpr double kLeastWork = 0.05;

bool can_take_codes(const Survey& survey, const Layer& layer) {
  return layer.kind != Layer::Kind::table && integer_of(*layer.node, "transA", 0) == 0 && survey.value(layer.input()) &&
         survey.value(layer.output()) && layer.depth() >= kLeastChannels &&
         layer.outputs() / layer.groups >= kLeastChannels;
}

double work_of(const Survey& survey, const Layer& layer) {
  auto work = static_cast<double>(layer.depth() * layer.taps());
  for (const Dim& dim : survey.value(layer.output()).shape()) {
    work *= static_cast<double>(std::max<std::int64_t>(dim.usual(), 1));
  }
  return work;
}

/// The operands of layers. Those that are computed alike are one.
std::vector<Activation> operands(const Survey& survey, const std::vector<Layer>& layers, DType type) {
  std::vector<Activation> found;
  std::map<std::pair<std::size_t, bool>, std::size_t> positions;
  std::vector<double> works;
  for (std::size_t index = 0; index < layers.size(); ++index) {
    const Layer& layer = layers[index];
    if (!can_take_codes(survey, layer)) continue;
    const ir::Value x = survey.value(layer.input());
    const bool convolves = layer.kind == Layer::Kind::convolution;
    const auto [entry, is_new] = positions.try_emplace({x.id(), convolves}, found.size());
    // Three bits of mantissa are too few for a residual stream.
    if (is_new) found.push_back({layer.input(), x.element(), convolves, {}, convolves && type == DType::int8});
    found[entry->second].layers.push_back(index);
    works.push_back(work_of(survey, layer));
  }
  if (works.empty()) return found;
  std::sort(works.begin(), works.end());
  const auto pays = [&](std::size_t index) {
    return work_of(survey, layers[index]) >= kLeastWork * works[(works.size() - 1) / 2];
  };
  std::erase_if(found,
                [&](const Activation& each) { return std::none_of(each.layers.begin(), each.layers.end(), pays); });
  return found;
}

/// Of two convolutions whose results are added, only one can have the sum in its tail. The other's result is stored,
/// and that is the one with the earlier operand.
void add_shortcuts(const Survey& survey, const std::vector<Layer>& layers, std::vector<Activation>& activations) {
  std::map<std::string_view, std::size_t> makers;
  for (const Activation& activation : activations) {
    for (const std::size_t index : activation.layers) {
      if (activation.is_shared) makers[layers[index].output()] = index;
    }
  }
  const auto age = [&](std::size_t index) { return survey.value(layers[index].input()).id(); };
  for (const NodeProto& node : survey.nodes()) {
    const auto is_made_for_it = [&](const std::string& name) {
      return makers.contains(name) && survey.only_reader(name) != nullptr;
    };
    if (!is_any(&node, {"Add"}) || !std::all_of(node.inputs.begin(), node.inputs.end(), is_made_for_it)) continue;
    const std::size_t first = makers[node.inputs.front()];
    const std::size_t second = makers[node.inputs.back()];
    const Layer& shortcut = layers[age(first) < age(second) ? first : second];
    activations.push_back({shortcut.output(), shortcut.weights.type(), true, {}, true, {first, second}});
  }
}

void link_pools(const Survey& survey, std::vector<Activation>& activations) {
  for (Activation& activation : activations) {
    const NodeProto* pool = survey.producer(activation.name);
    if (!activation.is_shared || !is_any(pool, {"MaxPool"})) continue;
    const auto source = std::find_if(activations.begin(), activations.end(), [&](const Activation& other) {
      return other.is_shared && other.name == pool->inputs[0];
    });
    if (source != activations.end()) activation.pooled_from = source - activations.begin();
  }
}

}  // namespace

std::set<const NodeProto*> trunk_of(const Survey& survey, const std::set<std::string>& quantised) {
  std::set<const NodeProto*> trunk;
  const auto stays_on_it = [&](const std::string& name) {
    return quantised.contains(name) ||
           (!survey.is_output(name) &&
            std::ranges::all_of(survey.readers(name), [&](const NodeProto* reader) { return trunk.contains(reader); }));
  };
  for (const NodeProto& node : std::views::reverse(survey.nodes())) {
    const bool is_gentle = is_any(&node, {"Add",
                                          "AveragePool",
                                          "BatchNormalization",
                                          "Clip",
                                          "Concat",
                                          "Dropout",
                                          "Flatten",
                                          "GlobalAveragePool",
                                          "HardSigmoid",
                                          "HardSwish",
                                          "Identity",
                                          "LeakyRelu",
                                          "MaxPool",
                                          "Mul",
                                          "Pad",
                                          "ReduceMean",
                                          "Relu",
                                          "Reshape",
                                          "Resize",
                                          "Sigmoid",
                                          "Slice",
                                          "Split",
                                          "Squeeze",
                                          "Transpose"});
    if (is_any(&node, {"Conv", "ConvTranspose", "Gemm", "MatMul"}) ||
        (is_gentle && std::ranges::all_of(node.outputs, stays_on_it))) {
      trunk.insert(&node);
    }
  }
  return trunk;
}

std::vector<Activation> place_activations(const Survey& survey, const std::vector<Layer>& layers, DType type) {
  std::vector<Activation> activations = operands(survey, layers, type);
  add_shortcuts(survey, layers, activations);
  link_pools(survey, activations);
  return activations;
}

}  // namespace ingot::quantize
