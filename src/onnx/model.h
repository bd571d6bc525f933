// An editable copy of an ONNX file. The structs follow the messages of onnx.proto. Whatever they do not name stays in
// `kept`, so that writing a model loses nothing that was read.
//
//   Model model = read_model(map_file(path), path);
//   model.graph->nodes.front().name = "first";
//   const std::string bytes = write_model(model);
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/tensors.h"

namespace ingot::onnx {

/// A field as it was in the file, with its tag: one that has no member, or a default value that was written out.
struct KeptField {
  std::uint32_t number = 0;
  Bytes encoded;
};
using Kept = std::vector<KeptField>;

struct Entry {
  std::string key;
  std::string value;
  Kept kept;
};

struct TensorProto {
  static constexpr std::int64_t kExternal = 1;

  std::string name;
  std::int64_t data_type = 0;
  Ints dims;
  std::optional<Bytes> raw_data;  ///< Refers to the file, at any alignment.
  std::vector<float> float_data;
  std::vector<double> double_data;
  Ints int32_data;
  std::vector<std::string> string_data;
  Ints int64_data;
  Ints uint64_data;
  std::int64_t data_location = 0;
  std::vector<Entry> external_data;
  Kept kept;
};

struct SparseTensorProto {
  std::optional<TensorProto> values;
  std::optional<TensorProto> indices;
  Ints dims;
  Kept kept;
};

struct DimensionProto {
  std::optional<std::int64_t> value;
  std::string param;
  Kept kept;
};

struct ShapeProto {
  std::vector<DimensionProto> dims;
  Kept kept;
};

struct TensorTypeProto {
  std::int64_t element_type = 0;
  std::optional<ShapeProto> shape;  ///< Without one, even the rank is unknown.
  Kept kept;
};

struct TypeProto;

/// Of a sequence or an optional.
struct ContainerTypeProto {
  std::vector<TypeProto> element;  ///< One or none.
  Kept kept;
};

struct TypeProto {
  std::optional<TensorTypeProto> tensor;
  std::optional<ContainerTypeProto> sequence;
  std::optional<ContainerTypeProto> optional;
  Kept kept;
};

struct ValueInfoProto {
  std::string name;
  std::optional<TypeProto> type;
  Kept kept;
};

struct GraphProto;

enum class AttributeType : std::uint8_t {
  undefined = 0,
  real = 1,
  integer = 2,
  text = 3,
  tensor = 4,
  graph = 5,
  reals = 6,
  integers = 7,
  texts = 8,
  sparse_tensor = 11,
  type_proto = 13,
};

struct AttributeProto {
  std::string name;
  std::int64_t type = 0;  ///< An AttributeType.
  float real = 0;
  std::int64_t integer = 0;
  std::string text;
  std::vector<float> reals;
  Ints integers;
  std::vector<std::string> texts;
  // These four hold one element or none.
  std::vector<TensorProto> tensor;
  std::vector<SparseTensorProto> sparse_tensor;
  std::vector<GraphProto> graph;
  std::vector<TypeProto> type_proto;
  std::string reference;  ///< In a function's body: the caller's attribute that gives the value.
  Kept kept;
};

struct NodeProto {
  std::string op_type;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<AttributeProto> attributes;
  std::string name;
  std::string domain;
  std::string overload;
  Kept kept;
};

/// Names the initializers that hold a tensor's scale and zero point.
struct AnnotationProto {
  std::string tensor;
  std::vector<Entry> parameters;
  Kept kept;
};

struct GraphProto {
  std::string name;
  std::vector<NodeProto> nodes;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  std::vector<TensorProto> initializers;
  std::vector<SparseTensorProto> sparse_initializers;
  std::vector<ValueInfoProto> value_info;
  std::vector<AnnotationProto> annotations;
  Kept kept;
};

struct OpsetProto {
  std::string domain;
  std::int64_t version = 0;
  Kept kept;
};

struct FunctionProto {
  std::string name;
  std::string domain;
  std::string overload;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<AttributeProto> defaults;
  std::vector<NodeProto> nodes;
  std::vector<OpsetProto> opsets;
  Kept kept;
};

struct Model {
  std::int64_t ir_version = 0;
  std::vector<OpsetProto> opsets;
  std::string producer_name;
  std::string producer_version;
  std::optional<GraphProto> graph;
  std::vector<FunctionProto> functions;
  std::vector<Entry> metadata;
  Kept kept;
};

/// How deep messages may nest. A subgraph takes three levels.
inline constexpr int kMaxMessageDepth = 200;

/// `path` names the file in errors, which say what it is if it is not a model. The result refers to `file`.
Model read_model(const Bytes& file, const std::string& path);
TensorProto read_tensor_message(const Bytes& file, const std::string& path);

/// Fields come in the order of their numbers, so a file that Protocol Buffers wrote comes back byte for byte.
std::string write_model(const Model& model);
std::string write_tensor_message(const TensorProto& tensor);

}  // namespace ingot::onnx
