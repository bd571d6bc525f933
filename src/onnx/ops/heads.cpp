#include "onnx/ops/heads.h"

namespace ingot::onnx {

Value in_heads(Value x, const Dim& heads) {
  return reshape(x, {x.dim(0), x.dim(1), heads, divided(x.graph(), x.dim(2), heads, "the hidden size")});
}

Value join_heads(Value y, std::int64_t rank) {
  return rank == 4 ? moved_axis(y, 2, 1) : reshape(y, {y.dim(0), y.dim(1), y.dim(2) * y.dim(3)});
}

Value repeated_heads(Value x, const Dim& heads) {
  const Dim repeats = divided(x.graph(), heads, x.dim(1), "the number of query heads");
  const Value repeated = broadcast_to(with_axes(x, {2}), {x.dim(0), x.dim(1), repeats, x.dim(2), x.dim(3)});
  return reshape(repeated, {x.dim(0), heads, x.dim(2), x.dim(3)});
}

Value rotated(Value x, const Dim& half, Value cosines, Value sines, bool interleaved) {
  const Value first = slice(x, 3, 0, half, interleaved ? 2 : 1);
  const Value second = interleaved ? slice(x, 3, 1, half, 2) : slice(x, 3, half, half);
  cosines = fitted(with_axes(cosines, {2}), first);
  sines = fitted(with_axes(sines, {2}), first);
  const Value real = cosines * first - sines * second;
  const Value imaginary = sines * first + cosines * second;
  const Value turned =
      interleaved ? ir::concat({with_axes(real, {4}), with_axes(imaginary, {4})}, 4) : ir::concat({real, imaginary}, 3);
  const Dim width = half * 2;
  return ir::concat({reshape(turned, joined({dims_of(x, 0, 3), {width}})), slice(x, 3, width, x.dim(3) - width)}, 3);
}

}  // namespace ingot::onnx
