// The field numbers of onnx.proto, for the reader and the writer: `fields(message, visit)` calls
// `visit(number, member)` for each member, in the order of the numbers.
#pragma once

#include <bit>
#include <concepts>
#include <type_traits>

#include "onnx/model.h"

namespace ingot::onnx {

template <class T, class Message>
concept MaybeConst = std::same_as<std::remove_const_t<T>, Message>;

template <class T>
concept Message = requires(T message) { message.kept; };

/// Follows a list of numbers that is written as one packed field. The reader takes either form for any list.
struct Packed {};

void fields(MaybeConst<Entry> auto& entry, auto&& visit) {
  visit(1, entry.key);
  visit(2, entry.value);
}

void fields(MaybeConst<TensorProto> auto& tensor, auto&& visit) {
  visit(1, tensor.dims);
  visit(2, tensor.data_type);
  visit(4, tensor.float_data, Packed{});
  visit(5, tensor.int32_data, Packed{});
  visit(6, tensor.string_data);
  visit(7, tensor.int64_data, Packed{});
  visit(8, tensor.name);
  visit(9, tensor.raw_data);
  visit(10, tensor.double_data, Packed{});
  visit(11, tensor.uint64_data, Packed{});
  visit(13, tensor.external_data);
  visit(14, tensor.data_location);
}

void fields(MaybeConst<SparseTensorProto> auto& tensor, auto&& visit) {
  visit(1, tensor.values);
  visit(2, tensor.indices);
  visit(3, tensor.dims);
}

void fields(MaybeConst<DimensionProto> auto& dimension, auto&& visit) {
  visit(1, dimension.value);
  visit(2, dimension.param);
}

void fields(MaybeConst<ShapeProto> auto& shape, auto&& visit) { visit(1, shape.dims); }

void fields(MaybeConst<TensorTypeProto> auto& type, auto&& visit) {
  visit(1, type.element_type);
  visit(2, type.shape);
}

void fields(MaybeConst<ContainerTypeProto> auto& type, auto&& visit) { visit(1, type.element); }

void fields(MaybeConst<TypeProto> auto& type, auto&& visit) {
  visit(1, type.tensor);
  visit(4, type.sequence);
  visit(9, type.optional);
}

void fields(MaybeConst<ValueInfoProto> auto& info, auto&& visit) {
  visit(1, info.name);
  visit(2, info.type);
}

void fields(MaybeConst<AttributeProto> auto& attribute, auto&& visit) {
  visit(1, attribute.name);
  visit(2, attribute.real);
  visit(3, attribute.integer);
  visit(4, attribute.text);
  visit(5, attribute.tensor);
  visit(6, attribute.graph);
  visit(7, attribute.reals);
  visit(8, attribute.integers);
  visit(9, attribute.texts);
  visit(14, attribute.type_proto);
  visit(20, attribute.type);
  visit(21, attribute.reference);
  visit(22, attribute.sparse_tensor);
}

void fields(MaybeConst<NodeProto> auto& node, auto&& visit) {
  visit(1, node.inputs);
  visit(2, node.outputs);
  visit(3, node.name);
  visit(4, node.op_type);
  visit(5, node.attributes);
  visit(7, node.domain);
  visit(8, node.overload);
}

void fields(MaybeConst<AnnotationProto> auto& annotation, auto&& visit) {
  visit(1, annotation.tensor);
  visit(2, annotation.parameters);
}

void fields(MaybeConst<GraphProto> auto& graph, auto&& visit) {
  visit(1, graph.nodes);
  visit(2, graph.name);
  visit(5, graph.initializers);
  visit(11, graph.inputs);
  visit(12, graph.outputs);
  visit(13, graph.value_info);
  visit(14, graph.annotations);
  visit(15, graph.sparse_initializers);
}

void fields(MaybeConst<OpsetProto> auto& opset, auto&& visit) {
  visit(1, opset.domain);
  visit(2, opset.version);
}

void fields(MaybeConst<FunctionProto> auto& function, auto&& visit) {
  visit(1, function.name);
  visit(4, function.inputs);
  visit(5, function.outputs);
  visit(7, function.nodes);
  visit(9, function.opsets);
  visit(10, function.domain);
  visit(11, function.defaults);
  visit(13, function.overload);
}

void fields(MaybeConst<Model> auto& model, auto&& visit) {
  visit(1, model.ir_version);
  visit(2, model.producer_name);
  visit(3, model.producer_version);
  visit(7, model.graph);
  visit(8, model.opsets);
  visit(14, model.metadata);
  visit(25, model.functions);
}

/// Whether a member holds what a message without its field means.
inline bool is_default(std::int64_t value) { return value == 0; }
inline bool is_default(float value) { return std::bit_cast<std::uint32_t>(value) == 0; }
inline bool is_default(const std::string& value) { return value.empty(); }
template <class T>
bool is_default(const std::optional<T>& value) {
  return !value;
}
template <class T>
bool is_default(const std::vector<T>& values) {
  return values.empty();
}

}  // namespace ingot::onnx
