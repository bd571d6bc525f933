// MatMul, convolutions, attention, and whole layers made of them.
#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/layers.h"

namespace ingot::testing {
namespace {

using ir::Fn;
using ir::Value;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kTf32Tolerance = 2e-3;

struct Tail {
  const char* name;
  Value (*apply)(Model&, Value);
};

constexpr std::array kTails{
    Tail{"bias", biased},
    Tail{"relu", [](Model&, Value y) { return max(y, 0); }},
    Tail{"bias_relu", [](Model& m, Value y) { return max(biased(m, y), 0); }},
    Tail{"bias_gelu", [](Model& m, Value y) { return ir::map(Fn::gelu, {biased(m, y)}); }},
    Tail{"bias_gelu_tanh", [](Model& m, Value y) { return ir::map(Fn::gelu_tanh, {biased(m, y)}); }},
    Tail{"bias_silu", [](Model& m, Value y) { return ir::map(Fn::silu, {biased(m, y)}); }},
    Tail{"bias_sigmoid", [](Model& m, Value y) { return ir::map(Fn::sigmoid, {biased(m, y)}); }},
    Tail{"bias_clip", [](Model& m, Value y) { return min(max(biased(m, y), -0.5), 1); }},
    Tail{"bias_residual", [](Model& m, Value y) { return m.input(y.shape()) + biased(m, y); }},
    Tail{"bias_residual_relu", [](Model& m, Value y) { return max(biased(m, y) + m.input(y.shape()), 0); }},
    Tail{"relu_residual", [](Model& m, Value y) { return max(y, 0) + m.input(y.shape()); }},
    Tail{"scale_gate",
         [](Model& m, Value y) { return y * 0.5 * m.weight({y.dim(-1).constant()}) * m.input(y.shape()); }},
    Tail{"reversed_operands", [](Model& m, Value y) { return 1 / (abs(m.input(y.shape()) - y) + 1); }},
    Tail{"result_used_twice", [](Model&, Value y) { return y * ir::map(Fn::tanh, {y}); }},
    Tail{"cast", [](Model& m, Value y) { return cast(biased(m, y), DType::float16); }},
};

void add_matmul_shape_cases(Cases& cases) {
  const std::vector<std::array<std::int64_t, 3>> sizes{{1, 1, 1},      {1, 512, 1000}, {7, 13, 5},     {17, 33, 65},
                                                       {128, 384, 96}, {197, 64, 200}, {33, 1537, 72}, {300, 8, 1},
                                                       {0, 8, 8},      {5, 0, 9}};
  for (const auto& size : sizes) {
    const std::string name = std::to_string(size[0]) + "x" + std::to_string(size[1]) + "x" + std::to_string(size[2]);
    cases.add("matmul_" + name, kFloats, [size](Model& m) {
      const Value x = m.input({size[0], size[1]});
      m.output(linear(m, x, size[2]), "by_weight");
      m.output(matmul(x, m.input({size[1], size[2]})), "by_input");
    });
  }
  cases.add("matmul_dynamic_rows", kFloats, [](Model& m) {
    const Value x = m.input({m.dim("batch", {2, 1, 0, 3, 1}), m.dim("length", {16, 1, 4, 43, 7}), 128});
    m.output(linear(m, ir::map(Fn::gelu, {linear(m, x, 256)}), 128) + x);
  });
  cases.add("matmul_all_dynamic", kFloats, [](Model& m) {
    const Dim depth = m.dim("depth", {32, 1, 67, 0});
    m.output(
        matmul(m.input({m.dim("rows", {8, 1, 29, 3}), depth}), m.input({depth, m.dim("columns", {16, 3, 71, 2})})));
  });
}

void add_matmul_layout_cases(Cases& cases) {
  cases.add("matmul_batched", kFloats, [](Model& m) {
    const Dim batch = m.dim("batch", {2, 1, 5});
    m.output(matmul(m.input({batch, 3, 19, 24}), m.input({batch, 3, 24, 21})) * 0.25);
    m.output(biased(m, matmul(m.input({batch, 4, 9, 16}), m.weight({1, 4, 16, 40}))));
  });
  cases.add("matmul_broadcast", kFloats, [](Model& m) {
    m.output(matmul(m.input({3, 1, 8, 16}), m.input({1, 5, 16, 24})));
    m.output(matmul(m.weight({10, 33}), m.input({4, 33, 7})));
  });
  cases.add("matmul_of_vectors", kFloats, [](Model& m) {
    m.output(matmul(m.input({6, 9, 31}), m.input({31})));
    m.output(matmul(m.input({31}), m.input({31, 12})));
  });
  cases.add("matmul_transposed", kFloats, [](Model& m) {
    const Value x = m.input({24, 40});
    m.output(matmul(x, transpose(x, {1, 0})));
    m.output(matmul(transpose(x, {1, 0}), m.input({24, 17})));
    m.output(matmul(x, transpose(m.weight({56, 40}), {1, 0})));
  });
  cases.add("matmul_of_heads", kFloats, [](Model& m) {
    const Dim length = m.dim("length", {16, 1, 37});
    const Value q = transpose(m.input({2, length, 3, 32}), {0, 2, 1, 3});
    m.output(matmul(q, transpose(m.input({2, length, 3, 32}), {0, 2, 3, 1})));
  });
  cases.add("matmul_of_slices", kFloats, [](Model& m) {
    const Dim batch = m.dim("batch", {4, 1, 9});
    const Value x = m.input({batch, 5, 64});
    m.output(ir::map(Fn::tanh, {linear(m, reshape(slice(x, 1, 0, 1), {batch, 64}), 48)}));
    m.output(project(m, slice(x, 2, 3, 24), 16));
    m.output(project(m, slice(x, 1, 1, 3), 16));
    m.output(project(m, slice(x, 2, 63, 32, -2), 16));
  });
  cases.add("matmul_whose_weight_is_used_twice", kFloats, [](Model& m) {
    const Value weight = m.weight({32, 32}, 0.25);
    m.output(matmul(m.input({32, 32}), weight) + weight);
    m.output(matmul(weight, weight));
  });
}

void add_convolution_shape_cases(Cases& cases) {
  struct Variant {
    const char* name;
    Shape input;
    std::int64_t channels;
    ir::Window window;
    std::int64_t groups = 1;
  };
  const std::vector<Variant> variants{
      {"1x1", {2, 14, 14, 64}, 96, window({1, 1})},
      {"1x1_strided", {2, 15, 14, 32}, 64, window({1, 1}, 2)},
      {"1x1_padded", {1, 5, 5, 8}, 8, window({1, 1}, 1, 2)},
      {"1x1_of_one_pixel", {3, 1, 1, 96}, 4, window({1, 1})},
      {"padded_past_the_window", {1, 4, 4, 32}, 32, window({3, 3}, 2, 5), 2},
      {"3x3", {2, 14, 14, 32}, 64, window({3, 3}, 1, 1)},
      {"3x3_deep", {1, 7, 7, 160}, 80, window({3, 3}, 1, 1)},
      {"3x3_wide", {1, 29, 30, 64}, 40, window({3, 3}, 1, 1)},
      {"3x3_unpadded", {3, 13, 20, 36}, 33, window({3, 3})},
      {"3x3_strided", {1, 17, 16, 24}, 40, window({3, 3}, 2, 1)},
      {"3x3_dilated", {1, 13, 13, 16}, 16, window({3, 3}, 1, 2, 2)},
      {"3x3_of_one_pixel", {2, 1, 1, 16}, 8, window({3, 3}, 1, 1)},
      {"7x7_stem", {2, 32, 32, 3}, 64, window({7, 7}, 2, 3)},
      {"patches", {2, 32, 48, 3}, 48, window({16, 16}, 16)},
      {"primes", {3, 11, 13, 7}, 17, window({3, 5}, 1, 1)},
      {"one_channel", {1, 9, 9, 1}, 1, window({3, 3})},
      {"uneven", {1, 12, 15, 8}, 16, {{3, 2}, {2, 1}, {1, 3}, {0, 2}, {1, 0}}},
      {"grouped", {2, 9, 9, 32}, 48, window({3, 3}, 1, 1), 4},
      {"grouped_evenly", {2, 9, 7, 104}, 104, window({3, 3}, 2, 1), 13},
      {"grouped_widely", {1, 11, 13, 120}, 120, window({3, 3}), 5},
      {"grouped_1x1", {1, 6, 6, 15}, 21, window({1, 1}), 3},
      {"depthwise", {2, 14, 14, 96}, 96, window({3, 3}, 1, 1), 96},
      {"depthwise_5x5_strided", {1, 15, 17, 40}, 40, window({5, 5}, 2, 2), 40},
      {"depthwise_dilated", {1, 9, 10, 19}, 19, window({3, 3}, 1, 2, 2), 19},
      {"depthwise_multiplied", {1, 8, 8, 6}, 12, window({3, 3}, 1, 1), 6},
      {"depthwise_1d", {2, 37, 24}, 24, window({7}, 1, 3), 24},
      {"1d", {2, 50, 16}, 24, window({5}, 2, 2)},
      {"3d", {1, 5, 6, 7, 8}, 16, window({3, 3, 3}, 1, 1)},
  };
  for (const Variant& variant : variants) {
    cases.add(std::string("conv_") + variant.name, kFloats, [variant](Model& m) {
      const Value x = m.input(variant.input);
      m.output(max(biased(m, convolve(m, x, variant.channels, variant.window, variant.groups)), 0));
    });
  }
}

void add_conv_transpose_cases(Cases& cases) {
  const auto add = [&](const std::string& name, const ir::Window& window, std::int64_t groups) {
    cases.add("conv_transpose_" + name, kFloats, [=](Model& m) {
      Shape shape{m.dim("batch", {2, 1}), m.dim("height", {6, 9}), 7, 16};
      if (window.size.size() == 1) shape.erase(shape.begin() + 2);
      const Value x = m.input(shape);
      m.output(biased(m, conv_transpose(x, filters(m, x, 24, window, groups), {.window = window, .groups = groups})));
      m.may_fall_back = true;
    });
  };
  add("2x2", window({2, 2}, 2), 1);
  add("4x4", window({4, 4}, 2, 1), 1);
  add("grouped_dilated", window({3, 3}, 1, 1, 2), 4);
  add("extended", {{3, 3}, {2, 2}, {1, 1}, {1, 0}, {0, -1}}, 1);
  add("extended_far", {{2, 2}, {2, 2}, {1, 1}, {0, 0}, {-3, -2}}, 1);
  add("shifted", {{3, 3}, {2, 2}, {1, 1}, {-1, 0}, {0, 1}}, 1);
  add("cropped", {{2, 2}, {3, 3}, {1, 1}, {4, 2}, {3, 5}}, 1);
  add("strided_dilated", window({3, 3}, 2, 1, 2), 8);
  add("1d", window({5}, 3, 1), 1);
}

struct Heads {
  Dim batch = 2;
  Dim queries = 33;
  Dim keys = 33;
  std::int64_t count = 2;
  std::int64_t shared = count;
  std::int64_t size = 64;
  std::int64_t value_size = size;
};

void attend(Model& m, const Heads& heads, Value bias = {}, ir::op::Attention attention = {}) {
  const Value q = m.input({heads.batch, heads.queries, heads.count, heads.size});
  const Value k = m.input({heads.batch, heads.keys, heads.shared, heads.size});
  const Value v = m.input({heads.batch, heads.keys, heads.shared, heads.value_size});
  attention.scale = 2 * inverse_root(heads.size);
  m.output(ir::attention(q, k, v, bias, attention));
}

/// Takes Q, K and V out of one [batch, length, 3 * heads * size], as after a merged projection.
Value attend_merged(Value qkv, std::int64_t heads, Value bias) {
  const std::int64_t width = qkv.dim(2).constant() / 3;
  const auto part = [&](std::int64_t index) {
    return reshape(slice(qkv, 2, index * width, width), {qkv.dim(0), qkv.dim(1), heads, width / heads});
  };
  const Value result = ir::attention(part(0), part(1), part(2), bias, {.scale = inverse_root(width / heads)});
  return reshape(result, {qkv.dim(0), qkv.dim(1), width});
}

/// Minus infinity on about half of the elements, else 0.
Value mask(Model& m, const Shape& shape) {
  return select(m.input_of(DType::boolean, shape), ir::scalar(m.graph, m.type(), 0), -kInfinity);
}

void add_attention_mask_cases(Cases& cases) {
  const std::vector<std::pair<const char*, Shape>> biases{{"keys", {2, 1, 1, 40}},
                                                          {"pairs", {1, 1, 33, 40}},
                                                          {"heads", {1, 2, 33, 40}},
                                                          {"full", {2, 2, 33, 40}},
                                                          {"queries", {2, 1, 33, 1}}};
  for (const auto& bias : biases) {
    cases.add(std::string("attention_bias_of_") + bias.first, kFloats,
              [bias](Model& m) { attend(m, {.keys = 40}, m.input(bias.second)); });
  }
  cases.add("attention_wide_bias", std::array{DType::float16},
            [](Model& m) { attend(m, {}, m.input_of(DType::float32, {2, 1, 33, 33})); });
  cases.add("attention_broadcast_bias", kFloats,
            [](Model& m) { attend(m, {}, broadcast_to(m.input({2, 1, 1, 33}), {2, 1, 33, 33})); });
  cases.add("attention_causal", kFloats, [](Model& m) {
    attend(m, {.batch = 1, .queries = 131, .keys = 131}, {}, {.causal = true});
    attend(m, {.queries = 5, .keys = 70}, m.input({2, 1, 1, 70}), {.causal = true});
    attend(m, {.queries = 20, .keys = 9}, {}, {.causal = true, .zero_masked_rows = true});
  });
  cases.add("attention_masked_keys", kFloats, [](Model& m) { attend(m, {.keys = 150}, mask(m, {2, 1, 1, 150})); });
  // A running softmax meets whole blocks of minus infinity before the first key that counts.
  cases.add("attention_masked_start", kFloats, [](Model& m) {
    std::vector<double> bias(200, 0);
    std::fill_n(bias.begin(), 140, -kInfinity);
    attend(m, {.keys = 200}, m.fixed_input(tensor_of_floats(m.type(), {1, 1, 1, 200}, bias)));
  });
  cases.add("attention_masked_rows", kFloats, [](Model& m) {
    const Value bias = mask(m, {2, 1, 33, 1}) + m.input({2, 1, 1, 33});
    attend(m, {}, bias, {.zero_masked_rows = true});
    attend(m, {}, bias);
  });
  // Exporters mask with the lowest finite number, and a row of those attends to all keys alike.
  cases.add("attention_lowest_mask", kFloats, [](Model& m) {
    const Value lowest = ir::scalar(m.graph, DType::float32, std::numeric_limits<float>::lowest());
    attend(m, {}, select(m.input_of(DType::boolean, {2, 1, 33, 1}), 0, broadcast_to(lowest, {2, 1, 33, 33})),
           {.zero_masked_rows = true});
  });
}

}  // namespace

void add_matmul_cases(Cases& cases) {
  add_matmul_shape_cases(cases);
  add_matmul_layout_cases(cases);
  for (const Tail& tail : kTails) {
    cases.add(std::string("matmul_then_") + tail.name, kFloats,
              [tail](Model& m) { m.output(tail.apply(m, project(m, m.input({2, 19, 64}), 72))); });
  }
  cases.add("matmul_then_relu_non_finite", kFloats, [](Model& m) {
    m.output(max(linear(m, m.fixed_input(with_non_finite(random_tensor(m.type(), {16, 32}, 1))), 24), 0));
  });
  cases.add("matmul_tf32", kFloat32, [](Model& m) {
    m.output(biased(m, matmul(m.input({65, 128}), m.weight({128, 96}), {.tf32 = true})));
    m.tolerance = kTf32Tolerance;
  });
  cases.add("matmul_rare_type", std::array{DType::float64, DType::int32, DType::bfloat16}, [](Model& m) {
    m.output(linear(m, m.input({9, 24}), 16));
    m.may_fall_back = true;
  });
}

void add_convolution_cases(Cases& cases) {
  add_convolution_shape_cases(cases);
  add_conv_transpose_cases(cases);
  for (const Tail& tail : kTails) {
    cases.add(std::string("conv_then_") + tail.name, kFloats, [tail](Model& m) {
      m.output(tail.apply(m, convolve(m, m.input({2, 7, 9, 16}), 24, window({3, 3}, 1, 1))));
    });
  }
  cases.add("conv_depthwise_then_residual_silu", kFloats, [](Model& m) {
    const Value x = m.input({2, 7, 9, 24});
    m.output(ir::map(Fn::silu, {biased(m, convolve(m, x, 24, window({3, 3}, 1, 1), 24)) + x}));
  });
  cases.add("conv_then_relu_non_finite", kFloats, [](Model& m) {
    const Value x = m.fixed_input(with_non_finite(random_tensor(m.type(), {1, 9, 9, 16}, 1)));
    m.output(max(biased(m, convolve(m, x, 16, window({3, 3}, 1, 1))), 0));
  });
  cases.add("conv_dynamic", kFloats, [](Model& m) {
    const Value x =
        m.input({m.dim("batch", {2, 1, 0, 3}), m.dim("height", {8, 1, 4, 13}), m.dim("width", {8, 2, 4, 21}), 16});
    const Value y = max(biased(m, convolve(m, x, 32, window({3, 3}, 2, 1))), 0);
    m.output(convolve(m, convolve(m, y, 32, window({3, 3}, 1, 1), 32), 24, window({1, 1})));
  });
  cases.add("conv_padded_to_fit", kFloats, [](Model& m) {
    const Dim height = m.dim("height", {8, 9, 2});
    m.output(convolve(m, m.input({1, height, 6, 8}), 8, {{3, 3}, {2, 1}, {1, 1}, {mod(height, 2), 1}, {1, 1}}));
  });
  cases.add("conv_grouped_dynamic", kFloats, [](Model& m) {
    const Value x = m.input({m.dim("batch", {1, 4, 2}), m.dim("height", {14, 1, 33}), m.dim("width", {14, 2, 5}), 64});
    m.output(max(biased(m, convolve(m, x, 64, window({3, 3}, 1, 1), 4)) + x, 0));
  });
  cases.add("conv_by_input", kFloats, [](Model& m) {
    const Value x = m.input({2, 8, 8, 8});
    m.output(conv(x, m.input({24, 3, 3, 8}), {.window = window({3, 3}, 1, 1)}));
    m.output(conv(x, m.input({8, 3, 3, 1}), {.window = window({3, 3}, 1, 1), .groups = 8}));
  });
  cases.add("conv_channels_first", kFloats, [](Model& m) {
    const Value x = to_channels_last(m.input({m.dim("batch", {1, 3}), 3, 20, 20}));
    m.output(to_channels_first(biased(m, convolve(m, x, 32, window({3, 3}, 2, 1)))));
  });
  cases.add("conv_tf32", kFloat32, [](Model& m) {
    m.output(conv(m.input({2, 9, 9, 32}), m.weight({32, 3, 3, 32}), {.window = window({3, 3}), .tf32 = true}));
    m.tolerance = kTf32Tolerance;
  });
}

void add_attention_cases(Cases& cases) {
  cases.add("attention_with_keys_that_may_broadcast", kFloats, [](Model& m) {
    const Dim batch = m.dim("batch", {3, 3});
    const Value memory = broadcast_to(m.input({m.dim("memories", {3, 1}), 20, 2, 32}), {batch, 20, 2, 32});
    m.output(attention(m.input({batch, 9, 2, 32}), memory, memory, {}, {.scale = 0.2}));
  });
  cases.add("attention_causal_with_left_padding", kFloats, [](Model& m) {
    std::vector<double> mask(150);
    std::fill_n(mask.begin(), 5, std::numeric_limits<float>::lowest());
    const Value x = m.input({1, 150, 2, 32});
    const Value bias = m.fixed_input(tensor_of_floats(DType::float32, {1, 1, 1, 150}, mask));
    m.output(attention(x, x, x, bias, {.scale = 0.2, .causal = true}));
  });
  for (const std::int64_t size : {5, 32, 64, 80, 128}) {
    cases.add("attention_heads_of_" + std::to_string(size), kFloats,
              [size](Model& m) { attend(m, {.queries = 67, .keys = 67, .size = size}); });
  }
  cases.add("attention_whole_tiles", kFloats, [](Model& m) { attend(m, {.batch = 1, .queries = 128, .keys = 256}); });
  cases.add("attention_one_query", kFloats, [](Model& m) { attend(m, {.queries = 1, .keys = 517}); });
  cases.add("attention_grouped_heads", kFloats, [](Model& m) {
    attend(m, {.count = 6, .shared = 2, .size = 32});
    attend(m, {.count = 3, .shared = 1, .size = 32}, m.input({1, 3, 33, 33}));
  });
  cases.add("attention_other_value_size", kFloats, [](Model& m) { attend(m, {.size = 64, .value_size = 24}); });
  cases.add("attention_dynamic", kFloats, [](Model& m) {
    const Heads heads{m.dim("batch", {2, 1, 0, 1, 3}), m.dim("queries", {16, 1, 4, 129, 7}),
                      m.dim("keys", {16, 1, 4, 65, 197})};
    attend(m, heads, m.input({heads.batch, 1, 1, heads.keys}));
  });
  cases.add("attention_merged", kFloats, [](Model& m) {
    const Dim batch = m.dim("batch", {2, 1, 1});
    const Dim length = m.dim("length", {32, 1, 77});
    m.output(attend_merged(m.input({batch, length, 3 * 3 * 32}), 3, m.input({batch, 1, length, length})));
  });
  cases.add("attention_heads_first", kFloats, [](Model& m) {
    const auto operand = [&] { return transpose(m.input({2, 3, 41, 64}), {0, 2, 1, 3}); };
    const Value q = operand();
    const Value k = transpose(m.input({2, 3, 64, 41}), {0, 3, 1, 2});
    m.output(transpose(attention(q, k, operand(), {}, {.scale = 0.125}), {0, 2, 1, 3}));
  });
  cases.add("attention_tf32", kFloat32, [](Model& m) {
    attend(m, {}, {}, {.tf32 = true});
    m.tolerance = kTf32Tolerance;
  });
  add_attention_mask_cases(cases);
}

void add_large_cases(Cases& cases) {
  constexpr std::array kHalves{DType::float16, DType::bfloat16};
  const std::span half = std::span(kHalves).first(1);
  cases.add("product", kHalves, [](Model& m) {
    m.output(ir::map(Fn::gelu, {linear(m, m.input({9001, 136}), 392)}) + m.input({9001, 392}));
  });
  cases.add("deep_product", half, [](Model& m) { m.output(linear(m, m.input({4099, 1032}), 384)); });
  cases.add("deep_product_of_few_rows", kHalves, [](Model& m) { m.output(linear(m, m.input({67, 4104}), 200)); });
  cases.add("narrow_product", half, [](Model& m) { m.output(max(linear(m, m.input({70001, 24}), 40), 0)); });
  cases.add("product_that_grows", half,
            [](Model& m) { m.output(linear(m, m.input({m.dim("rows", {3, 700, 33000}), 72}), 104)); });
  cases.add("convolution", half, [](Model& m) {
    m.output(max(biased(m, convolve(m, m.input({7, 41, 37, 40}), 136, window({3, 3}, 1, 1))), 0));
  });
  cases.add("scaled_convolution", half, [](Model& m) {
    const Value x = m.input({9, 57, 53, 136}) * m.input({9, 1, 1, 136});
    m.output(max(biased(m, convolve(m, x, 40, window({1, 1}))), 0));
  });
  cases.add("first_convolution", half,
            [](Model& m) { m.output(convolve(m, m.input({5, 161, 150, 3}), 32, window({7, 7}, 2, 3))); });
  for (const std::int64_t depth : {40, 128}) {
    cases.add("attention_" + std::to_string(depth), half, [depth](Model& m) {
      m.output(attention(m.input({2, 577, 8, depth}), m.input({2, 641, 2, depth}), m.input({2, 641, 2, depth}),
                         m.input({2, 1, 1, 641}), {.scale = inverse_root(depth), .causal = depth == 128}));
    });
  }
}

void add_block_cases(Cases& cases) {
  cases.add("block_residual", kFloats, [](Model& m) {
    const Value image = to_channels_last(m.input({m.dim("batch", {1, 3}), 3, 32, 32}));
    const Value stem = max(biased(m, convolve(m, image, 64, window({7, 7}, 2, 3))), 0);
    const Value x = window_reduce(stem, {.window = window({3, 3}, 2, 1)});
    Value y = max(biased(m, convolve(m, x, 32, window({1, 1}))), 0);
    y = max(biased(m, convolve(m, y, 32, window({3, 3}, 1, 1))), 0);
    y = max(biased(m, convolve(m, y, 64, window({1, 1}))) + x, 0);
    m.output(linear(m, reshape(reduce(y, ir::Reduction::mean, {1, 2}), {y.dim(0), 64}), 10));
  });
  cases.add("block_inverted", kFloats, [](Model& m) {
    const auto silu = [&](Value value) { return ir::map(Fn::silu, {biased(m, value)}); };
    const Value x = m.input({2, 14, 14, 24});
    const Value y = silu(convolve(m, silu(convolve(m, x, 144, window({1, 1}))), 144, window({5, 5}, 1, 2), 144));
    const Value squeezed = silu(convolve(m, reduce(y, ir::Reduction::mean, {1, 2}), 6, window({1, 1})));
    const Value gate = ir::map(Fn::sigmoid, {biased(m, convolve(m, squeezed, 144, window({1, 1})))});
    m.output(biased(m, convolve(m, y * gate, 24, window({1, 1}))) + x);
  });
  cases.add("block_branches", kFloats, [](Model& m) {
    const auto layer = [&](Value x, std::int64_t size) {
      return max(biased(m, convolve(m, x, 16, window({size, size}, 1, size / 2))), 0);
    };
    Value x = layer(m.input({m.dim("batch", {1, 0, 3}), 13, 13, 16}), 1);
    for (int block = 0; block < 2; ++block) {
      const Value pooled = window_reduce(x, {.window = window({3, 3}, 1, 1)});
      x = layer(ir::concat({layer(x, 1), layer(layer(layer(x, 1), 3), 3), layer(pooled, 1)}, 3), 1);
    }
    m.output(layer(x, 3));
    m.output(layer(layer(x, 1), 1));
  });
  cases.add("block_encoder", kFloats, [](Model& m) {
    const auto normal = [&](Value value) { return biased(m, norm(value, {.axes = {2}, .epsilon = 1e-12})); };
    const Dim batch = m.dim("batch", {1, 3, 2});
    const Dim length = m.dim("length", {32, 1, 45});
    const Value x = m.input({batch, length, 128});
    const Value y = normal(linear(m, attend_merged(linear(m, x, 384), 2, m.input({batch, 1, 1, length})), 128) + x);
    m.output(normal(linear(m, ir::map(Fn::gelu, {linear(m, y, 256)}), 128) + y));
  });
}

}  // namespace ingot::testing
