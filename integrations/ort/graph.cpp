#include "ort/graph.h"

#include <algorithm>
#include <set>

#include "onnx/order.h"

namespace ingot::ort {
namespace {

using Values = std::vector<const OrtValueInfo*>;

std::string name_of(const OrtValueInfo* value) {
  return value != nullptr ? get<const char*>(api().GetValueInfoName, value) : "";
}

std::vector<std::string> names_of(const Values& values) {
  std::vector<std::string> names(values.size());
  std::ranges::transform(values, names.begin(), name_of);
  return names;
}

Values inputs_of(const OrtNode* node) {
  return list<OrtValueInfo>(node, api().Node_GetNumInputs, api().Node_GetInputs);
}

Values outputs_of(const OrtNode* node) {
  return list<OrtValueInfo>(node, api().Node_GetNumOutputs, api().Node_GetOutputs);
}

onnx::TensorTypeProto tensor_type(const OrtTensorTypeAndShapeInfo* info) {
  onnx::TensorTypeProto type{.element_type = get<ONNXTensorElementDataType>(api().GetTensorElementType, info)};
  if (!api().TensorTypeAndShape_HasShape(info)) return type;
  const Ints sizes = sizes_of(info);
  std::vector<const char*> names(sizes.size());
  if (!names.empty()) check(api().GetSymbolicDimensions(info, names.data(), names.size()));
  type.shape.emplace();
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    type.shape->dims.push_back(sizes[axis] >= 0 ? onnx::DimensionProto{.value = sizes[axis]}
                                                : onnx::DimensionProto{.param = names[axis]});
  }
  return type;
}

onnx::ValueInfoProto read_value(const OrtValueInfo* value) {
  onnx::ValueInfoProto read{.name = name_of(value)};
  const OrtTypeInfo* type = nullptr;
  // It fails for a value whose type is unknown.
  const Owned<OrtStatus> failure(api().GetValueInfoTypeInfo(value, &type), api().ReleaseStatus);
  if (failure || type == nullptr || get<ONNXType>(api().GetOnnxTypeFromTypeInfo, type) != ONNX_TYPE_TENSOR) return read;
  read.type = {.tensor = tensor_type(get<const OrtTensorTypeAndShapeInfo*>(api().CastTypeInfoToTensorInfo, type))};
  return read;
}

std::vector<onnx::ValueInfoProto> read_values(const Values& values) {
  std::vector<onnx::ValueInfoProto> read(values.size());
  std::ranges::transform(values, read.begin(), read_value);
  return read;
}

onnx::TensorProto read_tensor(std::string name, const OrtValue* value, std::shared_ptr<const void> owner) {
  const Owned<OrtTensorTypeAndShapeInfo> info(get<OrtTensorTypeAndShapeInfo*>(api().GetTensorTypeAndShape, value),
                                              api().ReleaseTensorTypeAndShapeInfo);
  onnx::TensorProto tensor{.name = std::move(name),
                           .data_type = get<ONNXTensorElementDataType>(api().GetTensorElementType, info.get()),
                           .dims = sizes_of(info.get())};
  if (tensor.data_type != ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
    const auto* start = static_cast<const std::byte*>(get<const void*>(api().GetTensorData, value));
    tensor.raw_data = {{start, get<std::size_t>(api().GetTensorSizeInBytes, value)}, std::move(owner)};
    return tensor;
  }
  tensor.string_data.resize(element_count(tensor.dims));
  for (std::size_t i = 0; i < tensor.string_data.size(); ++i) {
    std::string& text = tensor.string_data[i];
    text.resize(get<std::size_t>(api().GetStringTensorElementLength, value, i));
    check(api().GetStringTensorElement(value, text.size(), i, text.data()));
  }
  return tensor;
}

onnx::TensorProto read_initializer(const OrtValueInfo* value) {
  const auto* contents = get<const OrtValue*>(api().ValueInfo_GetInitializerValue, value);
  if (contents == nullptr) fail(ErrorCode::unsupported, R"(ONNX Runtime does not show "{}")", name_of(value));
  // With no owner, each use of a weight would copy it.
  return read_tensor(name_of(value), contents, std::make_shared<int>());
}

template <class Container>
Container read_contents(const OrtOpAttr* attribute, OrtOpAttrType type) {
  std::size_t bytes = 0;
  // With no room, it fails and gives the size.
  api().ReleaseStatus(api().ReadOpAttr(attribute, type, nullptr, 0, &bytes));
  Container contents(bytes / sizeof(typename Container::value_type), 0);
  if (bytes > 0) check(api().ReadOpAttr(attribute, type, contents.data(), bytes, &bytes));
  return contents;
}

onnx::AttributeProto read_attribute(const OrtOpAttr* attribute, OrtOpAttrType type) {
  using enum onnx::AttributeType;
  onnx::AttributeProto read{.name = get<const char*>(api().OpAttr_GetName, attribute)};
  const auto as = [&](onnx::AttributeType kind) {
    read.type = static_cast<std::int64_t>(kind);
    return std::move(read);
  };
  switch (type) {
    case ORT_OP_ATTR_INT:
      read.integer = read_contents<Ints>(attribute, type).at(0);
      return as(integer);
    case ORT_OP_ATTR_INTS:
      read.integers = read_contents<Ints>(attribute, type);
      return as(integers);
    case ORT_OP_ATTR_FLOAT:
      read.real = read_contents<std::vector<float>>(attribute, type).at(0);
      return as(real);
    case ORT_OP_ATTR_FLOATS:
      read.reals = read_contents<std::vector<float>>(attribute, type);
      return as(reals);
    case ORT_OP_ATTR_STRING:
      read.text = read_contents<std::string>(attribute, type);
      return as(text);
    case ORT_OP_ATTR_STRINGS: {
      // Each ends with a null character.
      const auto all = read_contents<std::string>(attribute, type);
      for (std::size_t start = 0; start < all.size(); start += read.texts.back().size() + 1) {
        read.texts.emplace_back(all.c_str() + start);
      }
      return as(texts);
    }
    case ORT_OP_ATTR_TENSOR: {
      const std::shared_ptr<OrtValue> value(get<OrtValue*>(api().OpAttr_GetTensorAttributeAsOrtValue, attribute),
                                            api().ReleaseValue);
      read.tensor.push_back(read_tensor("", value.get(), value));
      return as(tensor);
    }
    default:
      fail(ErrorCode::unsupported, R"(ONNX Runtime does not show its attribute "{}")", read.name);
  }
}

onnx::NodeProto outline_of(const OrtNode* node) {
  return {.op_type = get<const char*>(api().Node_GetOperatorType, node),
          .inputs = input_names(node),
          .outputs = output_names(node),
          .name = get<const char*>(api().Node_GetName, node),
          .domain = get<const char*>(api().Node_GetDomain, node)};
}

onnx::GraphProto read_subgraph(const OrtGraph* graph, Overrides& overrides);

std::vector<onnx::AttributeProto> read_attributes(const OrtNode* node, Overrides& overrides) {
  std::vector<onnx::AttributeProto> attributes;
  for (const OrtOpAttr* attribute : list<OrtOpAttr>(node, api().Node_GetNumAttributes, api().Node_GetAttributes)) {
    const auto type = get<OrtOpAttrType>(api().OpAttr_GetType, attribute);
    if (type != ORT_OP_ATTR_GRAPH) attributes.push_back(read_attribute(attribute, type));
  }
  std::vector<const OrtGraph*> graphs(get<std::size_t>(api().Node_GetNumSubgraphs, node));
  std::vector<const char*> names(graphs.size());
  if (!graphs.empty()) check(api().Node_GetSubgraphs(node, graphs.data(), graphs.size(), names.data()));
  for (std::size_t i = 0; i < graphs.size(); ++i) {
    attributes.push_back({.name = names[i],
                          .type = static_cast<std::int64_t>(onnx::AttributeType::graph),
                          .graph = {read_subgraph(graphs[i], overrides)}});
  }
  // They come in the order of a hash table, and the engine cache needs one order.
  std::ranges::sort(attributes, {}, &onnx::AttributeProto::name);
  return attributes;
}

onnx::GraphProto read_ends(const OrtGraph* graph) {
  return {.name = get<const char*>(api().Graph_GetName, graph),
          .inputs = read_values(list<OrtValueInfo>(graph, api().Graph_GetNumInputs, api().Graph_GetInputs)),
          .outputs = read_values(list<OrtValueInfo>(graph, api().Graph_GetNumOutputs, api().Graph_GetOutputs))};
}

onnx::GraphProto read_subgraph(const OrtGraph* graph, Overrides& overrides) {
  onnx::GraphProto read = read_ends(graph);
  for (const OrtValueInfo* value :
       list<OrtValueInfo>(graph, api().Graph_GetNumInitializers, api().Graph_GetInitializers)) {
    if (get<bool>(api().ValueInfo_IsFromOuterScope, value)) continue;
    if (overrides.contains(name_of(value))) {
      fail(ErrorCode::unsupported, R"(the session's options replace "{}" in its subgraph)", name_of(value));
    }
    read.initializers.push_back(read_initializer(value));
  }
  std::ranges::sort(read.initializers, {}, &onnx::TensorProto::name);
  for (const OrtNode* node : list<OrtNode>(graph, api().Graph_GetNumNodes, api().Graph_GetNodes)) {
    read.nodes.emplace_back(outline_of(node)).attributes = read_attributes(node, overrides);
  }
  return read;
}

std::vector<onnx::OpsetProto> read_opsets(const OrtGraph* graph) {
  std::vector<const char*> domains(get<std::size_t>(api().Graph_GetNumOperatorSets, graph));
  Ints versions(domains.size());
  if (!domains.empty()) check(api().Graph_GetOperatorSets(graph, domains.data(), versions.data(), domains.size()));
  std::vector<onnx::OpsetProto> opsets;
  opsets.reserve(domains.size());
  for (std::size_t i = 0; i < domains.size(); ++i) opsets.push_back({.domain = domains[i], .version = versions[i]});
  std::ranges::sort(opsets, {}, &onnx::OpsetProto::domain);
  return opsets;
}

void add_node(Graph& graph, const OrtNode* handle, Overrides& overrides) {
  const std::size_t position = graph.handles.size();
  graph.handles.push_back(handle);
  onnx::NodeProto& node = graph.model.graph->nodes.emplace_back(outline_of(handle));
  const Values implicit = list<OrtValueInfo>(handle, api().Node_GetNumImplicitInputs, api().Node_GetImplicitInputs);
  try {
    for (const Values& values : {outputs_of(handle), inputs_of(handle), implicit}) {
      for (const OrtValueInfo* value : values) {
        if (value == nullptr || graph.values.contains(name_of(value))) continue;
        const bool is_constant = get<bool>(api().ValueInfo_IsConstantInitializer, value);
        if (is_constant && overrides.contains(name_of(value))) {
          graph.has_overrides = true;
        } else if (is_constant) {
          graph.model.graph->initializers.push_back(read_initializer(value));
        }
        graph.values[name_of(value)] = read_value(value);
      }
    }
    node.attributes = read_attributes(handle, overrides);
  } catch (const Error& error) {
    graph.unavailable[position] = error.what();
    // It still depends on what its subgraphs read.
    for (const OrtValueInfo* value : implicit) node.inputs.push_back(name_of(value));
  }
  const char* provider = get<const char*>(api().Node_GetEpName, handle);
  if (provider != nullptr && *provider != '\0') graph.unavailable[position] = fmt::format("{} has it", provider);
}

}  // namespace

std::vector<std::string> input_names(const OrtNode* node) { return names_of(inputs_of(node)); }
std::vector<std::string> output_names(const OrtNode* node) { return names_of(outputs_of(node)); }

Graph read_graph(const OrtGraph* graph, Overrides& overrides) {
  const char* path = get<const char*>(api().Graph_GetModelPath, graph);
  Graph read{.model = {.ir_version = get<std::int64_t>(api().Graph_GetOnnxIRVersion, graph),
                       .opsets = read_opsets(graph),
                       .graph = read_ends(graph)},
             .path = path != nullptr ? path : ""};
  for (const OrtNode* node : list<OrtNode>(graph, api().Graph_GetNumNodes, api().Graph_GetNodes)) {
    add_node(read, node, overrides);
  }
  return read;
}

onnx::Model model_of(const Graph& graph, const std::vector<std::size_t>& nodes) {
  // Before IR version 4, every initializer had to be an input too.
  onnx::Model model{.ir_version = std::max<std::int64_t>(graph.model.ir_version, 4),
                    .opsets = graph.model.opsets,
                    .producer_name = kProviderName,
                    .graph = onnx::GraphProto{.name = "subgraph"}};
  std::set<std::string_view> read;
  for (const std::size_t position : nodes) {
    model.graph->nodes.push_back(graph.nodes()[position]);
    for (const std::string_view name : onnx::names_read_by(graph.nodes()[position])) read.insert(name);
  }
  for (const onnx::TensorProto& tensor : graph.model.graph->initializers) {
    if (read.contains(tensor.name)) model.graph->initializers.push_back(tensor);
  }
  std::ranges::sort(model.graph->initializers, {}, &onnx::TensorProto::name);
  std::set<std::string> domains{""};
  for (const onnx::NodeProto& node : model.graph->nodes) {
    onnx::for_each_inside(node, [&](const onnx::NodeProto& inner) { domains.insert(inner.domain); });
  }
  std::erase_if(model.opsets, [&](const onnx::OpsetProto& opset) { return !domains.contains(opset.domain); });
  return model;
}

}  // namespace ingot::ort
