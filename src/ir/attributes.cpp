#include "ir/attributes.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"

namespace ingot::ir {
namespace {

// In the order of Op.
constexpr auto kOpNames = std::to_array<std::string_view>({"Input",
                                                           "Constant",
                                                           "Iota",
                                                           "DimValue",
                                                           "Map",
                                                           "Reshape",
                                                           "Transpose",
                                                           "Broadcast",
                                                           "Slice",
                                                           "Pad",
                                                           "Concat",
                                                           "Gather",
                                                           "Scatter",
                                                           "TopK",
                                                           "Reduce",
                                                           "ArgReduce",
                                                           "Cumulative",
                                                           "WindowReduce",
                                                           "MatMul",
                                                           "Conv",
                                                           "ConvTranspose",
                                                           "ReadDim",
                                                           "Softmax",
                                                           "Norm",
                                                           "Attention",
                                                           "Suppress",
                                                           "If",
                                                           "Loop",
                                                           "Deferred",
                                                           "Text",
                                                           "Recurrent",
                                                           "Append",
                                                           "NonMaxSuppression",
                                                           "PackedAttention",
                                                           "TruePositions",
                                                           "Custom"});
static_assert(kOpNames.size() == std::variant_size_v<Op>);

constexpr auto kReductionNames = std::to_array<std::string_view>({"sum", "mean", "product", "min", "max"});

struct Field {
  std::string_view name;
  std::variant<std::int64_t*, bool*, double*, std::string*, Ints*, Shape*, Dim*, Tensor*, DType*, Fn*, Reduction*,
               Subgraph*>
      place;
};

using Fields = std::vector<Field>;

Fields with_window(Window& window, const Fields& others) {
  Fields all{{"size", &window.size},
             {"strides", &window.strides},
             {"dilations", &window.dilations},
             {"before", &window.before},
             {"after", &window.after}};
  all.insert(all.end(), others.begin(), others.end());
  return all;
}

Fields with_results(Declared& results, Fields all) {
  all.insert(
      all.end(),
      {{"elements", &results.elements}, {"ranks", &results.ranks}, {"dims", &results.dims}, {"fresh", &results.fresh}});
  return all;
}

Fields fields(op::Input& op) { return {{"name", &op.name}, {"type", &op.type}, {"shape", &op.shape}}; }
Fields fields(op::Constant& op) { return {{"value", &op.value}}; }
Fields fields(op::Iota& op) { return {{"length", &op.length}}; }
Fields fields(op::DimValue& op) { return {{"shape", &op.shape}, {"values", &op.values}}; }
Fields fields(op::Map& op) { return {{"type", &op.type}}; }
Fields fields(op::Reshape& op) { return {{"shape", &op.shape}}; }
Fields fields(op::Transpose& op) { return {{"permutation", &op.permutation}}; }
Fields fields(op::Broadcast& op) { return {{"shape", &op.shape}}; }
Fields fields(op::Slice& op) { return {{"starts", &op.starts}, {"steps", &op.steps}, {"shape", &op.shape}}; }
Fields fields(op::Pad& op) { return {{"before", &op.before}, {"after", &op.after}}; }
Fields fields(op::Concat& op) { return {{"axis", &op.axis}}; }
Fields fields(op::Append& /*op*/) { return {}; }
Fields fields(op::Gather& op) { return {{"axis", &op.axis}}; }
Fields fields(op::Scatter& op) { return {{"axis", &op.axis}, {"combine", &op.combine}}; }
Fields fields(op::TopK& op) { return {{"axis", &op.axis}, {"count", &op.count}, {"largest", &op.largest}}; }
Fields fields(op::Reduce& op) { return {{"reduction", &op.reduction}, {"axes", &op.axes}}; }
Fields fields(op::ArgReduce& op) { return {{"axis", &op.axis}, {"largest", &op.largest}, {"last", &op.last}}; }
Fields fields(op::Cumulative& op) { return {{"reduction", &op.reduction}, {"axis", &op.axis}}; }
Fields fields(op::WindowReduce& op) { return with_window(op.window, {{"reduction", &op.reduction}}); }
Fields fields(op::MatMul& op) { return {{"tf32", &op.tf32}, {"quantised", &op.quantised}}; }
Fields fields(op::Conv& op) {
  return with_window(op.window, {{"groups", &op.groups}, {"tf32", &op.tf32}, {"quantised", &op.quantised}});
}
Fields fields(op::ConvTranspose& op) { return with_window(op.window, {{"groups", &op.groups}}); }
Fields fields(op::ReadDim& op) { return {{"symbol", &op.symbol}, {"is_count", &op.is_count}}; }
Fields fields(op::NonMaxSuppression& op) { return {{"most", &op.most}}; }
Fields fields(op::Softmax& op) { return {{"axes", &op.axes}, {"log", &op.log}}; }
Fields fields(op::Norm& op) { return {{"axes", &op.axes}, {"epsilon", &op.epsilon}, {"centre", &op.centre}}; }
Fields fields(op::Attention& op) {
  return {{"scale", &op.scale}, {"causal", &op.causal}, {"zero_masked_rows", &op.zero_masked_rows}, {"tf32", &op.tf32}};
}
Fields fields(op::PackedAttention& op) {
  Fields all = fields(op.each);
  all.push_back({"longest", &op.longest});
  return all;
}
Fields fields(op::TruePositions& /*op*/) { return {}; }
Fields fields(op::Suppress& /*op*/) { return {}; }
Fields fields(op::If& op) { return with_results(op.results, {{"then", &op.then_graph}, {"else", &op.else_graph}}); }
Fields fields(op::Loop& op) { return with_results(op.results, {{"carried", &op.carried}, {"body", &op.body}}); }
Fields fields(op::Deferred& op) { return with_results(op.results, {{"model", &op.model}, {"keys", &op.keys}}); }
Fields fields(op::Custom& op) {
  return with_results(op.results, {{"name", &op.name}, {"node", &op.node}, {"is_checked", &op.is_checked}});
}
Fields fields(op::Text& op) {
  return with_results(op.results, {{"function", &op.function}, {"options", &op.options}, {"pattern", &op.pattern}});
}
Fields fields(op::Recurrent& op) {
  return {{"gates", &op.gates}, {"reverse", &op.reverse}, {"reset_after", &op.reset_after}};
}

Fields fields_of(Op& op) {
  return std::visit([](auto& alternative) { return fields(alternative); }, op);
}

using AttributeValue = decltype(Attribute::value);

template <class T>
AttributeValue load(const T& field) {
  return field;
}
AttributeValue load(bool field) { return static_cast<std::int64_t>(field); }
AttributeValue load(const Dim& field) { return Shape{field}; }
AttributeValue load(DType field) { return std::string(ingot::name_of(field)); }
AttributeValue load(Fn field) { return std::string(info(field).name); }
AttributeValue load(Reduction field) { return std::string(kReductionNames.at(static_cast<std::size_t>(field))); }

std::optional<Reduction> reduction_named(std::string_view name) {
  const auto* found = std::find(kReductionNames.begin(), kReductionNames.end(), name);
  if (found == kReductionNames.end()) return std::nullopt;
  return static_cast<Reduction>(found - kReductionNames.begin());
}

// Each `store` returns whether the value suits the field.
template <class T>
bool store(const AttributeValue& value, T& field) {
  const T* given = std::get_if<T>(&value);
  if (given != nullptr) field = *given;
  return given != nullptr;
}

bool store(const AttributeValue& value, bool& field) {
  std::int64_t number = 0;
  if (!store(value, number) || number < 0 || number > 1) return false;
  field = number == 1;
  return true;
}

bool store(const AttributeValue& value, Dim& field) {
  Shape dims;
  if (!store(value, dims) || dims.size() != 1) return false;
  field = dims[0];
  return true;
}

template <class Enum>
bool store_named(const AttributeValue& value, Enum& field, std::optional<Enum> (*named)(std::string_view)) {
  std::string name;
  const std::optional<Enum> found = store(value, name) ? named(name) : std::nullopt;
  if (found) field = *found;
  return found.has_value();
}

bool store(const AttributeValue& value, DType& field) { return store_named(value, field, dtype_named); }
bool store(const AttributeValue& value, Fn& field) { return store_named(value, field, function_named); }
bool store(const AttributeValue& value, Reduction& field) { return store_named(value, field, reduction_named); }

template <std::size_t... Index>
Op default_op(std::size_t index, std::index_sequence<Index...> /*all*/) {
  Op op;
  ((index == Index ? static_cast<void>(op.emplace<Index>()) : void()), ...);
  return op;
}

Op op_named(std::string_view name) {
  if (const auto function = function_named(name)) return op::Map{.function = *function};
  const auto* found = std::find(kOpNames.begin(), kOpNames.end(), name);
  if (found == kOpNames.end() || name == "Map") fail(ErrorCode::invalid_model, "unknown operation \"{}\"", name);
  return default_op(found - kOpNames.begin(), std::make_index_sequence<kOpNames.size()>());
}

}  // namespace

std::string_view name_of(const Op& op) {
  const auto* map = std::get_if<op::Map>(&op);
  return map != nullptr ? info(map->function).name : kOpNames[op.index()];
}

std::vector<Attribute> attributes_of(const Op& op) {
  // One list of fields serves reading and writing; nothing is written here.
  const Fields all = fields_of(const_cast<Op&>(op));  // NOLINT(cppcoreguidelines-pro-type-const-cast)
  std::vector<Attribute> attributes;
  attributes.reserve(all.size());
  for (const Field& field : all) {
    attributes.push_back(
        {std::string(field.name), std::visit([](const auto* place) { return load(*place); }, field.place)});
  }
  return attributes;
}

Op make_op(std::string_view name, const std::vector<Attribute>& attributes) {
  Op op = op_named(name);
  const Fields all = fields_of(op);
  for (const Attribute& attribute : attributes) {
    const auto field = std::find_if(all.begin(), all.end(), [&](const Field& f) { return f.name == attribute.name; });
    if (field == all.end()) fail(ErrorCode::invalid_model, "{} has no attribute \"{}\"", name, attribute.name);
    if (!std::visit([&](auto* place) { return store(attribute.value, *place); }, field->place)) {
      fail(ErrorCode::invalid_model, "attribute \"{}\" of {} has a value of the wrong kind", attribute.name, name);
    }
  }
  return op;
}

}  // namespace ingot::ir
