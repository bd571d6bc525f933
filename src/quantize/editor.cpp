#include "quantize/editor.h"

#include <algorithm>

#include "base/error.h"
#include "onnx/order.h"
#include "onnx/tensors.h"

namespace ingot::quantize {

Floats floats_of(const Tensor& tensor) {
  const Tensor single = converted(tensor, DType::float32);
  return {single.data<float>(), single.data<float>() + single.size()};
}

Tensor tensor_of(std::span<const float> values, DType type, Ints shape) {
  const Tensor single(DType::float32, std::move(shape));
  ensure(single.size() == std::ssize(values), "a constant has another size than its shape");
  std::copy(values.begin(), values.end(), single.data<float>());
  return converted(single, type);
}

Editor::Editor(const Survey& survey) : survey_(survey), model_(survey.model()) {
  const auto take_from = [&](const onnx::GraphProto& graph) {
    for (const auto& input : graph.inputs) names_.insert(input.name);
    for (const auto& tensor : graph.initializers) names_.insert(tensor.name);
    for (const auto& tensor : graph.sparse_initializers) names_.insert(tensor.values ? tensor.values->name : "");
    for (const NodeProto& node : graph.nodes) {
      names_.insert(node.name);
      names_.insert(node.outputs.begin(), node.outputs.end());
    }
  };
  for_each_graph(*survey.model().graph, take_from);
  for (const onnx::FunctionProto& function : model_.functions) {
    names_.insert(function.inputs.begin(), function.inputs.end());
    const onnx::GraphProto body{.nodes = function.nodes};
    for_each_graph(body, take_from);
  }
}

std::string Editor::fresh_name(const std::string& hint) {
  std::string name = hint;
  for (int number = 2; !names_.insert(name).second; ++number) name = fmt::format("{}_{}", hint, number);
  return name;
}

std::string Editor::add_constant(const std::string& hint, const Tensor& tensor) {
  std::string name = fresh_name(hint);
  model_.graph->initializers.push_back(onnx::to_proto(name, tensor));
  constants_[name] = tensor;
  return name;
}

std::string Editor::add_node(const std::string& hint, std::string type, std::vector<std::string> inputs,
                             std::vector<AttributeProto> attributes) {
  std::string name = fresh_name(hint);
  added_.push_back({std::move(type), std::move(inputs), {name}, std::move(attributes), name});
  return name;
}

std::optional<Tensor> Editor::constant(const std::string& name) const {
  const auto found = constants_.find(name);
  return found != constants_.end() ? found->second : survey_.constant(name);
}

bool Editor::is_vector(const NodeProto& surveyed, std::size_t operand, std::size_t count) const {
  if (!has_input(surveyed, operand)) return true;
  const std::optional<Tensor> given = constant(surveyed.inputs[operand]);
  const auto size = static_cast<std::int64_t>(count);
  return given && (given->size() == 1 || (given->size() == size && given->shape().back() == size));
}

void Editor::change_vector(const NodeProto& surveyed, std::size_t operand, std::size_t count, DType type,
                           const std::function<float(std::size_t, float)>& change) {
  NodeProto& copy = node(surveyed);
  const bool is_given = has_input(copy, operand);
  const Tensor old = is_given ? *constant(copy.inputs[operand]) : tensor_of(Floats{0}, type, {1});
  Floats values = floats_of(old);
  values.resize(count, values.front());
  for (std::size_t i = 0; i < count; ++i) values[i] = change(i, values[i]);
  Ints shape(std::max<std::size_t>(old.shape().size(), 1), 1);
  shape.back() = static_cast<std::int64_t>(count);
  copy.inputs.resize(std::max(copy.inputs.size(), operand + 1));
  copy.inputs[operand] = add_constant(is_given ? copy.inputs[operand] : onnx::name_of(copy) + "_bias",
                                      tensor_of(values, old.type(), std::move(shape)));
}

onnx::Model Editor::finish() {
  onnx::GraphProto& graph = *model_.graph;
  // Until then every initializer had to be listed as an input too.
  if (model_.ir_version < 4) {
    std::set<std::string_view> constants;
    for (const onnx::TensorProto& tensor : graph.initializers) constants.insert(tensor.name);
    std::erase_if(graph.inputs, [&](const auto& input) { return constants.contains(input.name); });
    if (model_.opsets.empty()) model_.opsets.push_back({.version = 1});
    model_.ir_version = 4;
  }
  std::move(added_.begin(), added_.end(), std::back_inserter(graph.nodes));
  tidy(model_);
  return std::move(model_);
}

}  // namespace ingot::quantize
