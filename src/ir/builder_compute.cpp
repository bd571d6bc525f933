// The builder's reductions, contractions and composites.
#include <algorithm>

#include "base/error.h"
#include "ir/builder.h"
#include "ir/emit.h"

namespace ingot::ir {
namespace {

Axes resolve_axes(Axes axes, Value x) {
  for (std::int64_t& axis : axes) axis = resolve_axis(axis, x);
  std::sort(axes.begin(), axes.end());
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return axes;
}

Value with_dim(Value x, std::int64_t axis, const Dim& dim) {
  Shape shape = x.shape();
  shape[resolve_axis(axis, x)] = dim;
  return reshape_unchecked(x, std::move(shape));
}

/// Gives what is left empty its default, and requires that the padding is not negative unless it may be.
void complete(Window& window, Graph& graph, bool may_crop) {
  const std::size_t count = window.size.size();
  if (window.strides.empty()) window.strides.assign(count, 1);
  if (window.dilations.empty()) window.dilations.assign(count, 1);
  for (Shape* amounts : {&window.before, &window.after}) {
    if (amounts->empty()) amounts->assign(count, 0);
    if (may_crop) continue;
    for (const Dim& amount : *amounts) require_at_most(graph, 0, amount, [] { return "padding must not be negative"; });
  }
}

Values convolution_operands(Value x, Value weights, Window& window, std::int64_t groups) {
  const Reason reason = [&] {
    return fmt::format("cannot convolve {} with weights {} (both channels-last) in {} group(s)", to_string(x.shape()),
                       to_string(weights.shape()), groups);
  };
  if (x.rank() < 2 || x.rank() != weights.rank()) {
    fail(ErrorCode::invalid_model, "{}: their ranks must be equal, and 2 or more", reason());
  }
  const Shape taps(weights.shape().begin() + 1, weights.shape().end() - 1);
  if (window.size.empty() && is_static(taps)) window.size = evaluate(taps, {});

  Shape shape = shape_of(window.size);
  shape.insert(shape.begin(), weights.dim(0));
  shape.push_back(weights.dim(-1));
  const Dim channels = weights.dim(-1) * groups;
  unify(x.graph(), x.dim(-1), channels, reason);
  return {with_dim(x, -1, channels), coerce(weights, shape, reason)};
}

Shape leading_axes(Value x) { return {x.shape().begin(), x.shape().end() - 2}; }

Value stretch_matrices(Value x, Shape leading) {
  leading.insert(leading.end(), {x.dim(-2), x.dim(-1)});
  return stretch(x, leading);
}

}  // namespace

Value reduce(Value x, Reduction reduction, Axes axes) {
  axes = resolve_axes(std::move(axes), x);
  if (std::all_of(axes.begin(), axes.end(), [&](std::int64_t axis) { return x.dim(axis) == 1; })) return x;
  return emit(op::Reduce{reduction, std::move(axes)}, {x});
}

Value arg_reduce(Value x, op::ArgReduce arg_reduce) {
  arg_reduce.axis = resolve_axis(arg_reduce.axis, x);
  const Value result = emit(arg_reduce, {x});
  if (x.dim(arg_reduce.axis).least() < 1) {
    require_at_most(x.graph(), min(result.size(), 1), x.dim(arg_reduce.axis), [&] {
      return fmt::format("axis {} of {} must not be empty", arg_reduce.axis, to_string(x.shape()));
    });
  }
  return result;
}

Value cumulative(Value x, op::Cumulative cumulative) {
  cumulative.axis = resolve_axis(cumulative.axis, x);
  return x.dim(cumulative.axis) == 1 ? x : emit(cumulative, {x});
}

Value window_reduce(Value x, op::WindowReduce window_reduce) {
  complete(window_reduce.window, x.graph(), false);
  return emit(std::move(window_reduce), {x});
}

Value matmul(Value a, Value b, op::MatMul matmul, Value scales) {
  const Reason reason = [&] {
    return fmt::format("cannot multiply {} by {}", to_string(a.shape()), to_string(b.shape()));
  };
  if (a.rank() == 0 || b.rank() == 0) fail(ErrorCode::invalid_model, "{}: neither may have rank 0", reason());
  Value left = with_rank(a, 2);
  Value right = b.rank() == 1 ? reshape_unchecked(b, {b.dim(0), 1}) : b;
  const Dim depth = unify(a.graph(), left.dim(-1), right.dim(-2), reason);
  left = with_dim(left, -1, depth);
  right = with_dim(right, -2, depth);
  if (right.rank() > 2) {
    const Shape leading = broadcast_shapes(a.graph(), leading_axes(left), leading_axes(right));
    left = stretch_matrices(left, leading);
    right = stretch_matrices(right, leading);
  }

  const Value result = emit(matmul, scales ? Values{left, right, scales} : Values{left, right});
  Shape shape = leading_axes(result);
  if (a.rank() > 1) shape.push_back(result.dim(-2));
  if (b.rank() > 1) shape.push_back(result.dim(-1));
  return reshape_unchecked(result, std::move(shape));
}

Value conv(Value x, Value weights, op::Conv conv, Value scales) {
  Values operands = convolution_operands(x, weights, conv.window, conv.groups);
  if (scales) operands.push_back(scales);
  complete(conv.window, x.graph(), false);
  return emit(std::move(conv), std::move(operands));
}

Value conv_transpose(Value x, Value weights, op::ConvTranspose conv) {
  Values operands = convolution_operands(x, weights, conv.window, conv.groups);
  complete(conv.window, x.graph(), true);
  return emit(std::move(conv), std::move(operands));
}

Value softmax(Value x, op::Softmax softmax) {
  softmax.axes = resolve_axes(std::move(softmax.axes), x);
  return emit(std::move(softmax), {x});
}

Value norm(Value x, op::Norm norm) {
  norm.axes = resolve_axes(std::move(norm.axes), x);
  return emit(std::move(norm), {x});
}

Value attention(Value q, Value k, Value v, Value bias, op::Attention attention) {
  const Reason reason = [&] {
    return fmt::format("queries {}, keys {} and values {} must fit [batch, length, heads, size]", to_string(q.shape()),
                       to_string(k.shape()), to_string(v.shape()));
  };
  if (q.rank() != 4 || k.rank() != 4 || v.rank() != 4) fail(ErrorCode::invalid_model, "{}", reason());
  Graph& graph = q.graph();
  const Dim batch = unify(graph, unify(graph, q.dim(0), k.dim(0), reason), v.dim(0), reason);
  const Dim keys = unify(graph, k.dim(1), v.dim(1), reason);
  const Dim key_heads = unify(graph, k.dim(2), v.dim(2), reason);
  const Dim size = unify(graph, q.dim(3), k.dim(3), reason);
  Values operands{reshape_unchecked(q, {batch, q.dim(1), q.dim(2), size}),
                  reshape_unchecked(k, {batch, keys, key_heads, size}),
                  reshape_unchecked(v, {batch, keys, key_heads, v.dim(3)})};
  if (bias) operands.push_back(stretch(bias, {batch, q.dim(2), q.dim(1), keys}));
  return emit(attention, std::move(operands));
}

}  // namespace ingot::ir
