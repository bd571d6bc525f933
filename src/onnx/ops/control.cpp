// Operators that hold graphs.
#include <algorithm>

#include "onnx/importer.h"
#include "onnx/nesting.h"
#include "onnx/ops/common.h"
#include "onnx/ops/stack.h"

namespace ingot::onnx {
namespace {

Items identity(Node& node) { return {node.item(0)}; }

/// An input that must have one element. It may be unranked, and is empty if it was left out.
Value single(const Node& node, std::size_t index) {
  const Value x = node.optional_item(index).elements;
  if (!x) return x;
  node.graph().require(x.size(), Check::Relation::equal, 1, fmt::format("input {} must have one element", index));
  return x;
}

Items part_of(const Items& items, std::size_t first, std::size_t end) {
  return {items.begin() + static_cast<std::ptrdiff_t>(first), items.begin() + static_cast<std::ptrdiff_t>(end)};
}

// A branch that cannot be taken is not looked at: it may be wrong for these shapes.
Items if_else(Node& node) {
  if (node.item(0).elements.element() != DType::boolean) invalid("the condition must be a boolean");
  const Value condition = single(node, 0);
  std::vector<std::size_t> wanted;
  for (std::size_t i = 0; i < node.output_count(); ++i) {
    if (node.wants(i)) wanted.push_back(i);
  }
  const auto write = [&](bool holds) {
    const char* name = holds ? "then_branch" : "else_branch";
    const GraphProto& graph = node.subgraph(name);
    require_count(graph.outputs.size(), node.output_count(), fmt::format("the list of outputs of {}", name));
    return node.call(graph, {}, wanted);
  };
  node.subgraph("then_branch");
  node.subgraph("else_branch");
  const std::optional<bool> known = node.importer().frame().decided(condition);
  const Items results = known ? write(*known) : branch(node.importer(), condition, Branching::of_model, write);
  Items outputs(node.output_count());
  for (std::size_t i = 0; i < results.size(); ++i) outputs[wanted[i]] = results[i];
  return outputs;
}

/// The pass's number and the condition have rank 0, unless the body asks for vectors.
Item as_declared(Value x, const GraphProto& body, std::size_t index) {
  const std::optional<TypeProto> type = index < body.inputs.size() ? body.inputs[index].type : std::nullopt;
  const bool is_vector = type && type->tensor && type->tensor->shape && type->tensor->shape->dims.size() == 1;
  return {is_vector ? reshape(x, {1}) : x};
}

Items loop(Node& node) {
  const GraphProto& body = node.subgraph("body");
  const Repetition repetition{single(node, 0), single(node, 1), node.items(2), &body};
  const std::size_t states = repetition.states.size();
  if (body.outputs.size() <= states) invalid("its body must give a condition and {} states", states);
  return repeat(node.importer(), repetition, [&](Value number, Items inputs) {
    const Value goes_on = scalar(node.graph(), DType::boolean, 1);
    inputs.insert(inputs.begin(), {as_declared(number, body, 0), as_declared(goes_on, body, 1)});
    const Items outputs = node.call(body, inputs);
    if (!all_given(outputs)) return Pass{.collected = {Item{}}};
    return Pass{outputs[0].elements, part_of(outputs, 1, 1 + states), part_of(outputs, 1 + states, outputs.size())};
  });
}

Ints list_for(const Node& node, std::string_view name, std::size_t count) {
  Ints list = node.integers(name, Ints(count, 0));
  require_count(list.size(), count, name);
  return list;
}

/// Runs a Scan's body `steps` times.
Items scan_along(const Node& node, Items states, const std::vector<Stack>& scanned, const Ints& backward,
                 const Dim& steps) {
  const GraphProto& body = node.subgraph("body");
  const std::size_t count = states.size();
  const Repetition repetition{.most = number(node.graph(), steps), .states = std::move(states), .identity = &body};
  return repeat(node.importer(), repetition, [&](Value step, Items inputs) {
    for (std::size_t i = 0; i < scanned.size(); ++i) {
      inputs.push_back(scanned[i].at(backward[i] != 0 ? number(node.graph(), steps - 1) - step : step));
    }
    const Items outputs = node.call(body, inputs);
    return Pass{.states = part_of(outputs, 0, count), .collected = part_of(outputs, count, outputs.size())};
  });
}

/// In opset 8 everything has a batch axis first, and each of the batch has its own length.
Items scan_batch(const Node& node, const Items& inputs, std::size_t states) {
  const Value lengths = node.optional_input(0);
  const Ints backward = list_for(node, "directions", inputs.size() - states);
  std::vector<Stack> batches;
  for (const Item& input : inputs) batches.emplace_back(node, input, 0);
  const Dim longest = Stack(node, inputs.back(), 1).length();
  Importer& importer = node.importer();
  return repeat(
      importer, {.most = number(node.graph(), batches.back().length())}, [&](Value index, const Items& /*states*/) {
        const Dim steps = lengths ? node.size(gather(importer.local(lengths), {index}, 0)) : longest;
        node.graph().require(steps, Check::Relation::at_most, longest, "sequence_lens must be within the scanned axis");
        Items first;
        std::vector<Stack> scanned;
        for (const Stack& batch : std::span(batches).first(states)) first.push_back(batch.at(index));
        for (const Stack& batch : std::span(batches).subspan(states)) scanned.emplace_back(node, batch.at(index), 0);
        Items results = scan_along(node, first, scanned, backward, steps);
        if (results.empty()) return Pass{.collected = {Item{}}};
        for (Item& result : std::span(results).subspan(states))
          result = Stack(node, result, 0).padded(longest - steps).on_axis(0);
        return Pass{.collected = results};
      });
}

Items scan(Node& node) {
  const bool has_batch = node.opset() < 9;
  const Items inputs = node.items(has_batch ? 1 : 0);
  const auto count = static_cast<std::size_t>(node.positive("num_scan_inputs"));
  if (count > inputs.size()) invalid("num_scan_inputs is {}, but it has only {} inputs", count, inputs.size());
  const std::size_t states = inputs.size() - count;
  const std::size_t outputs = node.subgraph("body").outputs.size();
  if (outputs < states) invalid("its body must give {} states", states);
  if (has_batch) return scan_batch(node, inputs, states);

  const Ints input_axes = list_for(node, "scan_input_axes", count);
  std::vector<Stack> scanned;
  for (std::size_t i = 0; i < count; ++i) {
    scanned.emplace_back(node, inputs[states + i], input_axes[i]);
    node.graph().require(scanned[i].length(), Check::Relation::equal, scanned[0].length(),
                         "the scanned inputs must have one length");
  }
  const Ints output_axes = list_for(node, "scan_output_axes", outputs - states);
  const Ints prepends = list_for(node, "scan_output_directions", outputs - states);
  Items results = scan_along(node, part_of(inputs, 0, states), scanned, list_for(node, "scan_input_directions", count),
                             scanned[0].length());
  for (std::size_t i = 0; states + i < results.size(); ++i) {
    if (prepends[i] == 0 && output_axes[i] == 0) continue;
    const Stack collected(node, results[states + i], 0);
    results[states + i] = (prepends[i] != 0 ? collected.backward() : collected).on_axis(output_axes[i]);
  }
  return results;
}

// clang-format off
constexpr std::array kOperators{
    Operator{"Identity", 1, identity},
    Operator{"If", 1, if_else},
    Operator{"Loop", 1, loop},
    Operator{"Scan", 8, scan},
};
// clang-format on

}  // namespace

Operators control_operators() { return kOperators; }

}  // namespace ingot::onnx
