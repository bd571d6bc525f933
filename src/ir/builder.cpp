// Sources, Maps, and the general form.
#include "ir/builder.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ir/emit.h"
#include "ir/infer.h"

namespace ingot::ir {
namespace {

struct Build {
  Graph& graph;
  const Values& in;

  Values from(std::ptrdiff_t first) const { return {in.begin() + first, in.end()}; }

  Value optional(std::size_t index) const { return index < in.size() ? in[index] : Value(); }

  Values operator()(const op::Input& op) const { return graph.add(op, in); }
  Values operator()(const op::Constant& op) const { return graph.add(op, in); }
  Values operator()(const op::Iota& op) const { return {iota(graph, op.length)}; }
  Values operator()(const op::DimValue& op) const { return {dim_value(graph, op.shape, op.values)}; }
  Values operator()(const op::Reshape& op) const { return {reshape(in.at(0), op.shape)}; }
  Values operator()(const op::Transpose& op) const { return {transpose(in.at(0), op.permutation)}; }
  Values operator()(const op::Broadcast& op) const { return {broadcast_to(in.at(0), op.shape)}; }
  Values operator()(const op::Slice& op) const { return {slice(in.at(0), op)}; }
  Values operator()(const op::Pad& op) const { return {emit(op, in)}; }
  Values operator()(const op::Concat& op) const { return {concat(in, op.axis)}; }
  Values operator()(const op::Gather& op) const { return {gather(in.at(0), from(1), op.axis)}; }
  Values operator()(const op::Scatter& op) const { return {scatter(in.at(0), in.at(1), from(2), op)}; }
  Values operator()(const op::Reduce& op) const { return {reduce(in.at(0), op.reduction, op.axes)}; }
  Values operator()(const op::ArgReduce& op) const { return {arg_reduce(in.at(0), op)}; }
  Values operator()(const op::Cumulative& op) const { return {cumulative(in.at(0), op)}; }
  Values operator()(const op::WindowReduce& op) const { return {window_reduce(in.at(0), op)}; }
  Values operator()(const op::MatMul& op) const { return {matmul(in.at(0), in.at(1), op, optional(2))}; }
  Values operator()(const op::Conv& op) const { return {conv(in.at(0), in.at(1), op, optional(2))}; }
  Values operator()(const op::ConvTranspose& op) const { return {conv_transpose(in.at(0), in.at(1), op)}; }
  Values operator()(const op::ReadDim& op) const { return graph.add(op, in); }
  Values operator()(const op::Softmax& op) const { return {softmax(in.at(0), op)}; }
  Values operator()(const op::Norm& op) const { return {norm(in.at(0), op)}; }
  Values operator()(const op::Suppress& op) const { return graph.add(op, in); }
  Values operator()(const op::Append& op) const { return graph.add(op, in); }
  Values operator()(const op::NonMaxSuppression& op) const { return graph.add(op, in); }
  Values operator()(const op::PackedAttention& op) const { return graph.add(op, in); }
  Values operator()(const op::TruePositions& op) const { return graph.add(op, in); }
  Values operator()(const op::If& op) const { return graph.add(op, in); }
  Values operator()(const op::Loop& op) const { return graph.add(op, in); }
  Values operator()(const op::Deferred& op) const { return graph.add(op, in); }
  Values operator()(const op::Custom& op) const { return graph.add(op, in); }
  Values operator()(const op::Text& op) const { return graph.add(op, in); }
  Values operator()(const op::Recurrent& op) const { return graph.add(op, in); }

  Values operator()(const op::Map& op) const {
    if (op.function == Fn::quantize) return {quantize(in.at(0), in.at(1), op.type)};
    return {op.function == Fn::cast ? cast(in.at(0), op.type) : map(op.function, {in.begin(), in.end()})};
  }

  Values operator()(const op::TopK& op) const {
    const auto [values, indices] = top_k(in.at(0), op);
    return {values, indices};
  }

  Values operator()(const op::Attention& op) const {
    return {attention(in.at(0), in.at(1), in.at(2), optional(3), op)};
  }
};

}  // namespace

Values build(Graph& graph, const Op& op, const Values& inputs) { return std::visit(Build{graph, inputs}, op); }

Value input(Graph& graph, std::string name, DType type, Shape shape) {
  return graph.append(op::Input{std::move(name), type, std::move(shape)}, {}).result();
}

Value constant(Graph& graph, Tensor value) { return graph.add(op::Constant{std::move(value)}, {})[0]; }

Value scalar(Graph& graph, DType type, double value) {
  return constant(graph, tensor_of_floats(type, {}, {&value, 1}));
}

Value iota(Graph& graph, const Dim& length) {
  require_at_most(graph, 0, length, [] { return "a length must not be negative"; });
  return graph.add(op::Iota{length}, {})[0];
}

Value dim_value(Graph& graph, Ints shape, Shape values) {
  if (is_static(values) && element_count(shape) == std::ssize(values)) {
    return constant(graph, tensor_of_ints(DType::int64, std::move(shape), evaluate(values, {})));
  }
  return graph.add(op::DimValue{std::move(shape), std::move(values)}, {})[0];
}

Dim read_dim(Value x, Symbol symbol) {
  const Value number = cast(reshape(x, {}), DType::int64);
  if (const std::optional<Shape> known = contents(number)) {
    const Reason reason = [&] { return symbol.name + " must be within its range"; };
    require_at_most(x.graph(), symbol.least, known->front(), reason);
    if (symbol.most != kUnbounded) require_at_most(x.graph(), known->front(), symbol.most, reason);
    return known->front();
  }
  Dim dim(std::move(symbol));
  x.graph().append(op::ReadDim{dim}, {number});
  return dim;
}

Dim read_count(Value x, std::string name, const Dim& bound) {
  const Value number = cast(reshape(x, {}), DType::int64);
  if (const std::optional<Shape> known = contents(number)) return known->front();
  if (bound == 0) return 0;
  const Dim dim(Symbol{.name = std::move(name), .usual = bound.usual(), .most = bound.most()});
  x.graph().append(op::ReadDim{dim, true}, {number});
  return min(dim, bound);
}

Value map(Fn function, const std::vector<Operand>& operands) {
  const auto is_value = [](const Operand& operand) { return static_cast<bool>(operand.value); };
  const auto first = std::find_if(operands.begin(), operands.end(), is_value);
  ensure(first != operands.end() && function != Fn::cast, "a Map has no way to find its type");
  const auto typed = std::find_if(operands.begin() + (function == Fn::select ? 1 : 0), operands.end(), is_value);
  const DType type = typed != operands.end() ? typed->value.element() : DType::float32;

  Values inputs;
  for (const Operand& operand : operands) {
    inputs.push_back(operand.value ? operand.value : scalar(first->value.graph(), type, operand.number));
  }
  const op::Map op{function, result_element(function, inputs)};
  return emit(op, align(std::move(inputs)));
}

Value cast(Value x, DType type) { return x.element() == type ? x : emit(op::Map{Fn::cast, type}, {x}); }

Value quantize(Value steps, Operand zero, DType type) {
  const Value offset = zero.value ? zero.value : scalar(steps.graph(), DType::float32, zero.number);
  return emit(op::Map{Fn::quantize, type}, align({steps, offset}));
}

Axes inverse(const Axes& permutation) {
  Axes result(permutation.size());
  for (std::int64_t axis = 0; axis < std::ssize(permutation); ++axis) result.at(permutation[axis]) = axis;
  return result;
}

Axes axes_from(std::int64_t first, std::int64_t end) {
  Axes axes(std::max<std::int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

}  // namespace ingot::ir
