#include "onnx/ops/stack.h"

#include "onnx/importer.h"
#include "onnx/ops/common.h"

namespace ingot::onnx {
namespace {

/// Counted from the front.
Value axis_within(const Node& node, std::int64_t axis, const Dim& rank) {
  node.graph().require(axis < 0 ? -Dim(axis) : Dim(axis) + 1, Check::Relation::at_most, rank,
                       fmt::format("axis {} must be in range for the tensor's rank", axis));
  return number(node.graph(), axis < 0 ? rank + axis : axis);
}

Value columns_of(Value sizes) { return iota(sizes.graph(), sizes.dim(0)); }

Dim product_where(const Node& node, Value is_counted, Value sizes) {
  return node.size(reduce(select(is_counted, sizes, 1), Reduction::product, {0}));
}

}  // namespace

Stack::Stack(const Node& node, const Item& tensor, std::int64_t axis)
    : node_(&node), slices_{tensor.elements, tensor.kind, tensor.shapes, tensor.table} {
  if (tensor.kind == Kind::sequence) invalid("a sequence cannot be scanned; use SequenceMap or Loop");
  if (tensor.kind == Kind::tensor) {
    slices_.elements = moved_axis(tensor.elements, axis, 0);
    return;
  }
  const Value sizes = tensor.shapes;
  const Value place = axis_within(node, axis, sizes.dim(0));
  const Value column = columns_of(sizes);
  const Dim outer = axis == 0 ? 1 : product_where(node, less(column, place), sizes);
  const Dim length = product_where(node, equal(column, place), sizes);
  const Dim inner = product_where(node, less(place, column), sizes);
  slices_.elements =
      reshape(moved_axis(reshape(tensor.elements, {outer, length, inner}), 1, 0), {length, outer * inner});
  const Value kept = iota(node.graph(), max(sizes.dim(0) - 1, 0));
  slices_.shapes = gather(sizes, {select(less(kept, place), kept, kept + 1)}, 0);
}

Item Stack::at(Value position) const {
  Item item = node_->importer().frame().local(slices_);
  item.elements = gather(item.elements, {position}, 0);
  return item;
}

Stack Stack::backward() const {
  Stack result = *this;
  result.slices_.elements = reversed(slices_.elements, 0);
  return result;
}

// A row that the table lacks is the empty string.
Stack Stack::padded(const Dim& count) const {
  Stack result = *this;
  result.slices_.elements = pad_axis(slices_.elements, 0, 0, count, slices_.table ? -1 : 0);
  return result;
}

Item Stack::on_axis(std::int64_t axis) const {
  Item tensor = slices_;
  if (tensor.kind == Kind::tensor) {
    tensor.elements = moved_axis(tensor.elements, 0, axis);
    return tensor;
  }
  const Value sizes = pad_axis(slices_.shapes, 0, 0, 1, 1);
  const Value place = axis_within(*node_, axis, sizes.dim(0));
  const Value column = columns_of(sizes);
  if (axis != 0) {
    const Dim outer = product_where(*node_, less(column, place), sizes);
    const Dim inner = product_where(*node_, less_equal(place, column), sizes);
    tensor.elements = moved_axis(reshape(tensor.elements, {length(), outer, inner}), 0, 1);
  }
  tensor.elements = flattened(tensor.elements);
  const Value others = select(less(column, place), sizes, pad_axis(slices_.shapes, 0, 1, 0, 1));
  tensor.shapes = select(equal(column, place), number(node_->graph(), length()), others);
  return tensor;
}

}  // namespace ingot::onnx
