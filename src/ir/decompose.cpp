#include "ir/decompose.h"

#include <algorithm>
#include <limits>

#include "base/dtype.h"
#include "base/error.h"
#include "ir/builder.h"
#include "ir/recurrent.h"
#include "ir/rewrite.h"
#include "ir/traits.h"

namespace ingot::ir {
namespace {

Value widened(Value x) { return is_half(x.element()) ? cast(x, DType::float32) : x; }

Value define(const op::Softmax& softmax, Value x) {
  const Value shifted = x - reduce(x, Reduction::max, softmax.axes);
  const Value powers = exp(shifted);
  const Value total = reduce(powers, Reduction::sum, softmax.axes);
  return softmax.log ? shifted - log(total) : powers / total;
}

Value define(const op::Norm& norm, Value x) {
  const Value centred = norm.centre ? x - reduce(x, Reduction::mean, norm.axes) : x;
  return centred / sqrt(reduce(centred * centred, Reduction::mean, norm.axes) + norm.epsilon);
}

/// Keys or values with each head repeated for the query heads that read it.
Value with_heads(Value x, const Dim& heads) {
  if (x.dim(2) == heads) return x;
  const Value split = reshape(x, {x.dim(0), x.dim(1), x.dim(2), 1, x.dim(3)});
  const Dim repeats = exact_div(heads, x.dim(2)).value_or(0);
  return reshape(broadcast_to(split, {x.dim(0), x.dim(1), x.dim(2), repeats, x.dim(3)}),
                 {x.dim(0), x.dim(1), heads, x.dim(3)});
}

Value hide_future(Value scores) {
  Graph& graph = scores.graph();
  const Dim& queries = scores.dim(-2);
  const Dim& keys = scores.dim(-1);
  const Value last_seen = reshape(iota(graph, queries), {queries, 1}) + dim_value(graph, {}, {keys - queries});
  return select(less_equal(iota(graph, keys), last_seen), scores, -std::numeric_limits<double>::infinity());
}

Value define(const op::Attention& attention, const Values& inputs) {
  const Dim& heads = inputs[0].dim(2);
  const op::MatMul product{.tf32 = attention.tf32};
  const Value q = transpose(widened(inputs[0]), {0, 2, 1, 3});
  const Value k = transpose(with_heads(widened(inputs[1]), heads), {0, 2, 3, 1});
  const Value v = transpose(with_heads(widened(inputs[2]), heads), {0, 2, 1, 3});

  Value scores = matmul(q, k, product);
  if (attention.scale != 1) scores = scores * attention.scale;
  if (inputs.size() > 3) scores = scores + cast(inputs[3], scores.element());
  if (attention.causal) scores = hide_future(scores);
  Value weights = softmax(scores, {.axes = {3}});
  if (attention.zero_masked_rows) weights = select(map(Fn::is_nan, {weights}), 0, weights);
  return transpose(matmul(weights, v, product), {0, 2, 1, 3});
}

// Each sequence goes back to its positions, and what lies outside it is masked. One spare row serves all those places.
Value define(const op::PackedAttention& packed, const Values& inputs) {
  Graph& graph = inputs[0].graph();
  const Dim& rows = inputs[0].dim(1);
  const Value spans = inputs[4];
  const Value within = iota(graph, packed.longest) - slice(spans, 1, 2, 1);
  const Value is_inside = map(Fn::bit_and, {less_equal(0, within), less(within, slice(spans, 1, 1, 1))});
  const Value row = select(is_inside, within + slice(spans, 1, 0, 1), dim_value(graph, {}, {rows}));
  const auto unpacked = [&](Value x) {
    return gather(pad(reshape(x, {rows, x.dim(2), x.dim(3)}), {0, 0, 0}, {1, 0, 0}, 0.0), {row}, 0);
  };
  const Value bias = select(reshape(is_inside, {spans.dim(0), 1, 1, packed.longest}), inputs[3],
                            -std::numeric_limits<double>::infinity());
  const Value dense = attention(unpacked(inputs[0]), unpacked(inputs[1]), unpacked(inputs[2]), bias, packed.each);
  const Value zeros = broadcast_to(scalar(graph, dense.element(), 0), {rows + 1, dense.dim(2), dense.dim(3)});
  return reshape(slice(scatter(zeros, dense, {row}, {}), 0, 0, rows), {1, rows, dense.dim(2), dense.dim(3)});
}

// The false positions all go to one spare place at the end.
Values define(const op::TruePositions& /*positions*/, Value flags) {
  Graph& graph = flags.graph();
  const Dim& length = flags.dim(0);
  const Value ones = cast(flags, DType::int64);
  const Value places = select(flags, cumulative(ones, {}) - 1, dim_value(graph, {}, {length}));
  const Value zeros = broadcast_to(scalar(graph, DType::int64, 0), {length + 1});
  return {reshape(reduce(ones, Reduction::sum, {0}), {}),
          slice(scatter(zeros, iota(graph, length), {places}, {}), 0, 0, length)};
}

// Equal scores keep their order. The places that were not kept all go to a spare one at the end.
Value define(const op::Suppress& /*suppress*/, const Values& inputs) {
  Graph& graph = inputs[0].graph();
  const Shape& shape = inputs[1].shape();
  const Dim all = product(shape);
  const Value scores = reshape(cast(inputs[1], DType::float32), {shape[0], 1, shape[1]});
  const Values kept = graph.add(op::NonMaxSuppression{shape[1]},
                                {inputs[0], scores, inputs[2], inputs[3], scalar(graph, DType::float32, 0)});
  const Value places = select(less(iota(graph, all), kept[0]), kept[1], dim_value(graph, {}, {all}));
  const auto flags = [&](double flag, const Dim& count) {
    return broadcast_to(scalar(graph, DType::boolean, flag), {count});
  };
  return reshape(slice(scatter(flags(0, all + 1), flags(1, all), {places}, {}), 0, 0, all), shape);
}

Value define(const Op& op, const Values& inputs) {
  if (const auto* softmax = std::get_if<op::Softmax>(&op)) return define(*softmax, widened(inputs[0]));
  if (const auto* norm = std::get_if<op::Norm>(&op)) return define(*norm, widened(inputs[0]));
  if (const auto* packed = std::get_if<op::PackedAttention>(&op)) return define(*packed, inputs);
  return define(std::get<op::Attention>(op), inputs);
}

bool has_composites(const Graph& graph) {
  return std::any_of(graph.nodes().begin(), graph.nodes().end(),
                     [](const Node* node) { return is_composite(node->op); });
}

}  // namespace

bool is_composite(const Op& op) {
  return is_one_of<op::Softmax, op::Norm, op::Attention, op::PackedAttention, op::Recurrent, op::Suppress,
                   op::TruePositions>(op);
}

Values decompose(const Op& op, const Values& inputs) {
  ensure(is_composite(op) && !inputs.empty(), "only a composite can be decomposed");
  if (const auto* cell = std::get_if<op::Recurrent>(&op)) return define_recurrent(*cell, inputs);
  if (const auto* positions = std::get_if<op::TruePositions>(&op)) return define(*positions, inputs[0]);
  if (const auto* suppress = std::get_if<op::Suppress>(&op)) return {define(*suppress, inputs)};
  return {cast(define(op, inputs), inputs[0].element())};
}

Graph decompose_all(const Graph& graph) {
  const Rule rule = [](Graph& /*into*/, const Node& old, const Values& inputs) {
    return is_composite(old.op) ? decompose(old.op, inputs) : Values();
  };
  Graph result = rewrite(graph, rule);
  while (has_composites(result)) result = rewrite(result, rule);
  return result;
}

}  // namespace ingot::ir
