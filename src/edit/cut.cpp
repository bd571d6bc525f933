#include "edit/cut.h"

#include <algorithm>

#include "base/error.h"
#include "base/split.h"
#include "edit/declarations.h"

namespace ingot::edit {
namespace {

[[noreturn]] void refuse_name(const GraphProto& graph, std::string_view option, const std::string& name) {
  std::string advice = "the model has no tensor of that name; give the name of a node's output";
  for_each_graph(graph, [&](const GraphProto& each) {
    if (!tensors_defined_in(each).contains(name)) return;
    advice = "that tensor is inside an If, a Loop or a Scan; cut before or after that node";
  });
  for (const NodeProto& node : graph.nodes) {
    if (node.name != name || node.outputs.empty()) continue;
    advice = fmt::format(R"(that is a node; give a tensor, such as its output "{}")", node.outputs[0]);
  }
  fail(ErrorCode::invalid_argument, R"({} "{}": {})", option, name, advice);
}

std::vector<std::string> resolve(const GraphProto& graph, std::string_view option,
                                 const std::vector<std::string>& given) {
  const NameSet defined = tensors_defined_in(graph);
  std::vector<std::string> names;
  for (const std::string& text : given) {
    for (const std::string_view name :
         defined.contains(text) ? std::vector<std::string_view>{text} : split(text, ",")) {
      if (name.empty()) fail(ErrorCode::invalid_argument, R"({} "{}": a name is empty; leave it out)", option, text);
      if (!defined.contains(name)) refuse_name(graph, option, std::string(name));
      if (std::ranges::count(names, name) == 0) names.emplace_back(name);
    }
  }
  return names;
}

/// Has no type if nothing tells it.
ValueInfoProto describe(const std::string& name, const GraphProto& graph, const Facts& facts) {
  if (const Fact* fact = find(facts, name)) return declaration(name, fact->type);
  const ValueInfoProto* declared = find_declaration(graph, name);
  return declared != nullptr ? *declared : ValueInfoProto{.name = name};
}

/// Leaves these tensors with no definition.
void detach(GraphProto& graph, const NameSet& tensors) {
  Names names(graph);
  for (NodeProto& node : graph.nodes) {
    for (std::string& name : node.outputs) {
      if (tensors.contains(name)) name = names.fresh(name + "_unused");
    }
  }
  std::erase_if(graph.initializers, [&](const TensorProto& tensor) { return tensors.contains(tensor.name); });
  std::erase_if(graph.sparse_initializers, [&](const onnx::SparseTensorProto& tensor) {
    return tensor.values && tensors.contains(tensor.values->name);
  });
  std::erase_if(graph.inputs, [&](const ValueInfoProto& input) { return tensors.contains(input.name); });
}

/// Throws if one of `required` is among them.
void drop_unused_inputs(GraphProto& graph, const NameSet& required) {
  const onnx::Order order = order_of(graph);
  std::erase_if(graph.inputs, [&](const ValueInfoProto& input) {
    if (order.used.contains(input.name)) return false;
    if (!required.contains(input.name)) return true;
    fail(ErrorCode::invalid_argument, R"(--inputs "{}": no output of the part depends on it; leave it out)",
         input.name);
  });
}

bool has_changed_shape(const std::string& name, const Facts& first, const Facts& second) {
  return first.contains(name) && (!second.contains(name) || second.at(name).type.shape != first.at(name).type.shape);
}

}  // namespace

Shapes ranges_of(const GraphProto& graph, const Facts& facts) {
  Shapes ranges;
  for (const ValueInfoProto& input : graph.inputs) {
    const Fact* fact = find(facts, input.name);
    if (fact == nullptr) continue;
    for (const Dim& dim : fact->type.shape) {
      if (dim.is_constant() || dim.most() == kUnbounded) continue;
      const std::int64_t least = std::max<std::int64_t>(dim.least(), 0);
      const std::string name = declaration("", {.shape = {dim}}).type->tensor->shape->dims[0].param;
      if (!takes_shape(graph, name)) continue;
      ranges[name] = fmt::format("{}..{}..{}", least, std::max(least, dim.usual()), dim.most());
    }
  }
  return ranges;
}

Part cut(onnx::Model model, const std::vector<std::string>& inputs, const std::vector<std::string>& outputs,
         const Origin& origin, const Shapes& shapes) {
  check_editable(model);
  allow_initializers(model);
  GraphProto& graph = *model.graph;
  const std::vector<std::string> first = resolve(graph, "--inputs", inputs);
  std::vector<std::string> last = resolve(graph, "--outputs", outputs);
  const GraphProto declared{.inputs = graph.inputs, .outputs = graph.outputs, .value_info = graph.value_info};
  if (last.empty()) {
    for (const ValueInfoProto& output : graph.outputs) last.push_back(output.name);
  }

  Shapes of_whole;
  Shapes of_part;
  for (const auto& entry : shapes) (takes_shape(graph, entry.first) ? of_whole : of_part).insert(entry);
  graph.outputs.clear();
  for (const std::string& name : last) graph.outputs.push_back({.name = name});
  for (const std::string& name : first) graph.outputs.push_back({.name = name});
  const Facts before = survey(model, origin, Defaults::are_constant, of_whole).graphs.at(&graph);
  graph.outputs.resize(last.size());

  const NameSet new_inputs(first.begin(), first.end());
  detach(graph, new_inputs);
  if (!of_whole.empty()) {
    for (ValueInfoProto& input : graph.inputs) input.type = describe(input.name, declared, before).type;
  }
  for (std::size_t i = 0; i < first.size(); ++i) {
    const ValueInfoProto input = describe(first[i], declared, before);
    if (!input.type) {
      fail(
          ErrorCode::invalid_argument,
          R"(--inputs "{}": its type cannot be worked out from the nodes before it; state it in the model's value_info)",
          input.name);
    }
    graph.inputs.insert(graph.inputs.begin() + static_cast<std::ptrdiff_t>(i), input);
  }
  drop_unused_inputs(graph, new_inputs);
  prune(graph);
  std::erase_if(graph.value_info, [&](const ValueInfoProto& info) {
    return new_inputs.contains(info.name) || std::ranges::count(last, info.name) > 0;
  });

  // The part may have left an unknown node behind, so more may be known of it than of the whole.
  const Facts after = survey(model, origin, Defaults::are_constant).graphs.at(&graph);
  // A size that follows from an input's default holds only until a caller gives that input.
  const Facts always =
      count_defaults(graph) > 0 ? survey(model, origin, Defaults::may_change).graphs.at(&graph) : after;
  const NameSet old_outputs = names_of(declared.outputs);
  for (ValueInfoProto& output : graph.outputs) {
    const bool is_declared = old_outputs.contains(output.name) && of_whole.empty();
    output = describe(output.name, declared, is_declared ? Facts{} : before.contains(output.name) ? before : after);
    if (!is_declared && has_changed_shape(output.name, after, always)) forget_sizes({&output, 1}, always);
  }
  if (!of_whole.empty()) of_part.merge(ranges_of(graph, before));
  return {std::move(model), std::move(of_part)};
}

}  // namespace ingot::edit
