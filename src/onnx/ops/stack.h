#pragma once

#include "onnx/node.h"

namespace ingot::onnx {

/// A tensor as its slices along one axis, which is how Scan sees it. It may hold strings, and its rank may be data.
class Stack {
 public:
  Stack(const Node& node, const Item& tensor, std::int64_t axis);

  const Dim& length() const { return slices_.elements.dim(0); }
  /// One slice, in the graph that is being written, which may be inside the tensor's.
  Item at(Value position) const;
  Stack backward() const;
  /// With that many more slices, of zeros or of empty strings.
  Stack padded(const Dim& count) const;
  /// The tensor that has the slices along this axis.
  Item on_axis(std::int64_t axis) const;

 private:
  const Node* node_;
  /// An item for one slice, but for a further first axis on its elements.
  Item slices_;
};

}  // namespace ingot::onnx
