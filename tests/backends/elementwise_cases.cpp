// Maps, views and indexing.
#include <limits>

#include "backends/case.h"
#include "base/dtype.h"

namespace ingot::testing {
namespace {

using ir::Fn;
using ir::Value;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

constexpr std::array kFunctions{
#define INGOT_ENUMERATOR(name, operands, signature) Fn::name,
    INGOT_SCALAR_FUNCTIONS(INGOT_ENUMERATOR)
#undef INGOT_ENUMERATOR
};

constexpr std::array kTypes{DType::float32, DType::float16, DType::bfloat16, DType::float64, DType::int64,
                            DType::int32,   DType::int8,    DType::uint8,    DType::boolean};
constexpr std::array kSizes{DType::float32, DType::float16, DType::int64, DType::boolean};

Tensor awkward_values(DType type) {
  if (is_float(type)) {
    const std::vector<double> values{0,   -0.0,  1,     -1,   0.5,  -0.5,  1.5,    2.5,       -2.5,       3,   -7,
                                     0.1, -0.93, 0.001, 1e-6, 4.25, -4.25, 10,     -10,       20,         -20, 80,
                                     -80, 100,   -100,  300,  1e4,  -1e4,  3.3e30, kInfinity, -kInfinity, kNan};
    return tensor_of_floats(type, {std::ssize(values)}, values);
  }
  constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();
  const Ints values{0,  1,  -1,  2,    -2,  3,         7,         -7,    8,          31,      32,
                    63, 64, 127, -128, 255, INT32_MAX, INT32_MIN, kMost, -kMost - 1, 16777217};
  return converted(tensor_of_ints(DType::int64, {std::ssize(values)}, values), type);
}

bool accepts(ir::Signature signature, DType type) {
  switch (signature) {
    case ir::Signature::real:
      return is_float(type);
    case ir::Signature::number:
      return type != DType::boolean;
    case ir::Signature::bits:
      return !is_float(type);
    case ir::Signature::test:
      return true;
    case ir::Signature::special:
      break;
  }
  return false;
}

// GELU's 1 + erf cancels, so its error is absolute.
bool cancels(Fn function) { return function == Fn::gelu || function == Fn::gelu_tanh; }

void every_function(Model& m, int operands) {
  const Tensor values = awkward_values(m.type());
  const Value column = m.fixed_input(values.reshaped({values.size(), 1}));
  const Value row = m.fixed_input(values.reshaped({1, values.size()}));
  for (const Fn function : kFunctions) {
    const ir::FunctionInfo& info = ir::info(function);
    if (info.operands != operands || !accepts(info.signature, m.type()) || cancels(function)) continue;
    m.output(operands == 1 ? ir::map(function, {row}) : ir::map(function, {column, row}), std::string(info.name));
  }
  m.each_within = m.type() == DType::float16 ? 0x1p-23 : 0x1p-126;
}

void add_function_cases(Cases& cases) {
  constexpr std::array kComputed{DType::float32, DType::float16, DType::float64, DType::int64,
                                 DType::int32,   DType::int8,    DType::uint8,   DType::boolean};
  cases.add("unary_functions", kComputed, [](Model& m) { every_function(m, 1); });
  cases.add("binary_functions", kComputed, [](Model& m) { every_function(m, 2); });
  cases.add("gelu_functions", kFloats, [](Model& m) {
    const Value x = m.fixed_input(awkward_values(m.type()));
    m.output(ir::map(Fn::gelu, {x}), "gelu");
    m.output(ir::map(Fn::gelu_tanh, {x}), "gelu_tanh");
    m.each_within = 1e-6;
  });
  cases.add("smooth_functions", kFloat32, [](Model& m) {
    const Value x = m.input({4099}) * 3;
    for (const Fn function : {Fn::exp, Fn::erf, Fn::tanh, Fn::sigmoid, Fn::silu, Fn::gelu, Fn::gelu_tanh}) {
      m.output(ir::map(function, {x}), std::string(ir::info(function).name));
    }
    m.each_within = 1e-6;
  });
  cases.add("casts_from", kTypes, [](Model& m) {
    const Value x = m.fixed_input(awkward_values(m.type()));
    for (const DType type : kTypes) m.output(cast(x, type), std::string(name_of(type)));
    m.tolerance = 0;
    m.each_within = 0;
  });
  cases.add("cast_rounds_inside_a_chain", kFloat32, [](Model& m) {
    const Value x = m.input({257});
    m.output(x - cast(cast(x, DType::float16), DType::float32));
    m.output(x - cast(cast(x, DType::bfloat16), DType::float32));
    m.tolerance = 0;
  });
}

void add_chain_cases(Cases& cases) {
  for (const std::int64_t size : {0, 1, 7, 17, 1024, 4097, 100003}) {
    cases.add("chain_of_" + std::to_string(size), kFloats, [size](Model& m) {
      const Value x = m.input({size});
      m.output(max(x, 0) + log1p(exp(-abs(x))) * m.input({size}));
    });
  }
  cases.add("chain_dynamic", kMixed, [](Model& m) {
    const Dim rows = m.dim("rows", {8, 1, 0, 131, 3});
    const Dim columns = m.dim("columns", {64, 1, 5, 257, 0});
    const Value x = m.input({rows, columns});
    m.output(min(x * m.input({rows, 1}) - m.input({columns}), 6) + x);
  });
  cases.add("scalars", kMixed, [](Model& m) {
    const Value x = m.input({});
    m.output(x * x + 2);
    m.output(m.input({5, 3}) * x);
  });
  cases.add("broadcast_every_way", kMixed, [](Model& m) {
    m.output(m.input({3, 1, 5, 1}) * m.input({1, 4, 1, 9}) + m.input({3, 4, 1, 1}) - m.weight({5, 9}));
  });
  cases.add("broadcast_decided_at_run_time", kFloat32, [](Model& m) {
    m.output(m.input({m.dim("a", {6, 1, 6, 1}), 10}) + m.input({m.dim("b", {6, 6, 1, 1}), 10}));
  });
  cases.add("channel_scale", kFloats, [](Model& m) {
    const Dim batch = m.dim("batch", {2, 1, 5});
    m.output(m.input({batch, 14, 14, 40}) * ir::map(Fn::sigmoid, {m.input({batch, 1, 1, 40})}));
  });
  cases.add("short_rows", kFloats, [](Model& m) { m.output(m.input({3001, 3}) * m.weight({3}) + m.input({3001, 1})); });
  cases.add("select", kSizes, [](Model& m) {
    const Value x = m.input({9, 33});
    m.output(select(m.input_of(DType::boolean, {9, 1}), x, m.input({33})));
    m.output(select(less(x, m.input({9, 33})), x, 1));
  });
  cases.add("shared_value", kFloats, [](Model& m) {
    const Value shared = ir::map(Fn::tanh, {m.input({11, 13})});
    m.output(shared);
    m.output(shared * shared + shared);
    m.output(shared - m.input({13}));
  });
  cases.add("mask_from_integers", kFloats, [](Model& m) {
    const Dim batch = m.dim("batch", {2, 1, 3});
    const Dim length = m.dim("length", {16, 1, 37});
    const Value kept = cast(m.input_of(DType::int64, {batch, length}), DType::boolean);
    const Value positions = iota(m.graph, length);
    const Value causal = less_equal(positions, reshape(positions, {length, 1}));
    const Value mask = ir::map(Fn::bit_and, {reshape(kept, {batch, 1, 1, length}), causal});
    m.output(select(mask, ir::scalar(m.graph, m.type(), 0), -kInfinity));
  });
  cases.add("dimensions_as_values", kFloat32, [](Model& m) {
    const Dim length = m.dim("length", {5, 1, 300});
    const Value x = m.input({length});
    m.output(x / cast(dim_value(m.graph, {}, {length}), m.type()));
    m.output(dim_value(m.graph, {3}, {length * 2, 7, floor_div(length, 2)}));
    m.output(iota(m.graph, length + 2));
  });
}

void add_view_cases(Cases& cases) {
  cases.add("input_and_constant_as_outputs", kFloats, [](Model& m) {
    const Value x = m.input({6, 7});
    m.output(x);
    m.output(reshape(x, {42}));
    m.output(m.weight({5}));
    m.output(broadcast_to(ir::scalar(m.graph, m.type(), 3), {4, 9}));
  });
  cases.add("transpose", kSizes, [](Model& m) {
    m.output(transpose(m.input({67, 129}), {1, 0}));
    m.output(transpose(m.input({2, 3, 5, 7, 4}), {3, 0, 4, 2, 1}));
    m.output(transpose(m.input({2, 9, 4, 16}), {0, 2, 1, 3}));
  });
  cases.add("change_of_layout", kFloats, [](Model& m) {
    const Dim batch = m.dim("batch", {1, 3, 0});
    m.output(to_channels_last(m.input({batch, 3, 37, 41})));
    m.output(to_channels_first(m.input({batch, 7, 7, 96})));
  });
  cases.add("slice", kSizes, [](Model& m) {
    const Value x = m.input({10, 21, 12});
    m.output(slice(x, {.starts = {1, 20, 2}, .steps = {3, -2, 1}, .shape = {3, 11, 9}}));
    m.output(slice(x, 2, 11, 12, -1));
    m.output(slice(x, 1, 4, 0));
  });
  cases.add("slice_dynamic", kFloats, [](Model& m) {
    const Dim length = m.dim("length", {8, 2, 41});
    const Value x = m.input({3, length, 16});
    m.output(slice(x, 1, length - 1, 1));
    m.output(slice(x, 1, 1, length - 1) - slice(x, 1, 0, length - 1));
    m.output(x + slice(m.weight({1, 64, 16}), 1, 0, min(length, 1)));
  });
  cases.add("views_among_maps", kMixed, [](Model& m) {
    m.output(transpose(slice(m.input({12, 40}), 1, 3, 17, 2) + m.input({12, 17}), {1, 0}) * m.weight({12}));
    const Value square = abs(m.input({19, 19}));
    m.output(square - transpose(square, {1, 0}));
  });
  cases.add("reshapes_that_strides_cannot_express", kMixed, [](Model& m) {
    const Value turned = transpose(m.input({6, 35}) + m.input({35}), {1, 0});
    m.output(transpose(reshape(turned, {14, 15}) * m.input({14, 1}), {1, 0}));
    m.output(slice(reshape(broadcast_to(m.input({5, 1}), {5, 7}), {35}), 0, 2, 11, 3));
  });
  cases.add("reshape_dynamic", kFloats, [](Model& m) {
    const Dim batch = m.dim("batch", {2, 1, 3});
    const Dim length = m.dim("length", {8, 1, 13});
    const Value heads = transpose(reshape(m.input({batch, length, 24}), {batch, length, 3, 8}), {0, 2, 1, 3});
    m.output(reshape(heads * 2, {batch * 3, length * 8}) + 1);
  });
  cases.add("pixel_shuffle", kFloats, [](Model& m) {
    m.output(reshape(transpose(reshape(m.input({1, 12, 5, 7}), {3, 2, 2, 5, 7}), {0, 3, 1, 4, 2}), {1, 3, 10, 14}));
  });
}

void add_joining_cases(Cases& cases) {
  cases.add("pad", kSizes, [](Model& m) {
    m.output(pad(m.input({3, 5, 9}), {1, 0, 2}, {0, 3, 6}, 1));
    m.output(pad(m.input({2, 6, 6, 3}), {0, 0, 0, 0}, {0, 0, 0, 5}, m.input({})));
    m.output(pad(m.input({0, 4}), {2, 0}, {1, 0}, 1));
  });
  cases.add("pad_among_maps", kFloats, [](Model& m) {
    const Dim length = m.dim("length", {5, 8, 1, 0});
    m.output(pad(exp(m.input({length, 7})), {0, 1}, {mod(-length, 4), 0}, -2) * m.weight({8}));
  });
  cases.add("concat", kSizes, [](Model& m) {
    m.output(ir::concat({m.input({2, 3, 5}), m.input({2, 0, 5}), m.input({2, 14, 5})}, 1));
    m.output(ir::concat({m.input({7, 1}), m.input({7, 32}), m.input({7, 3})}, 1));
    const Value twice = m.input({3, 4});
    m.output(ir::concat({twice, twice}, 0));
  });
  cases.add("concat_among_maps", kFloats, [](Model& m) {
    const Dim batch = m.dim("batch", {2, 1, 5});
    const Value token = broadcast_to(m.weight({1, 1, 24}), {batch, 1, 24});
    m.output(ir::concat({token, m.input({batch, 9, 24}) * 2}, 1) + m.weight({1, 10, 24}));
    const Value x = m.input({batch, 16});
    m.output(ir::concat({-slice(x, 1, 8, 8), slice(x, 1, 0, 8)}, 1) * m.weight({16}) + x);
  });
  cases.add("concat_dynamic", kFloats, [](Model& m) {
    m.output(ir::concat({m.input({2, m.dim("past", {4, 0, 31}), 8}), m.input({2, m.dim("new", {1, 6, 0}), 8})}, 1));
  });
}

void add_indexing_cases(Cases& cases) {
  cases.add("gather", kSizes, [](Model& m) {
    const Value data = m.input({5, 11, 7});
    m.output(gather(data, {m.indices({3, 4}, 5)}, 0));
    m.output(gather(data, {m.indices({}, 11)}, 1));
    m.output(gather(data, {m.indices({17}, 7, DType::int32)}, 2));
    m.output(gather(data, {m.indices({6, 1}, 5), m.indices({1, 9}, 11)}, 0));
    m.output(gather(data, {m.indices({0}, 11)}, 1));
  });
  cases.add("gather_by_position", kSizes, [](Model& m) {
    const Dim batch = m.dim("batch", {2, 1, 7});
    const Dim length = m.dim("length", {16, 1, 33});
    const Value rows = reshape(iota(m.graph, batch), {batch, 1});
    m.output(gather(m.input({batch, length}), {rows, m.indices({batch, 5}, length)}, 0));
  });
  cases.add("embedding", kFloats, [](Model& m) {
    const Shape tokens{m.dim("batch", {2, 1, 0, 3}), m.dim("length", {16, 1, 4, 129})};
    const Value words = gather(m.weight({101, 96}), {m.indices(tokens, 101)}, 0);
    const Value kinds = gather(m.weight({2, 96}), {m.indices(tokens, 2)}, 0);
    m.output(norm(words + kinds, {.axes = {2}, .epsilon = 1e-12}) * m.weight({96}) + m.weight({96}));
  });
  cases.add("scatter", kMixed, [](Model& m) {
    const Value data = m.input({4, 9, 5});
    const Value distinct = m.fixed_input(tensor_of_ints(DType::int64, {3}, Ints{7, -9, 2}));
    m.output(scatter(data, m.input({4, 3, 5}), {distinct}, {.axis = 1}));
    for (const Fn combine : {Fn::add, Fn::mul, Fn::min, Fn::max}) {
      m.output(scatter(data, m.input({6, 9, 5}), {m.indices({6}, 4)}, {.axis = 0, .combine = combine}));
    }
  });
  cases.add("top_k", kMixed, [](Model& m) {
    const Value x = m.input({m.dim("rows", {3, 1}), 67});
    for (const bool largest : {true, false}) {
      const auto [values, indices] = top_k(x, {.axis = 1, .count = 5, .largest = largest});
      m.output(values + 1);
      m.output(indices);
    }
    m.may_fall_back = m.type() == DType::int64;
  });
  cases.add("size_read_from_data", kFloats, [](Model& m) {
    const Value wanted = abs(m.indices({}, 20)) + 1;
    const Dim length = read_dim(wanted, {.name = "length", .least = 1, .usual = 8, .most = 21});
    m.output(slice(m.input({3, 21}), 1, 0, length) * 2);
  });
}

}  // namespace

void add_map_cases(Cases& cases) {
  add_function_cases(cases);
  add_chain_cases(cases);
}

void add_movement_cases(Cases& cases) {
  add_view_cases(cases);
  add_joining_cases(cases);
  add_indexing_cases(cases);
}

}  // namespace ingot::testing
