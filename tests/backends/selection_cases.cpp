// Operations that choose or place elements by values: TopK, ArgReduce, Cumulative, Scatter and Suppress.
#include <cmath>
#include <limits>

#include "backends/case.h"
#include "base/dtype.h"

namespace ingot::testing {
namespace {

using ir::Fn;
using ir::Reduction;
using ir::Value;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

constexpr std::array kOddTypes{DType::bfloat16, DType::float64, DType::int32, DType::int8, DType::uint8};

/// Small whole numbers, so that there are many ties and every sum is exact.
Value tied_input(Model& m, const Shape& shape) {
  return m.input_of(m.type(), shape, [type = m.type()](const Ints& sizes, const Bindings&, std::uint64_t seed) {
    const Tensor numbers = random_tensor(DType::float64, sizes, seed);
    for (double& number : std::span(numbers.data<double>(), numbers.size())) number = std::round(number * 2) + 0.0;
    return converted(numbers, type);
  });
}

Value awkward_rows(Model& m) {
  const std::vector<double> values{1,          kNan, -0.0, kInfinity, 0,          kNan,      -kInfinity, -0.0,
                                   -0.0,       0,    -0.0, 0,         -0.0,       0,         -0.0,       0,
                                   -kInfinity, 2,    2,    kInfinity, -kInfinity, kInfinity, -3,         1};
  return m.fixed_input(tensor_of_floats(m.type(), {3, 8}, values));
}

void output_top(Model& m, Value x, const ir::op::TopK& options) {
  const auto [values, indices] = top_k(x, options);
  m.output(values);
  m.output(indices);
  m.tolerance = 0;
  m.each_within = 0;
  m.may_fall_back = !is_float(m.type()) || m.type() == DType::float64;
}

void add_top_k_cases(Cases& cases) {
  cases.add("top_k_long", kFloat32, [](Model& m) {
    const Dim length = m.dim("length", {4200, 1, 2048, 2049, 0, 20000});
    output_top(m, m.input({m.dim("rows", {2, 1, 3}), length}), {.axis = 1, .count = min(length, 4000)});
  });
  cases.add("top_k_ties", kMixed, [](Model& m) {
    const Value x = tied_input(m, {3, m.dim("length", {37, 5000}), 2});
    output_top(m, x, {.axis = 1, .count = x.dim(1), .largest = false});
  });
  cases.add("top_k_of_few_among_many", std::array{DType::float32, DType::float16, DType::int32, DType::uint8},
            [](Model& m) {
              const Dim length = m.ranged_dim("length", {8400, 1, 1024, 1025, 30011});
              output_top(m, m.input({2, length}), {.axis = 1, .count = min(length, 300)});
              output_top(m, tied_input(m, {length, 2}), {.count = min(length, 2500), .largest = false});
            });
  cases.add("top_k_of_short_lines", kOddTypes, [](Model& m) { output_top(m, m.input({3, 1500}), {.count = 2}); });
  cases.add("top_k_non_finite", kFloats, [](Model& m) {
    const Value x = awkward_rows(m);
    output_top(m, x, {.axis = 1, .count = 8});
    output_top(m, x, {.axis = 1, .count = 7, .largest = false});
  });
  cases.add("top_k_count_from_data", kFloat32, [](Model& m) {
    const Dim count = read_dim(abs(m.indices({}, 300)), {.name = "count", .least = 0, .usual = 8, .most = 300});
    m.output(top_k(m.input({300}), {.count = count}).second);
  });
}

void output_extremes(Model& m, Value x, std::int64_t axis) {
  for (const bool largest : {true, false}) {
    for (const bool last : {false, true}) m.output(arg_reduce(x, {.axis = axis, .largest = largest, .last = last}));
  }
  m.may_fall_back = m.type() == DType::uint8;
}

void add_search_cases(Cases& cases) {
  cases.add("arg_reduce_ties", std::array{DType::float32, DType::uint8}, [](Model& m) {
    output_extremes(m, tied_input(m, {m.dim("rows", {2, 1, 0}), m.dim("length", {300, 1, 70001})}), 1);
  });
  cases.add("many_lines_side_by_side", std::array{DType::float32, DType::int32}, [](Model& m) {
    const Value x = tied_input(m, {2, 5, 1100});
    output_extremes(m, x, 1);
    m.output(cumulative(x, {.axis = 1}));
    m.output(reduce(x, Reduction::product, {0, 1}));
    m.output(reduce(slice(x, 1, 0, 0), Reduction::max, {1}));
  });
  cases.add("arg_reduce_non_finite", kFloats, [](Model& m) { output_extremes(m, awkward_rows(m), 1); });
  cases.add("cumulative_long", std::array{DType::float32, DType::float64, DType::int64, DType::int32}, [](Model& m) {
    m.output(cumulative(tied_input(m, {2, m.dim("length", {1025, 0, 1024, 70001}), 3}), {.axis = 1}));
    m.may_fall_back = m.type() == DType::float64;
  });
  cases.add("cumulative_non_finite", kFloats, [](Model& m) {
    const Value x = awkward_rows(m);
    m.output(cumulative(x, {.axis = 1}));
    m.output(cumulative(x, {.reduction = Reduction::product, .axis = 0}));
  });
}

void add_scatter_cases(Cases& cases) {
  cases.add("scatter_contended", kOddTypes, [](Model& m) {
    const Dim count = m.dim("count", {200, 0, 1});
    const Value data = tied_input(m, {7, 3});
    const Value updates = tied_input(m, {count});
    const ir::Values places{m.indices({count}, 7), m.indices({count}, 3, DType::int32)};
    for (const Fn combine : {Fn::add, Fn::max}) m.output(scatter(data, updates, places, {.combine = combine}));
    m.may_fall_back = m.type() == DType::int8;
  });
  cases.add("scatter_by_position", std::array{DType::float32, DType::boolean}, [](Model& m) {
    const Dim rows = m.dim("rows", {5, 0, 1, 70001});
    const ir::Values places{iota(m.graph, rows), m.indices({rows}, 3)};
    m.output(scatter(m.input({rows, 3}), m.input({rows}), places, {}));
  });
  cases.add("scatter_non_finite", kFloats, [](Model& m) {
    const Value places = m.fixed_input(tensor_of_ints(DType::int64, {3}, Ints{1, 0, 1}));
    for (const Fn combine : {Fn::min, Fn::max}) {
      m.output(scatter(m.input({2, 8}), awkward_rows(m), {places}, {.combine = combine}));
    }
  });
}

// Corners on a grid make overlaps that equal the threshold, and boxes with no area.
void add_suppress_cases(Cases& cases) {
  for (const std::int64_t limit : {0, 3, 100000}) {
    cases.add("suppress_to_" + std::to_string(limit), kFloat32, [limit](Model& m) {
      const Dim groups = m.dim("groups", {3, 1, 2, 0, 2});
      const Dim count = m.dim("count", {100, 1, 0, 4, 1500});
      const Value low = tied_input(m, {groups, count, 2});
      const Value boxes = ir::concat({low, low + abs(tied_input(m, {groups, count, 2}))}, 2);
      m.output(m.graph.add(ir::op::Suppress{},
                           {boxes, m.input_of(DType::boolean, {groups, count}), ir::scalar(m.graph, m.type(), 0.25),
                            m.fixed_input(tensor_of_ints(DType::int64, {}, Ints{limit}))})[0]);
    });
  }
}

}  // namespace

void add_selection_cases(Cases& cases) {
  add_top_k_cases(cases);
  add_search_cases(cases);
  add_scatter_cases(cases);
  add_suppress_cases(cases);
}

}  // namespace ingot::testing
