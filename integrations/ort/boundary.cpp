#include "ort/boundary.h"

#include <algorithm>
#include <set>

#include "base/coded.h"
#include "base/dtype.h"
#include "onnx/input_shapes.h"

namespace ingot::ort {
namespace {

using Shapes = std::map<std::string, std::string>;

bool has_rank(const onnx::ValueInfoProto& value) { return value.type && value.type->tensor->shape; }

std::vector<onnx::DimensionProto>& dims_of(onnx::ValueInfoProto& value) { return value.type->tensor->shape->dims; }

std::vector<Shape> shapes_of(const std::vector<onnx::ValueInfoProto>& inputs, const Shapes& given) {
  std::vector<const onnx::ValueInfoProto*> pointers;
  pointers.reserve(inputs.size());
  for (const onnx::ValueInfoProto& input : inputs) pointers.push_back(&input);
  onnx::SymbolNames names;
  try {
    return onnx::input_shapes(pointers, given, names);
  } catch (const Error& error) {
    rethrow_in("the option shapes (or INGOT_SHAPES) does not fit the model", error);
  }
}

/// Those whose rank the model or the user states, each with a size or a name of its own kind on every axis.
std::vector<onnx::ValueInfoProto> named_inputs(const Graph& graph, const Shapes& given) {
  std::vector<onnx::ValueInfoProto> inputs;
  for (onnx::ValueInfoProto input : graph.model.graph->inputs) {
    if (const auto text = given.find(input.name); input.type && !has_rank(input) && text != given.end()) {
      const std::size_t rank = text->second.empty() ? 0 : std::ranges::count(text->second, 'x') + 1;
      input.type->tensor->shape = {.dims = std::vector<onnx::DimensionProto>(rank)};
    }
    if (has_rank(input)) inputs.push_back(std::move(input));
  }
  const std::vector<Shape> shapes = shapes_of(inputs, {});
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    for (std::size_t axis = 0; axis < shapes[i].size(); ++axis) {
      if (const Symbol* symbol = shapes[i][axis].symbol()) dims_of(inputs[i])[axis] = {.param = symbol->name};
    }
  }
  return inputs;
}

/// A model whose inputs were made dynamic after its export keeps the old sizes of all its other values. The length of a
/// list of int64 is taken to be a rank, which such an edit does not change.
bool is_fixed_data(const onnx::ValueInfoProto& value) {
  if (!has_rank(value)) return false;
  const std::vector<onnx::DimensionProto>& dims = value.type->tensor->shape->dims;
  if (dims.size() == 1 && dtype_numbered(value.type->tensor->element_type) == DType::int64) return false;
  return std::ranges::all_of(dims, [](const onnx::DimensionProto& dim) { return dim.value.has_value(); });
}

bool is_named_in(std::vector<onnx::ValueInfoProto>& inputs, const std::string& name) {
  return std::ranges::any_of(inputs, [&](onnx::ValueInfoProto& input) {
    return input.name == name || std::ranges::count(dims_of(input), name, &onnx::DimensionProto::param) > 0;
  });
}

}  // namespace

Boundary::Boundary(const Graph& graph, const Options& options) {
  add_inputs(graph, options);
  const bool is_dynamic = !dimensions_.empty();
  std::set<std::string_view> computed;
  for (const onnx::NodeProto& node : graph.nodes()) computed.insert(node.outputs.begin(), node.outputs.end());
  for (const auto& [name, value] : graph.values) {
    if (!values_.contains(name)) add_hinted(value, is_dynamic && computed.contains(name) && is_fixed_data(value));
  }
}

void Boundary::add_inputs(const Graph& graph, const Options& options) {
  Shapes given = options.build.shapes;
  std::vector<onnx::ValueInfoProto> inputs = named_inputs(graph, given);
  if (options.shapes_are_shared) {
    std::erase_if(given, [&](const auto& entry) { return !is_named_in(inputs, entry.first); });
  }
  const std::vector<Shape> shapes = shapes_of(inputs, given);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    for (std::size_t axis = 0; axis < shapes[i].size(); ++axis) {
      const std::string& name = dims_of(inputs[i])[axis].param;
      if (name.empty()) continue;
      const Dim& dim = shapes[i][axis];
      const Symbol range{.name = name, .least = dim.least(), .usual = dim.usual(), .most = dim.most()};
      dimensions_[name] = range;
      if (range.least > 0 || range.most < kUnbounded) stated_[name] = range;
    }
    values_[inputs[i].name] = inputs[i];
  }
}

void Boundary::add_hinted(onnx::ValueInfoProto value, bool may_be_stale) {
  constexpr std::int64_t kUsualSize = 32;
  for (std::size_t axis = 0; has_rank(value) && axis < dims_of(value).size(); ++axis) {
    onnx::DimensionProto& dim = dims_of(value)[axis];
    if (dim.value && !may_be_stale) continue;
    hints_[{value.name, axis}] = dim.param;
    const auto hint = dimensions_.find(dim.param);
    const std::int64_t otherwise = dim.value.value_or(axis == 0 ? 1 : kUsualSize);
    const std::int64_t usual = hint != dimensions_.end() ? hint->second.usual : otherwise;
    dim = {.param = fmt::format("{}[{}]", value.name, axis)};
    dimensions_[dim.param] = {.name = dim.param, .usual = std::max<std::int64_t>(usual, 1)};
  }
  values_[value.name] = value;
}

// A size outside the user's ranges is best reported by the name that it has there. So a size that the user has fixed
// keeps its name, and a formula has no range of its own.
onnx::DimensionProto Boundary::axis_for(const Dim& dim, const std::string& value, std::size_t axis) {
  if (dim.is_constant()) {
    const auto stated = stated_.find(hints_[{value, axis}]);
    const bool is_stated = stated != stated_.end() && range_text(stated->second) == dim.to_string();
    return is_stated ? onnx::DimensionProto{.param = stated->first} : onnx::DimensionProto{.value = dim.constant()};
  }
  if (dim.symbol() != nullptr && dimensions_.contains(dim.symbol()->name)) return {.param = dim.symbol()->name};
  const std::string name = fmt::format("({})", dim.to_string());
  dimensions_[name] = {.name = name, .usual = std::max<std::int64_t>(dim.usual(), 1)};
  return {.param = name};
}

void Boundary::learn(const onnx::Surveyed& surveyed) {
  for (const auto& [name, value] : surveyed.values) {
    const auto known = values_.find(name);
    if (known == values_.end() || !known->second.type) continue;
    if (const auto* input = value.as<ir::op::Input>(); input != nullptr && input->name == name) continue;
    std::vector<onnx::DimensionProto> dims;
    for (const Dim& dim : value.shape()) dims.push_back(axis_for(dim, name, dims.size()));
    known->second.type->tensor->shape = {.dims = std::move(dims)};
  }
}

std::string Boundary::why_not_output(std::string_view name) const {
  const auto value = values_.find(name);
  if (value == values_.end() || !value->second.type) return fmt::format(R"("{}" is not known to be a tensor)", name);
  const std::optional<DType> type = dtype_numbered(value->second.type->tensor->element_type);
  if (type && type != DType::string && bits_of(*type) >= 8) return "";
  return fmt::format(R"(the elements of "{}" cannot pass between ONNX Runtime and Ingot)", name);
}

std::string Boundary::why_not_input(std::string_view name) const {
  if (std::string reason = why_not_output(name); !reason.empty()) return reason;
  return has_rank(values_.find(name)->second) ? "" : fmt::format(R"(the rank of "{}" is unknown)", name);
}

Part Boundary::close(onnx::Model model, const std::vector<std::string>& inputs,
                     const std::vector<std::string>& outputs) const {
  Part part{.model = std::move(model)};
  for (const std::string& name : inputs) {
    if (const std::string reason = why_not_input(name); !reason.empty()) fail(ErrorCode::unsupported, "{}", reason);
    std::string text;
    for (const onnx::DimensionProto& dim : dims_of(part.model.graph->inputs.emplace_back(values_.at(name)))) {
      text +=
          (text.empty() ? "" : "x") + (dim.value ? std::to_string(*dim.value) : range_text(dimensions_.at(dim.param)));
    }
    part.shapes[name] = text;
  }
  for (const std::string& name : outputs) part.model.graph->outputs.push_back(values_.at(name));
  record_ranges(part.model, stated_);
  return part;
}

}  // namespace ingot::ort
