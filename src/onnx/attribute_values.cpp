#include "onnx/attribute_values.h"

#include <algorithm>

#include "onnx/errors.h"
#include "onnx/tensors.h"

namespace ingot::onnx {
namespace {

NodeAttribute value_of(const AttributeProto& attribute, ExternalData& external) {
  switch (static_cast<AttributeType>(attribute.type)) {
    case AttributeType::integer:
      return attribute.integer;
    case AttributeType::real:
      return double{attribute.real};
    case AttributeType::text:
      return attribute.text;
    case AttributeType::integers:
      return attribute.integers;
    case AttributeType::reals:
      return std::vector<double>(attribute.reals.begin(), attribute.reals.end());
    case AttributeType::texts:
      return attribute.texts;
    default:
      if (!attribute.tensor.empty()) return to_tensor(attribute.tensor.back(), external);
      unsupported("the attribute {} is not a number, a text, a list of them or a dense tensor", attribute.name);
  }
}

/// Each sets the attribute's value, and returns its type.
struct Filler {
  AttributeType operator()(std::int64_t value) const { return set(proto.integer, value, AttributeType::integer); }
  AttributeType operator()(double value) const {
    return set(proto.real, static_cast<float>(value), AttributeType::real);
  }
  AttributeType operator()(const std::string& value) const { return set(proto.text, value, AttributeType::text); }
  AttributeType operator()(const Ints& values) const { return set(proto.integers, values, AttributeType::integers); }
  AttributeType operator()(const std::vector<double>& values) const {
    return set(proto.reals, std::vector<float>(values.begin(), values.end()), AttributeType::reals);
  }
  AttributeType operator()(const std::vector<std::string>& values) const {
    return set(proto.texts, values, AttributeType::texts);
  }
  AttributeType operator()(const Tensor& value) const {
    return set(proto.tensor, std::vector{copied_to_proto("", value)}, AttributeType::tensor);
  }

  template <class T>
  static AttributeType set(T& field, const T& value, AttributeType type) {
    field = value;
    return type;
  }

  AttributeProto& proto;
};

}  // namespace

NodeAttributes attribute_values(const NodeProto& node, ExternalData& external) {
  NodeAttributes values;
  for (const AttributeProto& attribute : node.attributes) values[attribute.name] = value_of(attribute, external);
  return values;
}

std::vector<AttributeProto> to_protos(const NodeAttributes& attributes) {
  std::vector<AttributeProto> protos;
  for (const auto& [name, value] : attributes) {
    AttributeProto& proto = protos.emplace_back(AttributeProto{.name = name});
    proto.type = static_cast<std::int64_t>(std::visit(Filler{proto}, value));
  }
  return protos;
}

TensorProto copied_to_proto(const std::string& name, const Tensor& tensor) {
  if (!tensor.location().on_host()) fail(ErrorCode::invalid_argument, "a constant must be in host memory");
  if (tensor.type() == DType::string) {
    const std::span strings(tensor.data<std::string>(), tensor.size());
    return {.name = name,
            .data_type = static_cast<std::int64_t>(DType::string),
            .dims = tensor.shape(),
            .string_data = {strings.begin(), strings.end()}};
  }
  const Tensor copy(tensor.type(), tensor.shape());
  std::copy_n(tensor.data<std::byte>(), tensor.bytes(), copy.data<std::byte>());
  return to_proto(name, copy);
}

}  // namespace ingot::onnx
