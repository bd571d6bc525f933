// Products with a head, with a result that is stored elsewhere, and the gates of squeeze-and-excitation.
#include "backends/layers.h"

namespace ingot::testing {
namespace {

using ir::Fn;
using ir::Value;

constexpr std::array kHalf{DType::float16};
constexpr std::array kHalves{DType::float16, DType::bfloat16};

void add_head_cases(Cases& cases) {
  cases.add("head_that_scales", kHalves, [](Model& m) {
    const Dim batch = m.dim("batch", {2, 1, 0, 5});
    m.output(biased(m, convolve(m, m.input({batch, 7, 5, 200}) * m.input({batch, 1, 1, 200}), 40, window({1, 1}))));
  });
  // The head is not zero at zero, so it must not be computed in the padding.
  cases.add("head_before_padding", kHalf, [](Model& m) {
    m.output(convolve(m, max(biased(m, m.input({1, 9, 11, 24})), 0.5), 16, window({3, 3}, 2, 1)));
  });
  cases.add("head_that_joins", kHalf, [](Model& m) {
    const Value x = ir::concat({m.input({1, 13, 5, 40}), slice(m.input({1, 13, 5, 64}), 3, 8, 48)}, 3);
    m.output(max(convolve(m, x, 72, window({1, 1})), 0));
  });
  cases.add("head_of_an_image", kHalf, [](Model& m) {
    const Shape shape{m.dim("batch", {1, 2}), 3, m.dim("height", {23, 6}), 19};
    m.output(
        convolve(m, cast(to_channels_last(m.input_of(DType::float32, shape)), m.type()), 32, window({7, 7}, 2, 3)));
  });
  cases.add("head_of_odd_depth", kHalf, [](Model& m) {
    const Value x = m.fixed_input(with_non_finite(random_tensor(m.type(), {65, 37}, 1)));
    m.output(linear(m, ir::map(Fn::tanh, {x}), 20));
  });
  cases.add("head_that_gates", kHalf, [](Model& m) {
    const Value x = m.input({3, 2064});
    m.output(linear(m, ir::map(Fn::silu, {slice(x, 1, 0, 1032)}) * slice(x, 1, 1032, 1032), 48));
  });
  cases.add("head_that_slices", kHalf, [](Model& m) {
    const Value x = m.input({2, 11, 9, 48});
    m.output(convolve(m, slice(x, 3, 16, 24), 16, window({3, 3}, 1, 1)));
    m.output(convolve(m, slice(slice(x, 3, 8, 16), 1, 1, 5, 2), 16, window({2, 3})));
  });
  cases.add("head_that_pools", kHalf, [](Model& m) {
    const Value sums =
        window_reduce(m.input({2, 10, 14, 32}), {.reduction = ir::Reduction::sum, .window = window({2, 2}, 2)});
    m.output(convolve(m, sums * 0.25, 24, window({1, 1})));
  });
}

void add_store_cases(Cases& cases) {
  cases.add("store_channels_first", kHalf, [](Model& m) {
    const Value y =
        convolve(m, m.input({m.dim("batch", {2, 1}), 7, m.dim("width", {9, 2}), 16}), 24, window({3, 3}, 1, 1));
    m.output(cast(to_channels_first(max(biased(m, y), 0)), DType::float32));
  });
  cases.add("store_transposed_squares", kMixed, [](Model& m) {
    m.output(to_channels_first(m.input({m.dim("batch", {2, 1}), 23, 20, 40})));
    m.output(cast(transpose(m.input({1, 1031, 34}), {0, 2, 1}), DType::float32));
  });
  cases.add("store_heads_first", kHalf, [](Model& m) {
    const Dim length = m.dim("length", {67, 1});
    m.output(transpose(reshape(linear(m, m.input({2, length, 40}), 96), {2, length, 3, 32}), {0, 2, 1, 3}));
    m.output(transpose(reshape(linear(m, m.input({2, length, 40}), 24), {2, length, 4, 6}), {0, 2, 1, 3}));
  });
}

Value excited(Model& m, Value x, std::int64_t hidden) {
  const Value pooled = reduce(x, ir::Reduction::mean, {1, 2});
  const Value squeezed = ir::map(Fn::silu, {biased(m, convolve(m, pooled, hidden, window({1, 1})))});
  return ir::map(Fn::sigmoid, {biased(m, convolve(m, squeezed, x.dim(-1).constant(), window({1, 1})))}) * x;
}

void add_gate_cases(Cases& cases) {
  cases.add("gate_of_few_channels", kHalves, [](Model& m) {
    const Shape shape{m.dim("batch", {1, 0, 3}), m.dim("height", {97, 2, 1}), 101, 24};
    m.output(excited(m, m.input(shape) + m.input({shape[0], 1, 1, 24}), 1));
  });
  cases.add("gate_of_many_channels", kHalf, [](Model& m) { m.output(excited(m, m.input({3, 3, 1, 1096}), 47)); });
  cases.add("gate_of_a_sequence", kHalf, [](Model& m) {
    const Value x = m.input({2, 13, 72});
    const Value hidden = max(linear(m, reshape(reduce(x, ir::Reduction::sum, {1}), {2, 72}), 7), 0);
    m.output(project(m, hidden, 13));
  });
}

}  // namespace

void add_fusion_cases(Cases& cases) {
  add_head_cases(cases);
  add_store_cases(cases);
  add_gate_cases(cases);
}

}  // namespace ingot::testing
