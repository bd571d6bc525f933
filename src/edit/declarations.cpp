#include "edit/declarations.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "edit/editor.h"
#include "edit/ties.h"
#include "onnx/input_shapes.h"

namespace ingot::edit {
namespace {

using Dimensions = std::vector<onnx::DimensionProto>;

/// Null unless it is a tensor with a rank.
template <class Info>
auto* dimensions_of(Info& info) {
  return info.type && info.type->tensor && info.type->tensor->shape ? &info.type->tensor->shape->dims : nullptr;
}

void set_size(onnx::DimensionProto& dimension, std::optional<std::int64_t> value, std::string name) {
  dimension.value = value;
  dimension.param = std::move(name);
  // An empty name that was written out would take the place of the size.
  std::erase_if(dimension.kept, [](const onnx::KeptField& field) { return field.number <= 2; });
}

void write_fixed_sizes(std::vector<ValueInfoProto>& infos, const Facts& facts) {
  for (ValueInfoProto& info : infos) {
    const Fact* fact = find(facts, info.name);
    if (fact == nullptr) continue;
    if (dimensions_of(info) == nullptr) info.type = declaration(info.name, fact->type).type;
    Dimensions& dims = *dimensions_of(info);
    dims.resize(fact->type.shape.size());
    for (std::size_t axis = 0; axis < dims.size(); ++axis) {
      if (fact->type.shape[axis].is_constant()) set_size(dims[axis], fact->type.shape[axis].constant(), "");
    }
  }
}

/// Adds the size that the axis had, if it had one, to `old_sizes`.
void free_axis(GraphProto& graph, const std::string& text, Bindings& old_sizes) {
  const std::size_t equals = text.rfind('=');
  const std::size_t colon = text.rfind(':', equals);
  std::size_t axis = 0;
  const bool has_parts = equals != std::string::npos && colon != std::string::npos && equals + 1 < text.size();
  const auto parsed = has_parts ? std::from_chars(&text[colon + 1], &text[equals], axis) : std::from_chars_result{};
  if (!has_parts || parsed.ec != std::errc() || parsed.ptr != &text[equals]) {
    fail(ErrorCode::invalid_argument, "--free {}: write INPUT:AXIS=NAME, as in images:0=batch", text);
  }
  const std::string name = text.substr(equals + 1);
  if (onnx::is_anonymous(name)) {
    fail(ErrorCode::invalid_argument,
         R"(--free {}: "{}" names no dimension; give a name such as batch. --shape is for sizes)", text, name);
  }
  const auto input = std::ranges::find(graph.inputs, text.substr(0, colon), &ValueInfoProto::name);
  if (input == graph.inputs.end()) {
    fail(ErrorCode::invalid_argument, R"(--free {}: no input is named "{}"; `ingot inspect` lists them)", text,
         text.substr(0, colon));
  }
  Dimensions* dims = dimensions_of(*input);
  if (dims == nullptr || axis >= dims->size()) {
    fail(ErrorCode::invalid_argument, "--free {}: that input has {} axes, which count from 0", text,
         dims != nullptr ? dims->size() : 0);
  }
  if (const std::optional<std::int64_t> size = (*dims)[axis].value; size > 0) old_sizes[name] = *size;
  set_size((*dims)[axis], std::nullopt, name);
}

/// The shapes after such a Reshape are not right until it is, so one call finds only the first on each path.
std::size_t free_reshapes(onnx::Model& model, const Facts& facts, const Bindings& old_sizes, const Origin& origin) {
  Workshop workshop(model, origin);
  Editor editor(*model.graph, facts, workshop, nullptr);
  std::size_t count = 0;
  for (NodeProto& node : model.graph->nodes) {
    if (!is_any(&node, {"Reshape"}) || node.inputs.size() != 2) continue;
    const Shape* from = editor.shape(node.inputs[0]);
    const Fact* target = editor.fact(node.inputs[1]);
    if (from == nullptr || from->empty() || target == nullptr || !target->contents || !is_static(*target->contents)) {
      continue;
    }
    const Symbol* symbol = from->front().symbol();
    Ints sizes = usual(*target->contents);
    if (symbol == nullptr || !old_sizes.contains(symbol->name) || sizes.empty()) continue;
    if (sizes[0] != old_sizes.at(symbol->name)) continue;
    if (integer_of(node, "allowzero", 0) != 0 && std::ranges::count(sizes, 0) > 0) continue;
    sizes[0] = 0;
    editor.replace(node, {"Reshape", {node.inputs[0], editor.add_integers(node.outputs[0] + "_shape", sizes)}});
    ++count;
  }
  editor.finish();
  return count;
}

}  // namespace

ValueInfoProto declaration(const std::string& name, const ir::Type& type) {
  onnx::ShapeProto shape;
  for (const Dim& dim : type.shape) {
    if (dim.is_constant()) {
      shape.dims.push_back({.value = dim.constant()});
    } else {
      shape.dims.push_back({.param = dim.symbol() != nullptr ? dim.symbol()->name : dim.to_string()});
    }
  }
  return {name, onnx::TypeProto{onnx::TensorTypeProto{static_cast<std::int64_t>(type.element), std::move(shape)}}};
}

const ValueInfoProto* find_declaration(const GraphProto& graph, const std::string& name) {
  for (const auto* infos : {&graph.inputs, &graph.outputs, &graph.value_info}) {
    for (const ValueInfoProto& info : *infos) {
      if (info.name == name && info.type) return &info;
    }
  }
  return nullptr;
}

void forget_sizes(std::span<ValueInfoProto> infos, const Facts& facts) {
  for (ValueInfoProto& info : infos) {
    Dimensions* dims = dimensions_of(info);
    const Fact* fact = find(facts, info.name);
    for (std::size_t axis = 0; dims != nullptr && axis < dims->size(); ++axis) {
      const Dim* dim = fact != nullptr && fact->type.shape.size() == dims->size() ? &fact->type.shape[axis] : nullptr;
      if (!(*dims)[axis].value || (dim != nullptr && dim->is_constant())) continue;
      set_size((*dims)[axis], std::nullopt, dim != nullptr && dim->symbol() != nullptr ? dim->symbol()->name : "");
    }
  }
}

bool takes_shape(const GraphProto& graph, const std::string& key) {
  return std::ranges::any_of(graph.inputs, [&](const ValueInfoProto& input) {
    const Dimensions* dims = dimensions_of(input);
    return input.name == key || (dims != nullptr && std::ranges::count(*dims, key, &onnx::DimensionProto::param) > 0);
  });
}

void refuse_ranges(const Shapes& shapes) {
  for (const auto& [key, text] : shapes) {
    if (text.find("..") == std::string::npos) continue;
    fail(ErrorCode::invalid_argument,
         "--shape {}={}: an ONNX file cannot hold a range; give one size, and give the range to `ingot build`", key,
         text);
  }
}

void fix_sizes(onnx::Model& model, const Shapes& shapes, const Origin& origin) {
  if (shapes.empty()) return;
  refuse_ranges(shapes);
  GraphProto& graph = *model.graph;
  const Survey known = survey(model, origin, Defaults::may_change, shapes);
  for (auto* infos : {&graph.inputs, &graph.outputs, &graph.value_info}) {
    write_fixed_sizes(*infos, known.graphs.at(&graph));
  }
}

std::size_t free_sizes(onnx::Model& model, const std::vector<std::string>& axes, const Origin& origin) {
  if (axes.empty()) return 0;
  GraphProto& graph = *model.graph;
  Bindings old_sizes;
  for (const std::string& text : axes) free_axis(graph, text, old_sizes);
  std::size_t changed = 0;
  while (const std::size_t count =
             free_reshapes(model, survey(model, origin, Defaults::may_change).graphs.at(&graph), old_sizes, origin)) {
    changed += count;
  }

  Survey known = survey(model, origin, Defaults::may_change);
  refuse_ties(known, old_sizes);
  for_each_graph(graph, [&](GraphProto& each) {
    if (&each != &graph) forget_sizes(each.inputs, {});
    forget_sizes(each.outputs, known.graphs[&each]);
    forget_sizes(each.value_info, known.graphs[&each]);
  });
  return changed;
}

}  // namespace ingot::edit
