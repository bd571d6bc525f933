// Products of codes, products by compressed weights, and what surrounds them. Where a result is rounded to a code, the
// scales are powers of two, so that every order of the arithmetic gives the same code, ties included.
#include <cmath>
#include <random>

#include "backends/layers.h"
#include "base/dtype.h"
#include "ir/quantised.h"

namespace ingot::testing {
namespace {

using ir::Fn;
using ir::Value;

constexpr DType kE4m3 = DType::float8_e4m3fn;
constexpr std::array kSigns{DType::int8, DType::uint8};

/// Every code is as likely, but that those of float8 stay below 16.
Tensor random_codes(DType type, const Ints& shape, std::uint64_t seed) {
  Tensor codes(type, shape);
  std::mt19937_64 random(seed);
  for (std::uint8_t& code : std::span(codes.data<std::uint8_t>(), codes.size())) {
    code = type == kE4m3 ? random() % 0x58 | (random() & 0x80) : random() & (type == DType::int4 ? 0x0F : 0xFF);
  }
  return codes;
}

Value code_input(Model& m, DType type, const Shape& shape) {
  return m.input_of(type, shape, [type](const Ints& sizes, const Bindings&, std::uint64_t seed) {
    return random_codes(type, sizes, seed);
  });
}

Value code_weight(Model& m, DType type, const Ints& shape) {
  return ir::constant(m.graph, random_codes(type, shape, m.graph.nodes().size()));
}

DType weights_for(Value x) { return x.element() == kE4m3 ? kE4m3 : DType::int8; }

Value sums(Model& m, Value x, std::int64_t width) {
  return matmul(x, code_weight(m, weights_for(x), {x.dim(-1).constant(), width}), {.quantised = true});
}

Ints filter_shape(Value x, std::int64_t channels, const ir::Window& window, std::int64_t groups) {
  Ints shape = window.size;
  shape.insert(shape.begin(), channels);
  shape.push_back(x.dim(-1).constant() / groups);
  return shape;
}

Value sums(Model& m, Value x, std::int64_t channels, const ir::Window& window, std::int64_t groups = 1) {
  return conv(x, code_weight(m, weights_for(x), filter_shape(x, channels, window, groups)),
              {.window = window, .groups = groups, .quantised = true});
}

/// A constant of `number(i)` for its i-th element.
Value table(Model& m, DType type, const Ints& shape, const std::function<double(std::int64_t)>& number) {
  std::vector<double> numbers(element_count(shape));
  for (std::int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = number(i);
  return ir::constant(m.graph, converted(tensor_of_floats(DType::float64, shape, numbers), type));
}

/// Sums of some dozens of products as numbers of about 10, with an offset, a scale and a bias for each channel.
Value numbers(Model& m, Value y) {
  const Ints channels{y.dim(-1).constant()};
  const Value offset = table(m, DType::int32, channels, [](std::int64_t i) { return i * 977 % 4001 - 2000; });
  const Value scale = table(m, DType::float32, channels, [](std::int64_t i) { return std::exp2(-12 - i % 3); });
  const Value bias = table(m, DType::float32, channels, [](std::int64_t i) { return 0.25 * (i % 23 - 11); });
  return cast(y + offset, DType::float32) * scale + bias;
}

double zero_of(DType type) { return type == DType::uint8 ? 131 : -3; }
Value codes_of(Value x, DType type) { return ir::quantize(x * 4, zero_of(type), type); }
Value dequantised(Value codes) { return (cast(codes, DType::float32) - zero_of(codes.element())) * 0.25; }

void add_integer_product_cases(Cases& cases) {
  cases.add("quantised_matmul_awkward", kFloat32, [](Model& m) {
    m.output(sums(m, code_input(m, DType::uint8, {1, 1}), 1));
    m.output(sums(m, code_input(m, DType::int8, {7, 13}), 5));
    m.output(sums(m, code_input(m, DType::uint8, {13, 131}), 65));
    m.output(sums(m, code_input(m, DType::int8, {257, 48}), 273));
  });
  cases.add("quantised_matmul_dynamic_rows", kFloat32, [](Model& m) {
    const Shape shape{m.dim("batch", {2, 1, 0, 3}), m.dim("length", {16, 1, 4, 43}), 128};
    for (const DType type : kSigns) m.output(codes_of(numbers(m, sums(m, code_input(m, type, shape), 96)), type));
  });
  cases.add("quantised_matmul_of_views", kFloat32, [](Model& m) {
    m.output(sums(m, transpose(code_input(m, DType::int8, {32, 19}), {1, 0}), 48));
    m.output(sums(m, slice(code_input(m, DType::uint8, {3, 9, 70}), -1, 3, 64), 32));
  });
  // Pairs of such products pass 16 bits, and their sums the 24 that a float holds.
  cases.add("quantised_matmul_extremes", kFloat32, [](Model& m) {
    constexpr std::int64_t kDepth = 4096;
    const Value weights =
        table(m, DType::int8, {kDepth, 16}, [](std::int64_t i) { return i == 1 ? 0 : i % 2 * 255 - 128; });
    for (const DType type : kSigns) {
      Ints codes(2 * kDepth, type == DType::int8 ? 127 : 255);
      std::fill_n(codes.begin(), kDepth, type == DType::int8 ? -128 : 254);
      m.output(matmul(m.fixed_input(tensor_of_ints(type, {2, kDepth}, codes)), weights, {.quantised = true}));
    }
  });
  cases.add("quantised_conv_windows", kFloat32, [](Model& m) {
    const Dim batch = m.dim("batch", {2, 1});
    m.output(sums(m, code_input(m, DType::uint8, {batch, 9, 11, 32}), 80, window({3, 3}, 1, 1)));
    m.output(sums(m, code_input(m, DType::int8, {batch, 17, 14, 3}), 16, window({7, 7}, 2, 3)));
    m.output(sums(m, code_input(m, DType::int8, {batch, 7, 7, 64}), 33, window({1, 1}, 2)));
    m.output(sums(m, code_input(m, DType::int8, {batch, 3, 301, 2}), 9, window({2, 6}, 2, 7)));
    m.output(sums(m, code_input(m, DType::uint8, {batch, 4, 3, 5, 4}), 8, window({2, 3, 3}, 1, 1)));
    m.output(sums(m, code_input(m, DType::uint8, {batch, 23, 5}), 7, window({3}, 1, 2, 2)));
  });
  cases.add("quantised_conv_groups", kFloat32, [](Model& m) {
    for (const DType type : kSigns) {
      const Value x = code_input(m, type, {2, 7, 9, 24});
      m.output(numbers(m, sums(m, x, 51, window({3, 3}, 1, 1), 3)));
      m.output(codes_of(numbers(m, sums(m, x, 24, window({3, 3}, type == DType::int8 ? 1 : 2, 1), 24)), type));
    }
  });
  cases.add("quantised_e4m3", kFloat32, [](Model& m) {
    m.tolerance = 2e-3;  // Tensor cores keep about 14 bits of these sums.
    const Value x = ir::quantize(m.input({m.dim("rows", {19, 1}), 64}) * 4, 0, kE4m3);
    m.output(ir::map(Fn::gelu, {biased(m, sums(m, x, 48) * 0.01)}));
    m.output(sums(m, code_input(m, kE4m3, {2, 6, 5, 32}), 17, window({3, 3}, 1, 1)));
  });
}

void add_tail_cases(Cases& cases) {
  // Enough channels for a whole tile, a whole vector and a part of one.
  const auto product = [](Model& m) { return numbers(m, sums(m, code_input(m, DType::uint8, {2, 13, 64}), 88)); };
  cases.add("quantised_tail_to_floats", kFloats, [=](Model& m) {
    const auto narrow = [&] { return cast(product(m), m.type()); };
    m.output(ir::map(Fn::gelu, {narrow()}));
    m.output(min(max(narrow() + m.input({2, 13, 88}), -3), 6));
    const Value twice = narrow();
    m.output(twice * ir::map(Fn::sigmoid, {twice}));
  });
  cases.add("quantised_tail_to_codes", kFloat32, [=](Model& m) {
    m.output(codes_of(max(product(m), 0), DType::int8));
    m.output(codes_of(ir::map(Fn::abs, {product(m)}) / 0.5, DType::uint8));
    m.output(dequantised(codes_of(product(m), DType::uint8)));
    const Value odd =
        m.fixed_input(with_non_finite(tensor_of_floats(DType::float32, {88}, std::vector<double>(88, 0.5))));
    m.output(ir::quantize(product(m) * 16 + odd, 0, DType::uint8));
    m.output(cast(ir::quantize(product(m) * 16 + odd, 131, DType::uint8), DType::float32) + -131);
  });
  cases.add("quantised_tail_of_run_time_scales", kFloat32, [](Model& m) {
    const Value x = code_input(m, DType::uint8, {9, 48});
    const Value y = sums(m, x, 40) - sums(m, x, 1) * table(m, DType::int32, {40}, [](std::int64_t i) { return i - 9; });
    m.output(biased(m, cast(y + m.input_of(DType::int32, {40}), DType::float32) * m.input({}) * 1e-4));
  });
  cases.add("block_quantised_residual", kFloat32, [](Model& m) {
    for (const DType type : kSigns) {
      const Value x = code_input(m, type, {m.dim("batch", {2, 1}), 7, 7, 80});
      const Value narrow = codes_of(max(numbers(m, sums(m, x, 32, window({1, 1}))), 0), type);
      const Value padded = pad(narrow, {0, 1, 1, 0}, {0, 1, 1, 0}, zero_of(type));
      const Value wide = codes_of(numbers(m, sums(m, padded, 80, window({3, 3}))), type);
      m.output(codes_of(max(dequantised(wide) + dequantised(x), 0), type));
    }
  });
}

/// The codes of `x` in some hundred steps, as numbers. The Reshape keeps their decoding out of the kernel of `x`.
Value through_codes(Value x, double steps, DType type) {
  const Value codes = ir::quantize(cast(x, DType::float32) * steps, 0, type);
  return cast(ir::decoded(reshape(codes, {x.size()})), DType::float32);
}

// Where the sums before them are not exact, a few codes differ by a step.
void add_producer_cases(Cases& cases) {
  constexpr std::array kHalves{DType::float16, DType::bfloat16};
  const std::span half = std::span(kHalves).first(1);
  cases.add("quantised_stores_of_sixteen", kFloat32, [](Model& m) {
    const Value x = code_input(m, DType::uint8, {2, 9, 5, 128});
    const Value y = numbers(m, sums(m, x, 128, window({1, 1})));
    m.output(reshape(codes_of(max(y + dequantised(code_weight(m, DType::uint8, {2, 9, 5, 128})), 0), DType::uint8),
                     {90, 128}));
    m.output(codes_of(numbers(m, sums(m, code_input(m, DType::int8, {67, 1024}), 192)), DType::int8));
  });
  cases.add("quantised_attention", half, [](Model& m) {
    m.tolerance = 1e-2;
    const Shape queries{m.dim("batch", {2, 1}), m.dim("queries", {67, 1}), 3, 64};
    const Value keys = m.input({queries[0], 70, 3, 64});
    const Value y = attention(m.input(queries), keys, m.input({queries[0], 70, 3, 40}), {}, {.scale = 0.125});
    m.output(through_codes(y * m.weight({3, 40}), 100, DType::int8));
  });
  cases.add("block_quantised_encoder", half, [](Model& m) {
    m.tolerance = 3e-2;  // A code of float8 that differs is off by up to an eighth.
    const Dim length = m.dim("length", {75, 3});
    const Value x = biased(m, norm(m.input({2, length, 128}), {.axes = {2}, .epsilon = 1e-5}));
    const auto codes = [](Value value) { return ir::quantize(cast(value, DType::float32) * 2, 0, kE4m3); };
    const auto product = [&](Value value) { return cast(sums(m, value, 128) * 0.01, m.type()); };
    const Value heads = reshape(product(codes(x)), {2, length, 2, 64});
    const Value attended = codes(attention(heads, heads, heads, {}, {.scale = 0.02}));
    m.output(product(reshape(attended, {2, length, 128})) + x);
  });
  cases.add("quantised_norm", kFloats, [](Model& m) {
    m.tolerance = 1e-2;
    for (const std::int64_t width : {768, 13, 1}) {
      const Value y = biased(m, norm(m.input({5, width}), {.axes = {1}, .epsilon = 1e-5}));
      m.output(y);
      m.output(through_codes(y, 30, DType::int8));
    }
  });
}

void add_conversion_cases(Cases& cases) {
  cases.add("quantised_conversions", kFloat32, [](Model& m) {
    std::vector<double> steps{1e30, -1e30, -0.0, 448, 464, 465, 0x1p-10, 0x1.8p-9, 0x1.fp-7, 1e-40};
    for (int i = -601; i < 600; ++i) steps.insert(steps.end(), {i * 0.5, i * 0x1p-8, i * 0.013});
    const Value x = m.fixed_input(with_non_finite(tensor_of_floats(DType::float32, {std::ssize(steps)}, steps)));
    m.output(cast(ir::quantize(x, 0, kE4m3), DType::uint8));
    for (const DType type : kSigns) {
      m.output(ir::quantize(x, zero_of(type), type));
      m.output(dequantised(code_input(m, type, {5, 67})));
      m.output(max(code_input(m, type, {67}), zero_of(type)));
    }
  });
  cases.add("quantised_image_and_pool", kFloat32, [](Model& m) {
    for (const DType type : kSigns) {
      m.output(pad(ir::to_channels_last(codes_of(m.input({2, 3, 9, 21}) * 16, type)), {0, 3, 3, 0}, {0, 3, 2, 0}, 7.0));
      const Value pooled = window_reduce(code_input(m, type, {2, 9, 13, 83}),
                                         {.reduction = ir::Reduction::max, .window = window({3, 3}, 2, 1)});
      m.output(type == DType::int8 ? pooled : dequantised(pooled));
    }
  });
}

Value scales(Model& m, const Ints& shape, DType codes) {
  const double unit = codes == DType::int4 ? 1e-3 : 1e-4;
  return table(m, m.type(), shape, [=](std::int64_t i) { return unit * static_cast<double>(5 + i * 7 % 11); });
}

void add_compressed_cases(Cases& cases) {
  for (const DType type : {DType::int8, DType::int4}) {
    const std::string name = "quantised_weights_" + std::string(name_of(type));
    const auto product = [type](Model& m, Value x, std::int64_t width, const Ints& blocks) {
      return matmul(x, code_weight(m, type, {x.dim(-1).constant(), width}), {.quantised = true},
                    scales(m, blocks, type));
    };
    cases.add(name + "_matmul", kFloats, [=](Model& m) {
      const Value x = m.input({m.dim("rows", {1, 2, 5, 13, 75, 0}), 448});
      m.output(max(biased(m, product(m, x, 448, {1, 448})) + x, 0));
      m.output(ir::map(Fn::gelu, {biased(m, product(m, x, 72, {7, 72}))}));
    });
    cases.add(name + "_awkward", kFloats, [=](Model& m) {
      m.output(product(m, m.input({1, 13}), 5, {1, 1}));
      m.output(biased(m, product(m, m.input({2, 7, 33}), 65, {11, 5})));
    });
    cases.add(name + "_beside_nan", kFloats, [=](Model& m) {
      m.output(product(m, m.fixed_input(with_non_finite(random_tensor(m.type(), {9, 40}, 1))), 8, {5, 8}));
    });
    cases.add(name + "_conv", kFloats, [=](Model& m) {
      const Value x = m.input({2, 5, 6, 32});
      const auto convolved = [&](std::int64_t channels, std::int64_t groups, const Ints& blocks) {
        const ir::Window taps = window({3, 3}, 1, 1);
        return conv(x, code_weight(m, type, filter_shape(x, channels, taps, groups)),
                    {.window = taps, .groups = groups, .quantised = true}, scales(m, blocks, type));
      };
      m.output(biased(m, convolved(40, 1, {40, 1, 1, 1})));
      m.output(convolved(36, 2, {36, 3, 1, 2}));
      m.output(convolved(32, 32, {32, 1, 1, 1}));
    });
  }
}

}  // namespace

void add_large_quantised_cases(Cases& cases) {
  cases.add("quantised_product", kFloat32, [](Model& m) {
    m.output(codes_of(numbers(m, sums(m, code_input(m, DType::int8, {9001, 144}), 392)), DType::int8));
  });
  cases.add("quantised_product_of_whole_runs", kFloat32, [](Model& m) {
    m.output(codes_of(numbers(m, sums(m, code_input(m, DType::uint8, {9001, 400}), 768)), DType::uint8));
  });
  cases.add("quantised_product_of_few_rows", kFloat32,
            [](Model& m) { m.output(sums(m, code_input(m, DType::uint8, {67, 4112}), 200)); });
  cases.add("quantised_e4m3_product", kFloat32, [](Model& m) {
    m.tolerance = 2e-3;  // Tensor cores keep about 14 bits of these sums.
    m.output(sums(m, code_input(m, kE4m3, {4099, 528}), 384));
  });
  cases.add("quantised_convolution", kFloat32, [](Model& m) {
    m.output(sums(m, code_input(m, DType::uint8, {7, 41, 37, 80}), 72, window({3, 3}, 1, 1)));
  });
  cases.add("quantised_product_of_odd_sizes", kFloat32,
            [](Model& m) { m.output(sums(m, code_input(m, DType::int8, {m.dim("rows", {5, 9001}), 131}), 261)); });
  cases.add("quantised_weights", std::array{DType::bfloat16}, [](Model& m) {
    const Value weights = code_weight(m, DType::int4, {1056, 520});
    m.output(matmul(m.input({m.dim("rows", {67, 2200}), 1056}), weights, {.quantised = true},
                    scales(m, {33, 520}, DType::int4)));
  });
}

void add_quantised_cases(Cases& cases) {
  add_integer_product_cases(cases);
  add_tail_cases(cases);
  add_producer_cases(cases);
  add_conversion_cases(cases);
  add_compressed_cases(cases);
}

}  // namespace ingot::testing
