// Adds nodes to the graph of the operands, so that code reads like its formula:
//
//   max(x, 0) + log1p(exp(-abs(x)))
//
// These functions take what ONNX and NumPy allow and establish the stricter rules of ir/ops.h: they align ranks, add a
// Broadcast where a dimension may be 1 only at run time, and turn an equality that cannot be proved into a check.
// They skip what would do nothing, merge a view with one of its kind below it, reshape constants in place, and compute
// on the contents of small integer tensors, so that shape arithmetic leaves no nodes.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "ir/graph.h"

namespace ingot::ir {

/// A Value, or a number that takes the type of the other operands.
struct Operand {
  Operand(Value value) : value(value) {}      // NOLINT(google-explicit-constructor)
  Operand(double number) : number(number) {}  // NOLINT(google-explicit-constructor)

  Value value;
  double number = 0;
};

/// The general form: the function below that suits `op`, for a pass that moves a node to other operands.
Values build(Graph& graph, const Op& op, const Values& inputs);

Value input(Graph& graph, std::string name, DType type, Shape shape);
Value constant(Graph& graph, Tensor value);
Value scalar(Graph& graph, DType type, double value);
Value iota(Graph& graph, const Dim& length);
/// An int64 tensor of these elements: a Constant if they all are.
Value dim_value(Graph& graph, Ints shape, Shape values);
/// Reads an integer tensor of one element back at run time, as `symbol`.
Dim read_dim(Value x, Symbol symbol);
/// The same for one that is sure to lie between 0 and `bound`.
Dim read_count(Value x, std::string name, const Dim& bound);

/// The elements of a small integer or boolean tensor, if they are known as dimensions.
std::optional<Shape> contents(Value x);
/// The number that every element equals, looking through views, if it is a constant that a double holds exactly.
std::optional<double> uniform_value(Value x);

Value map(Fn function, const std::vector<Operand>& operands);
Value cast(Value x, DType type);
Value quantize(Value steps, Operand zero, DType type);

inline Value operator+(Operand a, Operand b) { return map(Fn::add, {a, b}); }
inline Value operator-(Operand a, Operand b) { return map(Fn::sub, {a, b}); }
inline Value operator*(Operand a, Operand b) { return map(Fn::mul, {a, b}); }
inline Value operator/(Operand a, Operand b) { return map(Fn::div, {a, b}); }
inline Value operator-(Value x) { return map(Fn::neg, {x}); }
inline Value min(Operand a, Operand b) { return map(Fn::min, {a, b}); }
inline Value max(Operand a, Operand b) { return map(Fn::max, {a, b}); }
inline Value less(Operand a, Operand b) { return map(Fn::less, {a, b}); }
inline Value less_equal(Operand a, Operand b) { return map(Fn::less_equal, {a, b}); }
inline Value equal(Operand a, Operand b) { return map(Fn::equal, {a, b}); }
inline Value select(Value condition, Operand a, Operand b) { return map(Fn::select, {condition, a, b}); }
inline Value abs(Value x) { return map(Fn::abs, {x}); }
inline Value exp(Value x) { return map(Fn::exp, {x}); }
inline Value log(Value x) { return map(Fn::log, {x}); }
inline Value log1p(Value x) { return map(Fn::log1p, {x}); }
inline Value sqrt(Value x) { return map(Fn::sqrt, {x}); }

Value reshape(Value x, Shape shape);
Value transpose(Value x, Axes permutation);
/// One way, as NumPy's broadcast_to: `x` may have a lower rank.
Value broadcast_to(Value x, Shape shape);
/// The shape that NumPy's rule gives for two.
Shape broadcast_shapes(Graph& graph, const Shape& a, const Shape& b);
Value slice(Value x, op::Slice slice);
/// `length` elements from `start` on one axis.
Value slice(Value x, std::int64_t axis, const Dim& start, const Dim& length, std::int64_t step = 1);
Value pad(Value x, Shape before, Shape after, Operand filling);
Value concat(const Values& parts, std::int64_t axis);

Value gather(Value data, const Values& indices, std::int64_t axis);
Value scatter(Value data, Value updates, const Values& indices, op::Scatter scatter);
std::pair<Value, Value> top_k(Value x, op::TopK top_k);

Value reduce(Value x, Reduction reduction, Axes axes);
Value arg_reduce(Value x, op::ArgReduce arg_reduce);
Value cumulative(Value x, op::Cumulative cumulative);
Value window_reduce(Value x, op::WindowReduce window_reduce);

/// NumPy's matmul, vectors included.
Value matmul(Value a, Value b, op::MatMul matmul = {}, Value scales = {});
Value conv(Value x, Value weights, op::Conv conv, Value scales = {});
Value conv_transpose(Value x, Value weights, op::ConvTranspose conv);

Value softmax(Value x, op::Softmax softmax);
Value norm(Value x, op::Norm norm);
/// `bias` may be empty.
Value attention(Value q, Value k, Value v, Value bias, op::Attention attention);

/// [batch, channels, spatial...] to [batch, spatial..., channels], and back.
Value to_channels_last(Value x);
Value to_channels_first(Value x);

Axes inverse(const Axes& permutation);
/// first, first + 1, ..., end - 1
Axes axes_from(std::int64_t first, std::int64_t end);

}  // namespace ingot::ir
