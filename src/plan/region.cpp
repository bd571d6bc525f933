#include "plan/region.h"

#include <algorithm>

#include "base/error.h"

namespace ingot::plan {
namespace {

using ir::Fn;
using ir::Value;
namespace op = ir::op;

// Walks both shapes from the innermost axis. A run of axes that are contiguous with each other can be split in any way.
std::optional<Shape> reshaped_strides(const Shape& from, const Shape& strides, const Shape& to) {
  Shape result(to.size(), 0);
  std::size_t target = to.size();
  for (std::size_t axis = from.size(); axis-- > 0;) {
    if (from[axis] == 1) continue;
    const Dim& step = strides[axis];
    Dim run = from[axis];
    while (axis > 0 && (from[axis - 1] == 1 || strides[axis - 1] == step * run)) run = run * from[--axis];
    const bool is_last_run = axis == 0;
    Dim covered = 1;
    while (target > 0 && (is_last_run || covered != run)) {
      --target;
      if (to[target] != 1) result[target] = step * covered;
      covered = covered * to[target];
    }
    if (!is_last_run && covered != run) return std::nullopt;
  }
  return result;
}

bool apply_view(const ir::Node& node, Strided& view) {
  const Shape& from = node.inputs[0].shape();
  const Shape& to = node.results[0].shape;
  if (const auto* transpose = node.as<op::Transpose>()) {
    const Shape strides = view.strides;
    for (std::size_t axis = 0; axis < to.size(); ++axis) view.strides[axis] = strides[transpose->permutation[axis]];
  } else if (const auto* slice = node.as<op::Slice>()) {
    for (std::size_t axis = 0; axis < to.size(); ++axis) {
      view.offset = view.offset + slice->starts[axis] * view.strides[axis];
      view.strides[axis] = to[axis] == 1 ? Dim(0) : view.strides[axis] * slice->steps[axis];
    }
  } else if (node.is<op::Broadcast>()) {
    for (std::size_t axis = 0; axis < to.size(); ++axis) {
      // The factor is 0 if the dimension turns out to be 1, and 1 otherwise.
      if (from[axis] != to[axis]) view.strides[axis] = view.strides[axis] * min(from[axis] - 1, Dim(1));
    }
  } else {
    std::optional<Shape> strides = reshaped_strides(from, view.strides, to);
    if (!strides) return false;
    view.strides = std::move(*strides);
  }
  return true;
}

bool commutes(Fn function) {
  return function == Fn::add || function == Fn::mul || function == Fn::min || function == Fn::max;
}

bool describe_operand(const Region& region, Value operand, const Shape& shape, PostOp& post) {
  if (const Tensor* constant = operand.constant()) {
    post.kind = PostOp::Operand::scalar;
    post.scalar = float_at(*constant, 0);
    return true;
  }
  const std::optional<Strided> view = strided(operand);
  if (!view || view->base.as<op::Input>() == nullptr || !is_dense(*view, operand.shape())) return false;
  post.operand = region.operand_index(view->base);
  if (operand.rank() > 0 && operand.dim(-1) == shape.back() && operand.size() == shape.back()) {
    post.kind = PostOp::Operand::per_channel;
    return true;
  }
  post.kind = PostOp::Operand::full;
  return operand.shape() == shape;
}

}  // namespace

SymbolNames counts_in(const ir::Graph& graph) {
  SymbolNames counts;
  for (const ir::Node* node : graph.nodes()) {
    if (const auto* read = node->as<op::ReadDim>()) counts.insert(read->symbol.symbol()->name);
  }
  return counts;
}

std::size_t Region::operand_index(Value input) const {
  const auto found = std::find(graph.inputs().begin(), graph.inputs().end(), input);
  ensure(found != graph.inputs().end(), "a value is not an operand of its region");
  return found - graph.inputs().begin();
}

Bindings Region::usual_bindings() const {
  Bindings bindings;
  for (const Symbol& symbol : ir::symbols_of(graph)) bindings[symbol.name] = symbol.usual;
  return bindings;
}

bool Region::is_static() const { return ir::symbols_of(graph).empty(); }

std::optional<Strided> strided(Value value) {
  std::vector<const ir::Node*> chain;
  while (value.as<op::Reshape>() != nullptr || value.as<op::Transpose>() != nullptr ||
         value.as<op::Slice>() != nullptr || value.as<op::Broadcast>() != nullptr) {
    chain.push_back(&value.node());
    value = value.node().inputs[0];
  }
  Strided view{value, 0, dense_strides(value.shape())};
  for (std::int64_t axis = 0; axis < value.rank(); ++axis) {
    if (value.dim(axis) == 1) view.strides[axis] = 0;
  }
  for (; !chain.empty(); chain.pop_back()) {
    if (!apply_view(*chain.back(), view)) return std::nullopt;
  }
  return view;
}

bool is_dense(const Strided& view, const Shape& shape) {
  if (view.offset != 0 || view.base.size() != product(shape)) return false;
  const Shape dense = dense_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && view.strides[axis] != dense[axis]) return false;
  }
  return true;
}

std::optional<std::vector<PostOp>> post_ops(const Region& region) {
  const auto users = ir::users_of(region.graph);
  std::vector<PostOp> chain;
  for (Value value = region.anchor->result(); value != region.graph.outputs()[0].value;) {
    if (users[value.id()].size() != 1) return std::nullopt;
    const ir::Node& node = *users[value.id()][0];
    const auto* map = node.as<op::Map>();
    if (map == nullptr || node.results[0] != value.type() || node.inputs.size() > 2) return std::nullopt;
    PostOp post{.function = map->function};
    if (node.inputs.size() == 2) {
      const bool is_first = node.inputs[0] == value;
      if (!is_first && !commutes(map->function)) return std::nullopt;
      if (!describe_operand(region, node.inputs[is_first ? 1 : 0], value.shape(), post)) return std::nullopt;
    }
    chain.push_back(post);
    value = node.result();
  }
  return chain;
}

}  // namespace ingot::plan
