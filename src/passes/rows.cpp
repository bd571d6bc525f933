// Where only one row of a result is read, as a classifier reads its first token and a decoder its last, the products
// that work row by row before it compute only that one.
#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "base/tensors.h"
#include "ir/rewrite.h"
#include "passes/pass.h"

namespace ingot::passes {
namespace {

struct Row {
  std::int64_t axis = 0;
  Dim position;
  /// Whether a Gather takes it, as it must where the axis may be too short. The position may then be negative.
  bool is_gathered = false;

  bool operator==(const Row&) const = default;

  /// It keeps its axis.
  Value of(Value x) const {
    if (!is_gathered) return ir::slice(x, axis, position, 1);
    return ir::gather(x, {ir::constant(x.graph(), tensor_of_ints(DType::int64, {1}, Ints{position.constant()}))}, axis);
  }
};

std::optional<Row> row_taken_by(const Node& node) {
  if (const auto* gather = node.as<op::Gather>()) {
    const Tensor* index = node.inputs[1].constant();
    if (node.inputs.size() > 2 || index == nullptr || index->size() != 1) return std::nullopt;
    if (gather->axis + 1 == node.inputs[0].rank() || node.inputs[0].dim(gather->axis) == 1) return std::nullopt;
    return Row{gather->axis, int_at(*index, 0), true};
  }
  const auto* slice = node.as<op::Slice>();
  if (slice == nullptr) return std::nullopt;
  for (std::int64_t axis = 0; axis + 1 < node.result().rank(); ++axis) {
    Shape shape = node.inputs[0].shape();
    const Dim length = std::exchange(shape[axis], 1);
    if (length == 1 || shape != slice->shape || slice->steps != Ints(shape.size(), 1)) continue;
    // Any other position may not be known yet where the products stand.
    const Dim& position = slice->starts[axis];
    if (position.is_constant() || (length - position).is_constant()) return Row{axis, position};
  }
  return std::nullopt;
}

bool has_rows(const Node& node, std::size_t operand, std::int64_t axis) {
  const Value input = node.inputs[operand];
  return (operand == 0 || node.is<op::Map>()) && input.rank() == node.result().rank() && input.dim(axis) != 1;
}

bool works_row_by_row(const Node& node, std::int64_t axis) {
  if (const auto* product = node.as<op::MatMul>()) return !product->quantised && node.inputs[1].rank() == 2;
  if (const auto* norm = node.as<op::Norm>()) return std::ranges::count(norm->axes, axis) == 0;
  return node.is<op::Map>() && std::ranges::all_of(node.inputs, [&](Value input) {
           return input.rank() == 0 || input.dim(axis) == 1 || input.dim(axis) == node.result().dim(axis);
         });
}

/// By node id, the one row that it need compute.
std::vector<std::optional<Row>> needed_rows(const Graph& graph) {
  const std::vector<int> readers = count_readers(graph);
  std::vector<std::vector<Row>> asked(graph.value_count());
  std::vector<std::optional<Row>> rows(graph.nodes().size());
  for (const Node* node : std::views::reverse(graph.nodes())) {
    if (const std::optional<Row> row = row_taken_by(*node)) asked[node->inputs[0].id()].push_back(*row);
    if (node->results.size() != 1) continue;
    const std::vector<Row>& all = asked[node->first_value];
    if (all.empty() || std::ranges::count(all, all.front()) != readers[node->first_value]) continue;
    if (!works_row_by_row(*node, all.front().axis)) continue;
    rows[node->id] = all.front();
    for (std::size_t operand = 0; operand < node->inputs.size(); ++operand) {
      if (has_rows(*node, operand, all.front().axis)) asked[node->inputs[operand].id()].push_back(all.front());
    }
  }
  // What no such product leads to is better left in the region that it would join.
  for (const Node* node : graph.nodes()) {
    const auto is_cut = [&](Value input) { return rows[input.node().id].has_value(); };
    if (!node->is<op::MatMul>() && std::ranges::none_of(node->inputs, is_cut)) rows[node->id].reset();
  }
  return rows;
}

}  // namespace

Graph compute_only_read_rows(const Graph& graph, Context& /*context*/) {
  const std::vector<std::optional<Row>> rows = needed_rows(graph);
  return ir::rewrite(graph, [&](Graph& into, const Node& old, Values inputs) -> Values {
    if (row_taken_by(old) && rows[old.inputs[0].node().id]) return {ir::reshape(inputs[0], old.result().shape())};
    const std::optional<Row>& row = rows[old.id];
    if (!row) return {};
    for (std::size_t operand = 0; operand < inputs.size(); ++operand) {
      if (!has_rows(old, operand, row->axis) || rows[old.inputs[operand].node().id]) continue;
      inputs[operand] = row->of(inputs[operand]);
    }
    return ir::build(into, old.op, inputs);
  });
}

}  // namespace ingot::passes
