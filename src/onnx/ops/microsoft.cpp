// The fused layers that ONNX Runtime's optimiser writes, taken apart again.
#include <array>

#include "onnx/model.h"
#include "onnx/ops/common.h"

namespace ingot::onnx {
namespace {

Value with_bias(const Node& node, Value x, std::size_t index) {
  return node.optional_input(index) ? x + per_position(node.input(index), x, -1, "the bias") : x;
}

Value gelu(Node& node) { return map(Fn::gelu, {with_bias(node, node.input(0), 1)}); }
Value fast_gelu(Node& node) { return map(Fn::gelu_tanh, {with_bias(node, node.input(0), 1)}); }

Value quick_gelu(Node& node) {
  const Value x = node.input(0);
  const double alpha = node.real("alpha", 1.702F);
  return alpha == 1 ? map(Fn::silu, {x}) : x * map(Fn::sigmoid, {x * alpha});
}

Value scaled_norm(const Node& node, Value x, std::size_t gamma, bool centre) {
  const Value y = norm(x, {.axes = {x.rank() - 1}, .epsilon = node.real("epsilon", 1e-12F), .centre = centre});
  return y * per_position(node.input(gamma), x, -1, "gamma");
}

/// Results 1 and 2 are for training.
Values skip_norm(const Node& node, bool centre) {
  if (node.wants(1) || node.wants(2)) unsupported("the outputs mean and inv_std_var are not supported");
  const Value x = with_bias(node, of_least_rank(node.input(0), 1, "the input"), centre ? 4 : 3);
  const Value sum = x + fitted(node.input(1), x);
  const Value y = scaled_norm(node, sum, 2, centre);
  return {centre ? with_bias(node, y, 3) : y, {}, {}, sum};
}

Values skip_layer_norm(Node& node) { return skip_norm(node, true); }
Values skip_simplified_norm(Node& node) { return skip_norm(node, false); }

Values simplified_norm(Node& node) {
  const Value x = node.input(0);
  const Axes axes = ir::axes_from(node.axis("axis", -1), x.rank());
  const double epsilon = node.real("epsilon", 1e-5F);
  const Value y = norm(x, {.axes = axes, .epsilon = epsilon, .centre = false});
  const Value squares = reduce(widened(x) * widened(x), Reduction::mean, axes);
  return {cast(y, node.input(1).element()) * fitted(node.input(1), x),
          cast(map(Fn::rsqrt, {squares + epsilon}), node.type("stash_type", DType::float32))};
}

Values embed_layer_norm(Node& node) {
  const Value ids = of_rank(node.input(0), 2, "input_ids");
  const auto rows = [&](std::size_t table, Value indices) {
    return gather(of_rank(node.input(table), 2, "an embedding"), {fitted(indices, ids)}, 0);
  };
  const Value places = node.optional_input(8) ? node.input(8) : positions(node.graph(), ids.dim(1), 1, 2);
  Value sum = rows(2, ids) + rows(3, places);
  if (node.optional_input(1)) sum = sum + rows(4, node.input(1));
  Value lengths = filled(node.graph(), DType::int32, {ids.dim(0)}, 0);
  if (const Value mask = node.optional_input(7)) {
    // Counted in the shape of Attention's bias, so that one launch makes both.
    const Value is_real = equal(with_axes(of_shape(mask, ids.shape(), "mask"), {1, 2}), 1);
    lengths = flattened(reduce(cast(is_real, DType::int32), Reduction::sum, {3}));
  }
  return {with_bias(node, scaled_norm(node, sum, 5, true), 6), lengths, sum};
}

AttributeProto real_attribute(const char* name, double value) {
  return {.name = name, .type = static_cast<std::int64_t>(AttributeType::real), .real = static_cast<float>(value)};
}

Value activated(const Node& node, Value x, std::span<const AttributeProto> parameters) {
  if (!node.has("activation")) return x;
  return node.apply(node.choice("activation", {"Relu", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Selu",
                                               "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"}),
                    {x}, parameters);
}

/// The standard operator of that name on the first three inputs.
Value unfused(const Node& node, std::string_view name) {
  Node plain = node.with_inputs({node.item(0), node.item(1), node.optional_item(2)});
  return find_operator("", name, kNewestOpset).convert(plain).front().elements;
}

Value fused_convolution(Node& node) {
  Value y = unfused(node, "Conv");
  if (const Value addend = node.optional_input(3)) y = y + of_shape(addend, y.shape(), "Z");
  const std::vector<double> given =
      node.has("activation_params") ? node.reals("activation_params") : std::vector<double>{};
  if (node.has("activation") && node.text("activation") == "Clip") {
    require_count(given.size(), 2, "activation_params");
    return clamp(y, given[0], given[1]);
  }
  std::vector<AttributeProto> parameters;
  if (!given.empty()) parameters.push_back(real_attribute("alpha", given[0]));
  if (given.size() > 1) parameters.push_back(real_attribute("beta", given[1]));
  return activated(node, y, parameters);
}

Value fused_gemm(Node& node) {
  std::vector<AttributeProto> parameters;
  for (const char* name : {"alpha", "beta", "gamma"}) {
    const std::string given = std::string("activation_") + name;
    if (node.has(given)) parameters.push_back(real_attribute(name, node.real(given)));
  }
  return activated(node, unfused(node, "Gemm"), parameters);
}

Value fused_matmul(Node& node) {
  const auto operand = [&](std::size_t index, std::string_view batch_flag, std::string_view flag) {
    Value x = node.input(index);
    if (node.flag(batch_flag)) x = moved_axis(of_least_rank(x, 3, "an input with a transposed batch"), 0, -2);
    return node.flag(flag) && x.rank() > 1 ? transposed_matrices(x) : x;
  };
  const Value y = matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  return node.real("alpha", 1) == 1 ? y : y * node.real("alpha");
}

/// The first `width` codes of each of the rows, one to a byte. In a byte the first is in the low bits.
Value unpacked(Value packed, std::int64_t rows, std::int64_t width, std::int64_t bits, std::string_view what) {
  const Tensor* bytes = packed.constant();
  if (bytes == nullptr) unsupported("{} is supported only as a constant", what);
  const std::int64_t per_byte = 8 / bits;
  const std::int64_t row_bytes = bytes->size() / rows;
  if (bytes->type() != DType::uint8 || bytes->size() % rows != 0 || row_bytes * per_byte < width) {
    invalid("{} must be uint8, with {} rows of at least {} codes", what, rows, width);
  }
  const Tensor codes(DType::uint8, {rows, width});
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::uint8_t* source = bytes->data<std::uint8_t>() + row * row_bytes;
    std::uint8_t* target = codes.data<std::uint8_t>() + row * width;
    for (std::int64_t at = 0; at < width; ++at)
      target[at] = (source[at * bits / 8] >> (at * bits % 8)) & ((1 << bits) - 1);
  }
  return ir::constant(packed.graph(), codes);
}

// Spelt as a DequantizeLinear in blocks is, so that the weights stay compressed.
Value matmul_of_codes(Node& node) {
  ir::Graph& graph = node.graph();
  const std::int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) unsupported("codes of {} bits are not supported", bits);
  if (node.flag("weight_prepacked")) unsupported("weights that are packed for one kind of GPU are not supported");
  const std::int64_t columns = node.positive("N");
  const std::int64_t depth = node.positive("K");
  const std::int64_t block = node.positive("block_size");
  const std::int64_t blocks = (depth - 1) / block + 1;
  const Value codes = unpacked(node.input(1), columns, depth, bits, "B");
  const Value block_of =
      node.optional_input(4) ? slice(flattened(node.input(4)), 0, 0, depth) : iota(graph, depth) / number(graph, block);
  const auto spread = [&](Value parts) {
    return cast(gather(reshape(parts, {columns, blocks}), {block_of}, 1), DType::float32);
  };
  Value zero = node.optional_input(3);
  if (zero && !is_float(zero.element())) zero = unpacked(zero, columns, blocks, bits, "zero_points");
  const Value steps = cast(codes, DType::float32) - (zero ? ir::Operand(spread(zero)) : ir::Operand(1 << (bits - 1)));
  const Value weights = cast(steps * spread(node.input(2)), node.input(0).element());
  return with_bias(node, matmul(node.input(0), transposed_matrices(weights)), 5);
}

// clang-format off
constexpr std::array kOperators{
    Operator{"BiasGelu", 1, gelu, kMicrosoft},
    Operator{"EmbedLayerNormalization", 1, embed_layer_norm, kMicrosoft},
    Operator{"FastGelu", 1, fast_gelu, kMicrosoft},
    Operator{"FusedConv", 1, fused_convolution, kMicrosoft},
    Operator{"FusedGemm", 1, fused_gemm, kMicrosoft},
    Operator{"FusedMatMul", 1, fused_matmul, kMicrosoft},
    Operator{"Gelu", 1, gelu, kMicrosoft},
    Operator{"MatMulNBits", 1, matmul_of_codes, kMicrosoft},
    Operator{"QuickGelu", 1, quick_gelu, kMicrosoft},
    Operator{"SimplifiedLayerNormalization", 1, simplified_norm},  // ONNX Runtime puts it in the default domain.
    Operator{"SkipLayerNormalization", 1, skip_layer_norm, kMicrosoft},
    Operator{"SkipSimplifiedLayerNormalization", 1, skip_simplified_norm, kMicrosoft},
};
// clang-format on

}  // namespace

Operators microsoft_operators() { return kOperators; }

}  // namespace ingot::onnx
