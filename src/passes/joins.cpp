// Tensors that are joined only to be cut apart again, as the heads of a detector are, are cut first.
#include <algorithm>
#include <set>

#include "passes/pass.h"

namespace ingot::passes {
namespace {

/// Columns `start` to `start + length` of the last axis, if they are found without reading a Concat along that axis.
Value columns_of(Value value, const Dim& start, const Dim& length) {
  if (start == 0 && length == value.dim(-1)) return value;
  const Node& node = value.node();
  if (node.is<op::Reshape>() && node.inputs[0].rank() > 0 && node.inputs[0].dim(-1) == value.dim(-1)) {
    const Value inner =
        node.inputs[0].as<op::Concat>() != nullptr ? columns_of(node.inputs[0], start, length) : Value();
    Shape shape = value.shape();
    shape.back() = length;
    return inner ? ir::reshape(inner, shape) : Value();
  }
  const auto* concat = node.as<op::Concat>();
  if (concat == nullptr) return {};
  Values parts;
  Dim offset = 0;
  for (const Value part : node.inputs) {
    if (concat->axis + 1 == value.rank()) {
      if (offset == start && part.dim(-1) == length) return part;
      offset = offset + part.dim(-1);
    } else if (part.as<op::Concat>() == nullptr || part.as<op::Concat>()->axis + 1 == part.rank()) {
      parts.push_back(columns_of(part, start, length));
    }
  }
  const bool is_whole = parts.size() == node.inputs.size() && std::count(parts.begin(), parts.end(), Value()) == 0;
  return is_whole ? ir::concat(parts, concat->axis) : Value();
}

bool takes_columns(const Node* node) {
  const auto* slice = node->as<op::Slice>();
  if (slice == nullptr || slice->shape.empty()) return false;
  Shape whole = slice->shape;
  whole.back() = node->inputs[0].dim(-1);
  return whole == node->inputs[0].shape() && slice->steps == Ints(whole.size(), 1);
}

}  // namespace

Graph cut_before_joining(const Graph& graph, Context& context) {
  const auto users = ir::users_of(graph);
  const std::vector<int> readers = count_readers(graph);
  std::set<const Node*> cuts;
  for (const Node* node : graph.nodes()) {
    if (!node->is<op::Concat>()) continue;
    const auto& after = users[node->first_value];
    if (std::ssize(after) == readers[node->first_value] && std::all_of(after.begin(), after.end(), takes_columns)) {
      cuts.insert(after.begin(), after.end());
    }
  }
  return apply(graph, context, [&](const Site& site) {
    const auto* slice = site.old.as<op::Slice>();
    return cuts.contains(&site.old) ? columns_of(site.inputs[0], slice->starts.back(), slice->shape.back()) : Value();
  });
}

}  // namespace ingot::passes
