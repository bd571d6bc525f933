// The quantised operators, as their definitions in plain arithmetic.
#include "base/coded.h"
#include "onnx/ops/coded.h"
#include "onnx/ops/window.h"

namespace ingot::onnx {
namespace {

/// A scale or a zero point, for the whole of `x` or along one of its axes, ready to broadcast.
Value spread(Value parameter, Value x, std::int64_t axis) {
  if (parameter.size() == 1) return reshape(parameter, {});
  return fitted(parameter.rank() == 1 ? along(parameter, axis, x.rank()) : parameter, x);
}

/// The same by the attributes of QuantizeLinear and DequantizeLinear, which may ask for blocks.
Value spread_input(const Node& node, std::size_t index) {
  const Value x = node.input(0);
  const Value parameter = decoded(node.input(index));
  if (node.integer("block_size", 0) == 0) return spread(parameter, x, node.integer("axis", x.rank() == 1 ? 0 : 1));
  const std::int64_t axis = node.axis("axis", 1);
  const Value block = iota(node.graph(), x.dim(axis)) / number(node.graph(), node.positive("block_size"));
  return fitted(gather(of_rank(parameter, x.rank(), "a blocked scale or zero point"), {block}, axis), x);
}

/// `zero_point` is decoded, or empty.
Value quantized(const Node& node, Value quotient, Value zero_point, DType type) {
  const bool is_real = coded_float(type).has_value();
  if (quotient.element() != DType::float64) {
    const Value zero = zero_point ? cast(zero_point, DType::float32) : Value();
    if (is_integer(type) && size_of(type) == 1)
      return ir::quantize(widened(quotient), zero ? ir::Operand(zero) : 0, type);
    if (type == DType::float8_e4m3fn && node.flag("saturate", true)) {
      return ir::quantize(zero ? widened(quotient) + zero : widened(quotient), 0, type);
    }
  }
  Value steps = is_real ? widened(quotient) : round(widened(quotient));
  if (zero_point) steps = steps + cast(zero_point, steps.element());
  if (!is_coded(type)) return saturated(steps, type);
  if (is_real) return encoded(steps, type, node);
  const auto [least, most] = coded_range(type);
  return encoded(clamp(steps, least, most), type, node);
}

Value quantize(Node& node) {
  const Value zero_point = node.optional_input(2) ? spread_input(node, 2) : Value();
  const Value scale = as_real(spread_input(node, 1));
  const DType precision = node.type("precision", scale.element());
  const DType type = node.type("output_dtype", zero_point ? node.input(2).element() : DType::uint8);
  return quantized(node, cast(node.input(0), precision) / cast(scale, precision), zero_point, type);
}

Value dequantize(Node& node) {
  const Value scale = widened(spread_input(node, 1));
  Value steps = cast(decoded(node.input(0)), scale.element());
  if (node.optional_input(2)) steps = steps - cast(spread_input(node, 2), scale.element());
  return cast(steps * scale, node.type("output_dtype", decoded(node.input(1)).element()));
}

Values dynamic_quantize(Node& node) {
  const Value x = node.input(0);
  const auto extreme = [&](Reduction reduction) {
    return reshape(reduce(x, reduction, ir::axes_from(0, x.rank())), {});
  };
  const Value least = min(extreme(Reduction::min), 0);
  const Value most = max(extreme(Reduction::max), 0);
  const Value scale = select(equal(least, most), 1, (most - least) / 255);
  const Value zero_point = saturated(-least / scale, DType::uint8);
  return {quantized(node, x / scale, zero_point, DType::uint8), scale, zero_point};
}

/// An operand as int32, or as float32 if it is a float, less its optional zero point.
Value centred(const Node& node, std::size_t operand, std::size_t zero_point, std::int64_t axis) {
  const Value given = decoded(node.input(operand));
  const Value x = is_float(given.element()) ? given : cast(given, DType::int32);
  const Value zero = node.optional_input(zero_point);
  return zero ? x - spread(cast(decoded(zero), x.element()), x, axis) : x;
}

Value integer_matmul(Node& node) { return matmul(centred(node, 0, 2, -2), centred(node, 1, 3, -1)); }

Value integer_convolution(Node& node) {
  return to_channels_first(convolve(node, centred(node, 0, 2, 1), centred(node, 1, 3, 0)));
}

/// From int32 sums to the output of QLinearMatMul or QLinearConv, whose inputs are in the same order.
Value requantized(const Node& node, Value sums, std::int64_t first_axis, std::int64_t second_axis) {
  const auto scale = [&](std::size_t index, std::int64_t axis) {
    return spread(widened(node.input(index)), sums, axis);
  };
  const Value factor = scale(1, first_axis) * scale(4, second_axis) / scale(6, second_axis);
  return quantized(node, cast(sums, factor.element()) * factor, spread(decoded(node.input(7)), sums, second_axis),
                   node.input(7).element());
}

Value linear_matmul(Node& node) {
  const Value a = centred(node, 0, 2, -2);
  const Value b = centred(node, 3, 5, -1);
  const DType type = a.element() == b.element() ? a.element() : DType::float32;
  return requantized(node, matmul(cast(a, type), cast(b, type)), -2, -1);
}

Value linear_convolution(Node& node) {
  Value sums = convolve(node, centred(node, 0, 2, 1), centred(node, 3, 5, 0));
  if (const Value bias = node.optional_input(8)) sums = sums + per_position(bias, sums, -1, "the bias");
  return to_channels_first(requantized(node, sums, -1, -1));
}

// ---- What ONNX Runtime's quantiser writes besides, in its QOperator format.

/// The numbers of the codes at `index`, which their scale and zero point follow.
Value numbers_at(const Node& node, std::size_t index) {
  const Value zero = node.optional_input(index + 2);
  const Value codes = cast(node.input(index), DType::float32);
  return (zero ? codes - spread(cast(zero, DType::float32), codes, 1) : codes) *
         spread(node.input(index + 1), codes, 1);
}

/// By the scale at `index` and the zero point after it, to the type of the input at `like`.
Value codes_by(const Node& node, Value y, std::size_t index, std::size_t like = 0) {
  const Value zero = node.optional_input(index + 1);
  return quantized(node, y / spread(node.input(index), y, 1), zero ? spread(zero, y, 1) : zero,
                   node.input(like).element());
}

/// The standard operator of that name on the numbers, with the node's attributes.
Value linear_unary(Node& node, std::string_view name) {
  const bool is_channels_last = node.flag("channels_last");
  const Value x = numbers_at(node, 0);
  Node plain = node.with_inputs({Item{is_channels_last ? to_channels_first(x) : x}});
  const Value y = find_operator("", name, kNewestOpset).convert(plain).front().elements;
  return codes_by(node, is_channels_last ? to_channels_last(y) : y, 3);
}

Value linear_average_pool(Node& node) { return linear_unary(node, "AveragePool"); }
Value linear_global_pool(Node& node) { return linear_unary(node, "GlobalAveragePool"); }
Value linear_leaky_relu(Node& node) { return linear_unary(node, "LeakyRelu"); }
Value linear_sigmoid(Node& node) { return linear_unary(node, "Sigmoid"); }
Value linear_add(Node& node) { return codes_by(node, numbers_at(node, 0) + numbers_at(node, 3), 6); }
Value linear_multiply(Node& node) { return codes_by(node, numbers_at(node, 0) * numbers_at(node, 3), 6); }

Value linear_where(Node& node) {
  return codes_by(node, select(node.input(0), numbers_at(node, 1), numbers_at(node, 4)), 7, 1);
}

Value linear_softmax(Node& node) {
  const Value x = numbers_at(node, 0);
  const std::int64_t axis = node.axis("axis", -1);
  return codes_by(node, softmax(x, {.axes = node.integer("opset") < 13 ? ir::axes_from(axis, x.rank()) : Axes{axis}}),
                  3);
}

Value linear_concat(Node& node) {
  Values parts{numbers_at(node, 2)};
  for (std::size_t index = 5; index < node.input_count(); index += 3) parts.push_back(numbers_at(node, index));
  return codes_by(node, ir::concat(parts, resolve_axis(node.integer("axis"), parts.front().rank())), 0, 2);
}

Value linear_gemm(Node& node) {
  const auto operand = [&](std::size_t index, std::string_view name, std::string_view flag) {
    of_rank(node.input(index), 2, name);
    const Value x = centred(node, index, index + 2, node.flag(flag) ? 0 : 1);
    return node.flag(flag) ? transposed_matrices(x) : x;
  };
  Value sums = matmul(operand(0, "A", "transA"), operand(3, "B", "transB"));
  if (const Value bias = node.optional_input(6)) sums = sums + fitted(bias, sums);
  const Value factor = spread(node.input(1), sums, 0) * spread(node.input(4), sums, 1) * node.real("alpha", 1);
  const Value y = cast(sums, DType::float32) * factor;
  return node.optional_input(7) ? codes_by(node, y, 7, 8) : y;
}

// clang-format off
constexpr std::array kOperators{
    Operator{"ConvInteger", 10, integer_convolution},
    Operator{"DequantizeLinear", 10, dequantize},
    Operator{"DynamicQuantizeLinear", 11, dynamic_quantize},
    Operator{"MatMulInteger", 10, integer_matmul},
    Operator{"QGemm", 1, linear_gemm, kMicrosoft},
    Operator{"QLinearAdd", 1, linear_add, kMicrosoft},
    Operator{"QLinearAveragePool", 1, linear_average_pool, kMicrosoft},
    Operator{"QLinearConcat", 1, linear_concat, kMicrosoft},
    Operator{"QLinearConv", 10, linear_convolution},
    Operator{"QLinearGlobalAveragePool", 1, linear_global_pool, kMicrosoft},
    Operator{"QLinearLeakyRelu", 1, linear_leaky_relu, kMicrosoft},
    Operator{"QLinearMatMul", 10, linear_matmul},
    Operator{"QLinearMul", 1, linear_multiply, kMicrosoft},
    Operator{"QLinearSigmoid", 1, linear_sigmoid, kMicrosoft},
    Operator{"QLinearSoftmax", 1, linear_softmax, kMicrosoft},
    Operator{"QLinearWhere", 1, linear_where, kMicrosoft},
    Operator{"QuantizeLinear", 10, quantize},
};
// clang-format on

}  // namespace

Operators quantization_operators() { return kOperators; }

}  // namespace ingot::onnx
