// Reductions, softmax, norms and pooling.
#include <limits>

#include "backends/case.h"

namespace ingot::testing {
namespace {

using ir::Fn;
using ir::Reduction;
using ir::Value;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Value non_finite_input(Model& m, const Ints& shape) {
  return m.fixed_input(with_non_finite(random_tensor(m.type(), shape, 1)));
}

void sum_mean_and_extremes(Model& m, Value x, const ir::Axes& axes) {
  m.output(reduce(x, Reduction::sum, axes), "sum");
  m.output(reduce(x, Reduction::mean, axes), "mean");
  m.output(reduce(x, Reduction::min, axes), "min");
  m.output(reduce(x, Reduction::max, axes), "max");
}

void add_reduce_cases(Cases& cases) {
  struct Variant {
    const char* name;
    Shape shape;
    ir::Axes axes;
  };
  const std::vector<Variant> variants{
      {"last", {13, 257}, {1}},        {"short", {1031, 3}, {1}},          {"long", {2, 70001}, {1}},
      {"first", {67, 33}, {0}},        {"spatial", {2, 7, 7, 72}, {1, 2}}, {"tall", {1, 56, 56, 24}, {1, 2}},
      {"apart", {5, 6, 7, 3}, {0, 2}}, {"all", {9, 11, 5}, {0, 1, 2}},     {"of_nothing", {3, 0, 5}, {1}},
  };
  for (const Variant& variant : variants) {
    cases.add(std::string("reduce_") + variant.name, kFloats,
              [variant](Model& m) { sum_mean_and_extremes(m, m.input(variant.shape) + 0.25, variant.axes); });
  }
  cases.add("reduce_dynamic", kFloats, [](Model& m) {
    const Value x = m.input({m.dim("a", {4, 1, 0, 3}), m.dim("b", {32, 1, 5, 1025}), m.dim("c", {8, 1, 2, 17})});
    m.output(reduce(x, Reduction::mean, {1}));
    m.output(reduce(x, Reduction::max, {1, 2}));
  });
  cases.add("reduce_non_finite", kFloats,
            [](Model& m) { sum_mean_and_extremes(m, non_finite_input(m, {9, 37}), {1}); });
  cases.add("reduce_columns_non_finite", kFloats,
            [](Model& m) { sum_mean_and_extremes(m, non_finite_input(m, {9, 37}), {0}); });
  cases.add("reduce_product", kFloats, [](Model& m) {
    const Value x = m.input({6, 19}) * 0.125 + 1;
    m.output(reduce(x, Reduction::product, {1}));
    m.output(reduce(x, Reduction::product, {0}));
    m.tolerance = m.type() == DType::float16 ? std::optional(1e-2) : std::nullopt;  // 19 factors, each rounded or not.
  });
  cases.add("reduce_integers", std::array{DType::int64, DType::int32}, [](Model& m) {
    const Value x = m.input({7, 45});
    m.output(reduce(x, Reduction::sum, {1}));
    m.output(reduce(x, Reduction::min, {0}));
    m.output(reduce(x, Reduction::max, {0, 1}));
  });
  cases.add("masked_mean", kFloats, [](Model& m) {
    const Dim batch = m.dim("batch", {2, 1, 3});
    const Dim length = m.dim("length", {16, 1, 77});
    const Value mask = cast(m.input_of(DType::boolean, {batch, length, 1}), m.type());
    const Value total = reduce(m.input({batch, length, 48}) * mask, Reduction::sum, {1});
    m.output(reshape(total / max(reduce(mask, Reduction::sum, {1}), 0.5), {batch, 48}));
  });
  cases.add("reductions_in_a_chain", kFloats, [](Model& m) {
    const Value x = m.input({5, 7, 50});
    const Value centred = x - reduce(x, Reduction::mean, {2});
    m.output(centred / sqrt(reduce(centred * centred, Reduction::mean, {2}) + 0.001) * m.input({5, 7, 1}));
    const Value y = m.input({3, 21, 10});
    m.output(y / (reduce(abs(y), Reduction::max, {1}) + m.input({3, 1, 10}) * 0.125));
  });
  cases.add("reduce_among_views", kFloats, [](Model& m) {
    const Value x = transpose(slice(m.input({40, 6, 9}), 0, 1, 19, 2), {2, 1, 0});
    m.output(transpose(reshape(reduce(x * x, Reduction::sum, {2}), {9, 6}) + m.weight({6}), {1, 0}));
    const Value square = m.input({12, 12});
    m.output(square - transpose(reduce(square, Reduction::max, {1}), {1, 0}));
  });
  cases.add("arg_reduce", kMixed, [](Model& m) {
    const Value x = m.input({6, 131, 3});
    m.output(arg_reduce(x, {.axis = 1}));
    m.output(arg_reduce(x, {.axis = 1, .largest = false, .last = true}));
    m.output(arg_reduce(x, {.axis = 2}));
  });
  cases.add("cumulative", kMixed, [](Model& m) {
    const Value x = m.input({4, m.dim("length", {9, 1, 70})});
    m.output(cumulative(x, {.reduction = Reduction::sum, .axis = 1}));
    m.output(cumulative(x, {.reduction = Reduction::product, .axis = 0}));
  });
}

void add_softmax_cases(Cases& cases) {
  for (const std::int64_t length : {1, 7, 128, 197, 1000, 33001}) {
    cases.add("softmax_of_" + std::to_string(length), kFloats, [length](Model& m) {
      const Value x = m.input({5, length}) * 4;
      m.output(softmax(x, {.axes = {1}}), "softmax");
      m.output(softmax(x, {.axes = {1}, .log = true}), "log_softmax");
    });
  }
  cases.add("softmax_of_other_axes", kFloats, [](Model& m) {
    const Value x = m.input({3, 21, 5, 9});
    m.output(softmax(x, {.axes = {1}}));
    m.output(softmax(x, {.axes = {2, 3}}));
    m.output(softmax(x, {.axes = {0, 2}, .log = true}));
  });
  cases.add("softmax_masked", kFloats, [](Model& m) {
    const Dim length = m.dim("length", {16, 1, 67, 0});
    const Value scores = select(m.input_of(DType::boolean, {2, 1, length}), m.input({2, length, length}), -kInfinity);
    const Value weights = softmax(scores, {.axes = {2}});
    m.output(select(ir::map(Fn::is_nan, {weights}), 0, weights));
  });
  cases.add("softmax_of_large_numbers", kFloats,
            [](Model& m) { m.output(softmax(m.input({9, 40}) * 1024, {.axes = {1}})); });
  cases.add("softmax_non_finite", kFloats, [](Model& m) {
    const Value x = non_finite_input(m, {9, 37});
    m.output(softmax(x, {.axes = {1}}));
    m.output(softmax(x, {.axes = {1}, .log = true}));
  });
}

void add_norm_cases(Cases& cases) {
  for (const std::int64_t width : {1, 5, 384, 768, 1031, 20000}) {
    cases.add("layer_norm_of_" + std::to_string(width), kFloats, [width](Model& m) {
      const Dim rows = m.dim("rows", {6, 1, 0, 19});
      const Value sum = m.input({rows, width}) + m.input({rows, width});
      m.output(norm(sum, {.axes = {1}, .epsilon = 1e-5}) * m.weight({width}) + m.weight({width}));
    });
  }
  cases.add("norm_whose_operand_is_kept", kFloats, [](Model& m) {
    const Value sum = m.input({2, 9, 64}) + m.input({2, 9, 64});
    m.output(sum);
    m.output(norm(sum, {.axes = {2}, .epsilon = 1e-6, .centre = false}) * m.weight({64}));
  });
  // The mean of the squares less the square of the mean would lose every digit here.
  cases.add("norm_far_from_zero", kFloat32, [](Model& m) {
    m.output(norm(m.input({7, 768}) + 4096, {.axes = {1}, .epsilon = 1e-5}));
    m.tolerance = 2e-3;
  });
  cases.add("norm_whose_squares_pass_half", kFloats,
            [](Model& m) { m.output(norm(m.input({7, 256}) * 2048, {.axes = {1}, .epsilon = 1e-5})); });
  cases.add("instance_norm", kFloats, [](Model& m) {
    const Value x = m.input({m.dim("batch", {2, 1}), 9, 11, 20});
    m.output(max(norm(x, {.axes = {1, 2}, .epsilon = 1e-5}) * m.weight({20}), 0));
  });
  cases.add("group_norm", kFloats, [](Model& m) {
    const Value groups = reshape(m.input({2, 6, 5, 24}), {2, 30, 4, 6});
    const Value normal = reshape(norm(groups, {.axes = {1, 3}, .epsilon = 1e-5}), {2, 6, 5, 24});
    m.output(ir::map(Fn::silu, {normal * m.weight({24}) + m.weight({24})}));
  });
  cases.add("norm_non_finite", kFloats,
            [](Model& m) { m.output(norm(non_finite_input(m, {9, 37}), {.axes = {1}, .epsilon = 1e-5})); });
}

void both_pools(Model& m, Value x, const ir::Window& window) {
  m.output(window_reduce(x, {.reduction = Reduction::max, .window = window}), "max");
  m.output(window_reduce(x, {.reduction = Reduction::sum, .window = window}) * 0.25, "sum");
}

void add_pooling_cases(Cases& cases) {
  cases.add("pool_3x3", kFloats, [](Model& m) { both_pools(m, m.input({2, 23, 22, 64}), window({3, 3}, 2, 1)); });
  cases.add("pool_dilated", kFloats,
            [](Model& m) { both_pools(m, m.input({1, 13, 17, 19}), {{2, 3}, {1, 2}, {3, 2}, {1, 0}, {0, 2}}); });
  cases.add("pool_1d", kFloats, [](Model& m) { both_pools(m, m.input({3, 41, 1}), window({4}, 3, 2)); });
  cases.add("pool_3d", kFloats, [](Model& m) { both_pools(m, m.input({1, 5, 6, 7, 9}), window({2, 2, 2}, 2, 1)); });
  cases.add("pool_dynamic", kFloats, [](Model& m) {
    const Shape shape{m.dim("batch", {1, 3, 0}), m.dim("height", {8, 3, 5}), m.dim("width", {8, 19, 4}), 12};
    both_pools(m, m.input(shape), window({3, 3}, 2, 1));
  });
  cases.add("pool_non_finite", kFloats,
            [](Model& m) { both_pools(m, non_finite_input(m, {1, 6, 6, 17}), window({2, 2}, 2)); });
  cases.add("pool_bytes", std::array{DType::uint8}, [](Model& m) {
    m.output(window_reduce(m.input({1, 8, 8, 5}), {.reduction = Reduction::max, .window = window({3, 3}, 1, 1)}));
  });
}

}  // namespace

void add_reduction_cases(Cases& cases) {
  add_reduce_cases(cases);
  add_softmax_cases(cases);
  add_norm_cases(cases);
  add_pooling_cases(cases);
}

}  // namespace ingot::testing
