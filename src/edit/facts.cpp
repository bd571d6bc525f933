#include "edit/facts.h"

#include <algorithm>

#include "base/dtype.h"
#include "ir/builder.h"
#include "onnx/importer.h"
#include "onnx/interface.h"
#include "onnx/node.h"

namespace ingot::edit {
namespace {

using onnx::Binding;
using onnx::Item;
using onnx::Scope;

constexpr double kMostElementsRead = 1024;

bool is_tensor(const Item& item) { return item && item.kind == onnx::Kind::tensor && !item.table && !item.present; }

class Surveyor {
 public:
  Surveyor(const onnx::Model& model, const Origin& origin)
      : model_(model), importer_(model, origin.path, origin.evaluator, origin.operators) {
    importer_.on_reshape = [this](const onnx::Node& node, const Shape& target, const Shape& to) {
      result_.reshapings.push_back({node.name(), node.input(0).shape(), target, to});
    };
  }

  Survey survey(Defaults defaults, const Shapes& shapes) {
    const GraphProto& graph = *model_.graph;
    Scope scope{.opset = onnx::default_opset(model_.opsets, 0)};
    bind_initializers(graph, scope);
    onnx::Model fed{.graph = GraphProto{}};
    for (const ValueInfoProto& input : graph.inputs) {
      if (defaults == Defaults::are_constant && scope.names.contains(input.name)) continue;
      scope.names.erase(input.name);
      if (input.type && input.type->tensor && !input.type->tensor->shape && !shapes.contains(input.name)) {
        scope.names[input.name] = {.refused = true};
      } else {
        fed.graph->inputs.push_back(input);
      }
    }
    add_inputs(fed, {.shapes = shapes}, importer_, scope);
    walk(graph, scope);
    result_.checks = importer_.graph().checks;
    return std::move(result_);
  }

 private:
  /// Equal to no other.
  Binding opaque(const ir::Type& type) {
    return {.item = {.elements = ir::input(importer_.graph(), "opaque", type.element, type.shape)}};
  }

  std::optional<Binding> stand_in(const TensorProto& tensor) {
    double count = 1;
    for (const std::int64_t size : tensor.dims) count *= static_cast<double>(std::max<std::int64_t>(size, 0));
    const std::optional<DType> type = dtype_numbered(tensor.data_type);
    if (!type || type == DType::string || count <= kMostElementsRead) return std::nullopt;
    return opaque({*type, shape_of(tensor.dims)});
  }

  void bind_initializers(const GraphProto& graph, Scope& scope) {
    scope.add_initializers(graph);
    for (const TensorProto& tensor : graph.initializers) {
      if (const std::optional<Binding> binding = stand_in(tensor)) scope.names[tensor.name] = *binding;
    }
  }

  void walk(const GraphProto& graph, Scope& scope) {
    const onnx::Order order = order_of(graph);
    for (const NodeProto* node : order.nodes) {
      for_each_subgraph(*node, [&](const GraphProto& inner) { walk_inside(inner, scope); });
      convert(*node, order, scope);
    }
    Facts& facts = result_.graphs[&graph];
    for (const std::string_view name : order.used) note(name, scope, facts);
    for (const ValueInfoProto& input : graph.inputs) note(input.name, scope, facts);
  }

  // A frame of its own keeps what the graph requires from being taken as true outside it.
  void walk_inside(const GraphProto& graph, const Scope& outer) {
    const std::unique_ptr<onnx::Frame> frame = importer_.inner_frame();
    const onnx::Importer::Inside inside(importer_, *frame);
    Scope scope = outer.inner();
    bind_initializers(graph, scope);
    for (const ValueInfoProto& input : graph.inputs) scope.names[input.name] = {.refused = true};
    walk(graph, scope);
  }

  void note(std::string_view name, Scope& scope, Facts& facts) {
    try {
      const Item item = importer_.convert({}, {name}, scope).front();
      if (!is_tensor(item)) return;
      facts[std::string(name)] = {item.elements.type(), ir::contents(item.elements), item.elements.id()};
    } catch (const Error& error) {
      keep_fault(error, scope);
    }
  }

  void keep_fault(const Error& error, const Scope& scope) {
    if (error.code() == ErrorCode::invalid_model && scope.outer == nullptr && !result_.fault) result_.fault = error;
  }

  void convert(const NodeProto& node, const onnx::Order& order, Scope& scope) {
    std::vector<std::string_view> outputs(node.outputs.begin(), node.outputs.end());
    std::erase_if(outputs, [&](std::string_view name) { return !order.used.contains(name); });
    const AttributeProto* value = is_any(&node, {"Constant"}) ? find_attribute(node, "value") : nullptr;
    if (const auto binding = value != nullptr && !value->tensor.empty() ? stand_in(value->tensor[0]) : std::nullopt) {
      scope.names[outputs.front()] = *binding;
      return;
    }
    const auto is_hidden = [&](std::string_view name) {
      const Binding* binding = scope.find(name);
      return binding == nullptr || binding->refused || (binding->item && binding->item.kind == onnx::Kind::unranked);
    };
    try {
      if (std::ranges::none_of(onnx::names_read_by(node), is_hidden)) {
        importer_.convert(converted_.emplace_back(1, node), outputs, scope);
      }
    } catch (const Error& error) {
      keep_fault(error, scope);
    }
    for (const std::string_view name : outputs) {
      Binding& binding = scope.names.try_emplace(name, Binding{.refused = true}).first->second;
      if (is_plain(node) || !binding.item || does_nothing(node, scope)) continue;
      if (is_tensor(binding.item)) {
        binding = opaque(binding.item.elements.type());
      } else {
        binding = {.refused = true};
      }
    }
  }

  // The importer hands on the operand of any Dropout, and leaves it to the run to refuse one that trains.
  bool does_nothing(const NodeProto& node, Scope& scope) {
    const auto is_zero = [&](std::size_t operand) {
      return has_input(node, operand) &&
             ir::uniform_value(importer_.convert({}, {node.inputs[operand]}, scope)[0].elements) == 0;
    };
    return is_any(&node, {"Dropout"}) && (!has_input(node, 2) || is_zero(2) || is_zero(1));
  }

  const onnx::Model& model_;
  onnx::Importer importer_;
  /// The scopes refer to their names.
  std::list<std::vector<NodeProto>> converted_;
  Survey result_;
};

}  // namespace

Survey survey(const onnx::Model& model, const Origin& origin, Defaults defaults, const Shapes& shapes) {
  return Surveyor(model, origin).survey(defaults, shapes);
}

const Fact* find(const Facts& facts, const std::string& name) {
  const auto found = facts.find(name);
  return found != facts.end() ? &found->second : nullptr;
}

std::optional<Tensor> known_tensor(const Fact& fact) {
  if (!fact.contents || !is_static(*fact.contents)) return std::nullopt;
  return tensor_of_ints(fact.type.element, usual(fact.type.shape), usual(*fact.contents));
}

}  // namespace ingot::edit
