// Converts a Deferred node once its keys are known.
#include <algorithm>

#include "ir/rewrite.h"
#include "onnx/deferred.h"
#include "onnx/deferred_part.h"
#include "onnx/importer.h"
#include "onnx/node.h"

namespace ingot::onnx {
namespace {

void expect_fit(bool holds) {
  if (!holds) invalid("a deferred part does not fit its operands");
}

/// `count` numbers from 0 to `most`.
template <class T>
std::vector<T> list_of(const NodeProto& node, std::string_view name, std::size_t count, T most) {
  std::vector<T> list;
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.name != name) continue;
    for (const std::int64_t number : attribute.integers) {
      expect_fit(number >= 0 && number <= static_cast<std::int64_t>(most));
      list.push_back(static_cast<T>(number));
    }
  }
  expect_fit(list.size() == count);
  return list;
}

/// The operands after the keys. The part runs with no outer symbols, so each distinct dimension gets one of its own.
Values add_operands(Importer& importer, std::span<const Value> operands) {
  std::map<std::string, Dim> symbols;
  Values values;
  for (const Value operand : operands) {
    if (const Tensor* known = operand.constant()) {
      values.push_back(constant(importer.graph(), *known));
      continue;
    }
    Shape shape = operand.shape();
    for (Dim& dim : shape) {
      if (dim.is_constant()) continue;
      const auto [entry, is_new] = symbols.try_emplace(dim.to_string());
      if (is_new) entry->second = importer.fresh_dim("size", {dim});
      dim = entry->second;
    }
    values.push_back(input(importer.graph(), fmt::format("operand{}", values.size()), operand.element(), shape));
  }
  return values;
}

void bind_inputs(Importer& importer, const NodeProto& node, std::span<const Value> parts, std::span<const Tensor> keys,
                 Scope& scope) {
  const std::size_t count = node.inputs.size();
  const std::vector<Pin> pins = list_of(node, kPinsAttribute, count, Pin::sizes);
  const std::vector<Kind> kinds = list_of(node, kInputKindsAttribute, count, Kind::sequence);
  const std::vector<bool> strings = list_of(node, kInputStringsAttribute, count, true);
  for (std::size_t i = 0; i < count; ++i) {
    if (node.inputs[i].empty()) continue;
    expect_fit(pins[i] == Pin::none || !keys.empty());
    Item item = pins[i] == Pin::value ? Item{constant(importer.graph(), keys.front())}
                                      : decode(parts, {.kind = kinds[i], .has_strings = strings[i]});
    if (pins[i] == Pin::sizes) {
      Ints sizes;
      for (std::int64_t axis = 0; axis < keys.front().size(); ++axis) sizes.push_back(int_at(keys.front(), axis));
      item = importer.ranked(item, sizes);
    }
    if (pins[i] != Pin::none) keys = keys.subspan(1);
    scope.names[node.inputs[i]] = {.item = item};
  }
}

ir::Graph convert(const ir::Node& deferred, const std::vector<Tensor>& keys, const ir::Evaluator& evaluator) {
  const Tensor& bytes = deferred.as<ir::op::Deferred>()->model;
  const Model model = read_model({{bytes.data<const std::byte>(), bytes.bytes()}, std::make_shared<Tensor>(bytes)}, "");
  expect_fit(model.graph && model.graph->nodes.size() == 1);
  const NodeProto& node = model.graph->nodes.front();
  Importer importer(model, "", evaluator);
  Scope scope{.opset = default_opset(model.opsets, 0)};
  bind_inputs(importer, node, add_operands(importer, std::span(deferred.inputs).subspan(keys.size())), keys, scope);
  const Items results = importer.convert(*model.graph, scope);
  if (!importer.refusals.empty()) unsupported("{}", importer.refusals.to_string());

  ir::Graph& graph = importer.graph();
  const std::vector<Kind> kinds = list_of(node, kOutputKindsAttribute, results.size(), Kind::sequence);
  for (std::size_t i = 0; i < results.size(); ++i) {
    Item item = results[i];
    expect_fit(graph.outputs().size() < deferred.results.size() &&
               (item.kind == Kind::sequence) == (kinds[i] == Kind::sequence));
    const std::size_t rank = deferred.results[graph.outputs().size()].shape.size();
    if (kinds[i] == Kind::tensor) item = importer.ranked(item, Ints(rank, kAnySize));
    Form form = form_of(item);
    form.kind = kinds[i];
    for (const Value part : encode(item, form)) graph.add_output(fmt::format("result{}", graph.outputs().size()), part);
  }
  return without_dead_nodes(graph);
}

}  // namespace

// It is the values of this run that are at fault, if the node is invalid with them.
ir::Graph specialise(const ir::Node& deferred, const std::vector<Tensor>& keys, const ir::Evaluator& evaluator) {
  try {
    return convert(deferred, keys, evaluator);
  } catch (const Error& error) {
    fail(error.code() == ErrorCode::invalid_model ? ErrorCode::invalid_argument : error.code(), "{}", error.what());
  }
}

}  // namespace ingot::onnx
