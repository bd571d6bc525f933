// The Gather and Scatter families.
#include "onnx/ops/common.h"

namespace ingot::onnx {
namespace {

Value gather_slices(Node& node) { return gather(node.input(0), {node.input(1)}, node.axis("axis", 0)); }

Values indices_on_axis(const Node& node) {
  return element_indices(of_rank(node.input(1), node.input(0).rank(), "indices"), node.axis("axis", 0));
}

Value gather_elements(Node& node) { return gather(node.input(0), indices_on_axis(node), 0); }

/// One tensor of indices for each of the leading axes of the data: the batch's own positions, then the tuples' parts.
Values indices_from_tuples(const Node& node) {
  const Value data = node.input(0);
  const Value tuples = of_least_rank(node.input(1), 1, "indices");
  const std::int64_t batch_axes = node.integer("batch_dims", 0);
  const std::int64_t width = fixed(tuples.dim(-1), "the last dimension of indices");
  if (batch_axes < 0 || batch_axes >= tuples.rank() || width > data.rank() - batch_axes) {
    invalid("cannot index {} by {} with batch_dims {}", to_string(data.shape()), to_string(tuples.shape()), batch_axes);
  }
  Values indices;
  for (std::int64_t axis = 0; axis < batch_axes; ++axis) {
    indices.push_back(positions(node.graph(), tuples.dim(axis), axis, tuples.rank() - 1));
  }
  for (std::int64_t i = 0; i < width; ++i) indices.push_back(take(tuples, -1, i));
  return indices;
}

Value gather_nd(Node& node) { return gather(node.input(0), indices_from_tuples(node), 0); }

Value scatter_by(const Node& node, const Values& indices) {
  const std::string_view reduction = node.choice("reduction", {"none", "add", "mul", "min", "max"});
  const Fn combine = ir::function_named(reduction).value_or(Fn::identity);
  const Value data = node.input(0);
  // Nothing runs for an empty result, so nothing else would look at the indices.
  node.graph().require(min(node.input(2).size(), 1), Check::Relation::at_most, data.size(),
                       "every index is out of range for empty data, so there must be no updates");
  if (data.element() != DType::boolean || combine == Fn::identity) {
    return scatter(data, node.input(2), indices, {.combine = combine});
  }
  const Fn logical = combine == Fn::add || combine == Fn::max ? Fn::max : Fn::min;
  return cast(scatter(cast(data, DType::uint8), cast(node.input(2), DType::uint8), indices, {.combine = logical}),
              DType::boolean);
}

Value scatter_elements(Node& node) { return scatter_by(node, indices_on_axis(node)); }

Value scatter_nd(Node& node) { return scatter_by(node, indices_from_tuples(node)); }

Value tensor_scatter(Node& node) {
  const Value cache = node.input(0);
  const Value update = of_rank(node.input(1), cache.rank(), "update");
  const std::int64_t axis = node.axis("axis", -2);
  if (axis == 0) invalid("axis must not be that of the batch");
  ir::Graph& graph = node.graph();
  Value index = positions(graph, update.dim(axis), axis, axis + 1);
  if (const Value first = node.optional_input(2)) {
    index = index + along(of_shape(first, {update.dim(0)}, "write_indices"), 0, axis + 1);
  }
  if (node.choice("mode", {"linear", "circular"}) == "circular") index = mod(index, number(graph, cache.dim(axis)));
  Values indices;
  for (std::int64_t i = 0; i < axis; ++i) indices.push_back(positions(graph, update.dim(i), i, axis + 1));
  indices.push_back(index);
  return scatter(cache, update, indices, {});
}

// clang-format off
constexpr std::array kOperators{
    Operator{"Gather", 1, gather_slices},
    Operator{"GatherElements", 11, gather_elements},
    Operator{"GatherND", 11, gather_nd},
    Operator{"Scatter", 9, scatter_elements},
    Operator{"ScatterElements", 11, scatter_elements},
    Operator{"ScatterND", 11, scatter_nd},
    Operator{"TensorScatter", 24, tensor_scatter},
};
// clang-format on

}  // namespace

Operators indexing_operators() { return kOperators; }

}  // namespace ingot::onnx
