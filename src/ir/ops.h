// The operations of the graph, each with its attributes and its meaning.
//
// Every value is a dense row-major tensor; a layout is a Transpose. Axes are never negative. Where operands
// "broadcast", each has rank 0 or the result's rank, and each of its dimensions equals the result's or is the
// constant 1. Arithmetic on 16-bit floats may be carried out, and held between fused operations, in float32.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>

#include "ir/function.h"
#include "shape/shape.h"

namespace ingot::ir {

class Graph;
struct BoundOperator;

using Axes = Ints;

struct Type {
  DType element = DType::float32;
  Shape shape;

  bool operator==(const Type&) const = default;
};

/// A graph inside a node. It reads no value from outside but its inputs, though it may mention outer symbols. A bare
/// symbol in an input's shape that is not bound yet takes its size from the tensor. Its outputs' types are fixed.
using Subgraph = std::shared_ptr<const Graph>;

/// The results of a node that the runtime carries out itself, between stages.
struct Declared {
  Declared() = default;
  Declared(const std::vector<Type>& types, Shape fresh);

  /// Throws `invalid_model` if the lists do not fit each other.
  std::vector<Type> types() const;

  Ints elements;  ///< DTypes, by number.
  Ints ranks;
  Shape dims;
  /// Bare symbols among `dims` that the node binds to the sizes that its results turn out to have.
  Shape fresh;
};

enum class Reduction : std::uint8_t { sum, mean, product, min, max };

/// A sliding window over the spatial axes of a channels-last tensor: [batch, spatial..., channels].
/// Each output size is (input + before + after - (size - 1) * dilation - 1) / stride + 1, rounded down.
struct Window {
  Ints size;
  Ints strides;
  Ints dilations;
  Shape before;  ///< Padding; never negative.
  Shape after;
};

namespace op {

// ---- Sources

struct Input {
  std::string name;
  DType type = DType::float32;
  Shape shape;
};

struct Constant {
  Tensor value;
};

/// 0, 1, ..., length - 1 as int64.
struct Iota {
  Dim length;
};

/// A small int64 tensor whose elements are symbolic.
struct DimValue {
  Ints shape;
  Shape values;
};

// ---- Elementwise

/// Operands broadcast, and share one type but for the boolean first one of `select`. `type` is the result's.
/// `cast` always rounds to it. `identity` is a copy, which only the planner inserts. `quantize` takes float32 steps and
/// a zero point to int8 or uint8 as `scalar::quantize` does, or the steps alone to float8_e4m3fn.
struct Map {
  Fn function = Fn::identity;
  DType type = DType::float32;
};

// ---- Movement

struct Reshape {
  Shape shape;
};

/// Axis i of the result is axis permutation[i] of the operand.
struct Transpose {
  Axes permutation;
};

/// To a shape of the same rank. A symbolic dimension that differs from the result's is, at run time, equal to it or 1.
struct Broadcast {
  Shape shape;
};

/// result[i] = x[starts + i * steps], on every axis, within bounds. Steps may be negative.
struct Slice {
  Shape starts;
  Ints steps;
  Shape shape;
};

/// Operands: x, and the filling of rank 0. Amounts are given for every axis and are never negative.
struct Pad {
  Shape before;
  Shape after;
};

struct Concat {
  std::int64_t axis = 0;
};

/// A Concat of a head and a tail on the first axis. Alone among results, this one may be given the address of an
/// operand, the head, and then only the tail is written.
struct Append {};

// ---- Indexing

/// Operands: data, then k int32 or int64 tensors that broadcast to one shape S and index the k axes from `axis`.
/// The result is data.shape[:axis] + S + data.shape[axis + k:]. A negative index counts from the end; one that is
/// still out of range is an error of the run.
struct Gather {
  std::int64_t axis = 0;
};

/// Operands: data, updates, then indices as for Gather, whose result would have the shape of the updates. The result
/// is data with each indexed element replaced (`identity`) or combined (`add`, `mul`, `min`, `max`) with its update.
struct Scatter {
  std::int64_t axis = 0;
  Fn combine = Fn::identity;
};

/// Two results: the values in order, and their int64 indices. Among equals the lower index comes first.
struct TopK {
  std::int64_t axis = 0;
  Dim count;
  bool largest = true;
};

// ---- Reductions. 16-bit floats accumulate in float32 or wider; NaN wins in min and max.

/// The sorted `axes` become 1. With no elements the result is the reduction's neutral value.
struct Reduce {
  Reduction reduction = Reduction::sum;
  Axes axes;
};

/// The int64 index of the extreme along `axis`, which becomes 1. NaN counts as the extreme.
struct ArgReduce {
  std::int64_t axis = 0;
  bool largest = true;
  bool last = false;  ///< Which of several equal ones.
};

/// An inclusive running `sum` or `product`.
struct Cumulative {
  Reduction reduction = Reduction::sum;
  std::int64_t axis = 0;
};

/// Pooling by `sum` or `max`. Padding takes no part.
struct WindowReduce {
  Reduction reduction = Reduction::max;
  Window window;
};

// ---- Contractions. Operands and result share one type. `tf32` allows float32 operands to be rounded to TF32.
//
// With `quantised`, the weights are a Constant of codes (of rank 2 for a MatMul), and the types are one of:
//
//   int8 or uint8    by int8             to int32
//   float8_e4m3fn    by float8_e4m3fn    to float32
//   a float          by int8 or int4     to that float
//
// The last has a third operand, a Constant of scales of that float type, by which the codes are multiplied. It has the
// weights' rank, and each of its sizes divides theirs, so that a scale serves a block.

/// [..., m, k] by [..., k, n], of one rank, with leading axes that broadcast; or [..., m, k] by [k, n].
struct MatMul {
  bool tf32 = false;
  bool quantised = false;
};

/// x [batch, spatial..., in] and weights [out, window..., in / groups] give [batch, spatial..., out].
struct Conv {
  Window window;
  std::int64_t groups = 1;
  bool tf32 = false;
  bool quantised = false;
};

/// Operands as for Conv. Input position i and tap t add to output position i * stride + t * dilation - before, and
/// each output size is (input - 1) * stride + (size - 1) * dilation + 1 - before - after. Here padding may be negative.
struct ConvTranspose {
  Window window;
  std::int64_t groups = 1;
};

// ---- Sized by the data

/// Binds `symbol` to its operand, an int64 of rank 0, and has no result. Every node that mentions the symbol comes
/// later in the graph.
struct ReadDim {
  Dim symbol;
  /// Whether the operand is sure to lie in the symbol's range, so that it may stay on the device; see plan/counts.h.
  bool is_count = false;
};

/// Operands: float32 boxes [batch, n, 4] as (low, low, high, high) corners; float32 scores [batch, classes, n]; and, of
/// rank 0, a float32 threshold, an int64 limit and optionally a float32 that a score must be above. For each image and
/// class it goes through the boxes in the order of TopK, and keeps those whose `scalar::overlap` with no kept one is
/// above the threshold, up to the lesser of the limit and `most`. Two int64 results: how many were kept in all, of
/// rank 0; and [batch * classes * most], which has the positions of their scores in that order and then zeros.
struct NonMaxSuppression {
  Dim most;
};

// ---- Nested: see ir/nested.h

/// Operands: a boolean of rank 0, then the inputs of both graphs.
struct If {
  Subgraph then_graph;
  Subgraph else_graph;
  Declared results;
};

/// Operands: the most passes (int64) and whether to start (boolean), both of rank 0; the first values of the `carried`
/// states; and values that every pass reads. The body takes the pass's number (int64, rank 0), the states and those
/// values, and gives whether to go on, the next states, and values to collect. Results: the last states, and the
/// collected values stacked on a new first axis. With no pass, a fresh size of a collected value is 0.
struct Loop {
  Subgraph body;
  std::int64_t carried = 0;
  Declared results;
};

/// A part of the model that cannot be converted until the values of its first `keys` operands are known, because an
/// axis or a rank depends on them. `model` holds it as the bytes of an ONNX model; see onnx/deferred.h.
struct Deferred {
  Tensor model;
  std::int64_t keys = 0;
  Declared results;
};

/// A function on strings, encoded as ir/ports.h describes, which the Evaluator computes on the host.
struct Text {
  std::string function;
  Ints options;
  std::string pattern;
  Declared results;
};

/// An operator of the user's; see ir/custom.h. `node` holds its attributes, as the bytes of an ONNX model.
struct Custom {
  std::string name;
  Tensor node;
  Declared results;
  bool is_checked = false;  ///< Whether it has a last result that is not the operator's: an empty boolean vector.
  /// Not an attribute: it is found again by the name when an engine is loaded.
  std::shared_ptr<const BoundOperator> bound = {};
};

// ---- Composites, defined by ir/decompose.h

/// Over the sorted `axes` taken together.
struct Softmax {
  Axes axes;
  bool log = false;
};

/// (x - mean) / sqrt(variance + epsilon) over the sorted `axes`; without `centre`, x / sqrt(mean(x * x) + epsilon).
/// Scale and bias are ordinary Maps after it.
struct Norm {
  Axes axes;
  double epsilon = 0;
  bool centre = true;
};

/// softmax(scale * q k^T + bias) v, with scores and softmax in float32 or wider.
/// q [batch, queries, heads, d], k [batch, keys, kv_heads, d] and v [batch, keys, kv_heads, e] give
/// [batch, queries, heads, e]; head h reads kv head h / (heads / kv_heads). The optional bias, of q's type or float32,
/// broadcasts to [batch, heads, queries, keys].
struct Attention {
  double scale = 1;
  bool causal = false;            ///< Query i sees keys up to i + keys - queries.
  bool zero_masked_rows = false;  ///< A row whose softmax is NaN, as when all its scores are -inf, gives zeros.
  bool tf32 = false;
};

/// Attention within each of several sequences that lie end to end: q, k, v and the result have a batch of 1. Operands 3
/// and 4 are the bias, which broadcasts to [sequences, heads, longest, longest], and int64 spans [sequences, 3]. A span
/// holds a sequence's first row, its length, and the position in the bias at which it starts. They cover all the rows.
struct PackedAttention {
  Attention each;
  Dim longest;
};

/// Of a boolean vector, two int64 results: how many are true, of rank 0; and a vector as long as it is, which has
/// their positions in order and then zeros.
struct TruePositions {};

/// Only in older engine files. Operands: boxes [groups, n, 4], best first; boolean candidates [groups, n]; a threshold
/// and a limit. The boolean result [groups, n] marks the candidates that NonMaxSuppression keeps.
struct Suppress {};

/// The steps of a recurrent layer in one direction, with ONNX's default activations and order of gates. `gates` is 1
/// for a plain cell, 3 for a GRU and 4 for an LSTM. Operands: x [steps, batch, gates * size], already projected and
/// biased; weights [gates * size, size]; int64 lengths [batch]; the first hidden state [batch, size]; and then an
/// LSTM's first cell state, or a GRU's bias [size] on the recurrent part of its candidate. Results: the hidden states
/// [steps, batch, size], zero past each length; the last hidden state; and an LSTM's last cell state.
struct Recurrent {
  std::int64_t gates = 1;
  bool reverse = false;      ///< Each sequence is then read from its own end.
  bool reset_after = false;  ///< A GRU applies its reset gate after the product with the weights, not before.
};

}  // namespace op

using Op =
    std::variant<op::Input, op::Constant, op::Iota, op::DimValue, op::Map, op::Reshape, op::Transpose, op::Broadcast,
                 op::Slice, op::Pad, op::Concat, op::Gather, op::Scatter, op::TopK, op::Reduce, op::ArgReduce,
                 op::Cumulative, op::WindowReduce, op::MatMul, op::Conv, op::ConvTranspose, op::ReadDim, op::Softmax,
                 op::Norm, op::Attention, op::Suppress, op::If, op::Loop, op::Deferred, op::Text, op::Recurrent,
                 op::Append, op::NonMaxSuppression, op::PackedAttention, op::TruePositions, op::Custom>;

/// "MatMul"; for a Map, its function's name.
std::string_view name_of(const Op& op);

}  // namespace ingot::ir
