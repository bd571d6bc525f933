#include "quantize/nodes.h"

#include <algorithm>
#include <set>

#include "onnx/order.h"
#include "onnx/registry.h"

namespace ingot::quantize {

bool is_any(const NodeProto* node, std::initializer_list<std::string_view> types) {
  return node != nullptr && onnx::is_default_domain(node->domain) &&
         std::find(types.begin(), types.end(), node->op_type) != types.end();
}

bool has_input(const NodeProto& node, std::size_t index) {
  return index < node.inputs.size() && !node.inputs[index].empty();
}

const AttributeProto* find_attribute(const NodeProto& node, std::string_view name) {
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.name == name) return &attribute;
  }
  return nullptr;
}

std::int64_t integer_of(const NodeProto& node, std::string_view name, std::int64_t otherwise) {
  const AttributeProto* attribute = find_attribute(node, name);
  return attribute != nullptr ? attribute->integer : otherwise;
}

float real_of(const NodeProto& node, std::string_view name, float otherwise) {
  const AttributeProto* attribute = find_attribute(node, name);
  return attribute != nullptr ? attribute->real : otherwise;
}

std::string text_of(const NodeProto& node, std::string_view name, std::string_view otherwise) {
  const AttributeProto* attribute = find_attribute(node, name);
  return attribute != nullptr ? attribute->text : std::string(otherwise);
}

AttributeProto integer_attribute(std::string name, std::int64_t value) {
  // The writer leaves a 0 out, and ONNX Runtime takes an attribute with no value for one of another type.
  static constexpr std::array kZero{std::byte{3 << 3}, std::byte{0}};
  return {.name = std::move(name),
          .type = static_cast<std::int64_t>(onnx::AttributeType::integer),
          .integer = value,
          .kept = {{.number = 3, .encoded = {kZero}}}};
}

AttributeProto text_attribute(std::string name, std::string value) {
  return {
      .name = std::move(name), .type = static_cast<std::int64_t>(onnx::AttributeType::text), .text = std::move(value)};
}

void tidy(onnx::Model& model) {
  onnx::GraphProto& graph = *model.graph;
  std::vector<std::string_view> outputs;
  outputs.reserve(graph.outputs.size());
  for (const onnx::ValueInfoProto& output : graph.outputs) outputs.emplace_back(output.name);
  const onnx::Order order = onnx::order_nodes(graph.nodes, outputs, [](std::string_view) { return true; });

  std::set<std::string> unused;
  for (const onnx::TensorProto& tensor : graph.initializers) {
    if (!order.used.contains(tensor.name)) unused.insert(tensor.name);
  }
  std::erase_if(graph.initializers, [&](const auto& tensor) { return unused.contains(tensor.name); });
  std::erase_if(graph.inputs, [&](const auto& input) { return unused.contains(input.name); });
  std::erase_if(graph.value_info, [&](const auto& info) { return !order.used.contains(info.name); });

  std::vector<NodeProto> sorted;
  sorted.reserve(order.nodes.size());
  for (const NodeProto* node : order.nodes) sorted.push_back(*node);
  graph.nodes = std::move(sorted);
}

}  // namespace ingot::quantize
