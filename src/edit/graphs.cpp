#include "edit/graphs.h"

#include <algorithm>

#include "base/error.h"

namespace ingot::edit {
namespace {

constexpr std::uint32_t kListOfGraphsField = 11;
constexpr std::uint32_t kTrainingField = 20;

bool has_field(const onnx::Kept& kept, std::uint32_t number) {
  return std::ranges::any_of(kept, [&](const onnx::KeptField& field) { return field.number == number; });
}

}  // namespace

Names::Names(const GraphProto& graph) {
  for_each_graph(graph, [&](const GraphProto& each) {
    NameSet own = tensors_defined_in(each);
    for (const NodeProto& node : each.nodes) own.insert(node.name);
    own.erase("");
    for (const std::string& name : own) ++counts_[name];
  });
}

std::string Names::fresh(const std::string& hint) {
  std::string name = hint;
  for (int number = 2; !counts_.emplace(name, 1).second; ++number) name = fmt::format("{}_{}", hint, number);
  return name;
}

bool has_subgraphs(const NodeProto& node) {
  return std::ranges::any_of(node.attributes, [](const AttributeProto& each) { return !each.graph.empty(); });
}

bool is_plain(const NodeProto& node) {
  const bool is_random = node.op_type.starts_with("Random") || is_any(&node, {"Bernoulli", "Multinomial", "Dropout"});
  return is_any(&node, {node.op_type}) && !is_random && !has_subgraphs(node) &&
         !is_any(&node, {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"});
}

NameSet names_of(const std::vector<ValueInfoProto>& infos) {
  NameSet names;
  for (const ValueInfoProto& info : infos) names.insert(info.name);
  return names;
}

NameSet initializer_names(const GraphProto& graph) {
  NameSet names;
  for (const TensorProto& tensor : graph.initializers) names.insert(tensor.name);
  for (const onnx::SparseTensorProto& tensor : graph.sparse_initializers) {
    if (tensor.values) names.insert(tensor.values->name);
  }
  return names;
}

std::size_t count_defaults(const GraphProto& graph) {
  const NameSet constants = initializer_names(graph);
  return std::ranges::count_if(graph.inputs,
                               [&](const ValueInfoProto& input) { return constants.contains(input.name); });
}

NameSet tensors_defined_in(const GraphProto& graph) {
  NameSet names = names_of(graph.inputs);
  names.merge(initializer_names(graph));
  for (const NodeProto& node : graph.nodes) names.insert(node.outputs.begin(), node.outputs.end());
  names.erase("");
  return names;
}

onnx::Order order_of(const GraphProto& graph) {
  std::vector<std::string_view> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ValueInfoProto& output : graph.outputs) outputs.emplace_back(output.name);
  return onnx::order_nodes(graph.nodes, outputs, [](std::string_view) { return true; });
}

void prune(GraphProto& graph) {
  const onnx::Order order = order_of(graph);
  NameSet named = names_of(graph.inputs);
  const auto is_dead = [&](const std::string& name) { return !order.used.contains(name) && !named.contains(name); };
  std::erase_if(graph.annotations, [&](const onnx::AnnotationProto& each) { return is_dead(each.tensor); });
  for (const onnx::AnnotationProto& annotation : graph.annotations) {
    for (const onnx::Entry& parameter : annotation.parameters) named.insert(parameter.value);
  }
  std::erase_if(graph.initializers, [&](const TensorProto& tensor) { return is_dead(tensor.name); });
  std::erase_if(graph.sparse_initializers,
                [&](const onnx::SparseTensorProto& tensor) { return !tensor.values || is_dead(tensor.values->name); });
  std::erase_if(graph.value_info, [&](const ValueInfoProto& info) { return is_dead(info.name); });

  std::vector<NodeProto> sorted;
  sorted.reserve(order.nodes.size());
  for (const NodeProto* node : order.nodes) sorted.push_back(std::move(graph.nodes[node - graph.nodes.data()]));
  graph.nodes = std::move(sorted);
}

void rename(GraphProto& graph, const Renaming& renaming) {
  const auto change = [&](std::string& name) {
    if (const auto found = renaming.find(name); found != renaming.end()) name = found->second;
  };
  for_each_graph(graph, [&](GraphProto& each) {
    for (auto* infos : {&each.inputs, &each.outputs, &each.value_info}) {
      for (ValueInfoProto& info : *infos) change(info.name);
    }
    for (TensorProto& tensor : each.initializers) change(tensor.name);
    for (onnx::SparseTensorProto& tensor : each.sparse_initializers) {
      if (tensor.values) change(tensor.values->name);
    }
    for (onnx::AnnotationProto& annotation : each.annotations) {
      change(annotation.tensor);
      for (onnx::Entry& parameter : annotation.parameters) change(parameter.value);
    }
    for (NodeProto& node : each.nodes) {
      std::ranges::for_each(node.inputs, change);
      std::ranges::for_each(node.outputs, change);
    }
  });
}

void remove_shadows(GraphProto& graph, Names& names, NameSet outer) {
  Renaming renaming;
  for (const std::string& name : tensors_defined_in(graph)) {
    if (!outer.insert(name).second) renaming[name] = names.fresh(name);
  }
  for (NodeProto& node : graph.nodes) {
    for_each_subgraph(node, [&](GraphProto& inner) { remove_shadows(inner, names, outer); });
  }
  rename(graph, renaming);
}

void remove_identities(GraphProto& graph) {
  const NameSet outputs = names_of(graph.outputs);
  NameSet nameless;  // Results that may take an output's name.
  Renaming sources;
  Renaming promoted;
  for (NodeProto& node : graph.nodes) {
    if (!is_any(&node, {"Identity"}) || !has_input(node, 0) || node.outputs.size() != 1) {
      for (const std::string& name : node.outputs) {
        if (!outputs.contains(name)) nameless.insert(name);
      }
      continue;
    }
    const std::string source = sources.contains(node.inputs[0]) ? sources[node.inputs[0]] : node.inputs[0];
    if (!outputs.contains(node.outputs[0])) {
      sources[node.outputs[0]] = source;
    } else if (nameless.erase(source) != 0) {
      promoted[source] = node.outputs[0];
    } else {
      continue;
    }
    node = {};
  }
  for_each_graph(graph, [&](GraphProto& each) {
    std::erase_if(each.value_info, [&](const ValueInfoProto& info) {
      return sources.contains(info.name) || promoted.contains(info.name);
    });
  });
  rename(graph, sources);
  rename(graph, promoted);
}

void check_editable(const onnx::Model& model) {
  if (!model.graph || model.graph->outputs.empty()) {
    fail(ErrorCode::invalid_model, "it has no graph with outputs; export it again");
  }
  if (has_field(model.kept, kTrainingField)) {
    fail(ErrorCode::unsupported, "it has a graph for training, which cannot be edited; export it for inference");
  }
  const auto check = [](const NodeProto& node) {
    for (const AttributeProto& attribute : node.attributes) {
      if (!has_field(attribute.kept, kListOfGraphsField)) continue;
      fail(ErrorCode::unsupported, R"(node "{}" ({}) has a list of graphs, which cannot be edited; replace that node)",
           onnx::name_of(node), node.op_type);
    }
  };
  for (const NodeProto& node : model.graph->nodes) onnx::for_each_inside(node, check);

  NameSet given = names_of(model.graph->inputs);
  given.merge(initializer_names(*model.graph));
  const NameSet outputs = names_of(model.graph->outputs);
  onnx::order_nodes(model.graph->nodes, {outputs.begin(), outputs.end()},
                    [&](std::string_view name) { return given.contains(name); });
}

void allow_initializers(onnx::Model& model) {
  if (model.ir_version >= 4) return;
  for_each_graph(*model.graph, [](GraphProto& each) {
    const NameSet constants = initializer_names(each);
    std::erase_if(each.inputs, [&](const ValueInfoProto& input) { return constants.contains(input.name); });
  });
  if (model.opsets.empty()) model.opsets.push_back({.version = 1});
  model.ir_version = 4;
}

}  // namespace ingot::edit
