// Sizes that depend on the data and stay on the device, and the operations that exist for them.
#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/case.h"
#include "base/dtype.h"
#include "passes/pipeline.h"
#include "plan/backends.h"

namespace ingot::testing {
namespace {

using ir::Fn;
using ir::Reduction;
using ir::Value;

/// A count that takes these values in turn, each capped by the bound.
Dim count_of(Model& m, const std::string& name, const Ints& values, const Dim& bound) {
  const Dim wanted = m.dim("wanted_" + name, values);
  const Value given = m.input_of(DType::int64, {}, [wanted](const Ints&, const Bindings& sizes, std::uint64_t) {
    return tensor_of_ints(DType::int64, {}, Ints{wanted.evaluate(sizes)});
  });
  m.has_no_stop = true;
  return read_count(min(abs(given), dim_value(m.graph, {}, {bound})), name, bound);
}

void add_count_cases(Cases& cases) {
  cases.add("counted_maps_and_views", kMixed, [](Model& m) {
    const Dim all = m.ranged_dim("all", {301, 7, 0, 301, 64});
    const Dim count = count_of(m, "count", {301, 3, 0, 0, 33}, all);
    const Value x = slice(m.input({all, 6}), 0, 0, count);
    m.output(x);
    m.output(transpose(x, {1, 0}) * 2);
    m.output(ir::concat({x, slice(x, 0, 0, floor_div(count, 2))}, 0));
    m.output(pad(slice(x, 0, 0, min(count, 20)), {0, 0}, {20 - min(count, 20), 0}, 1.0));
    m.output(dim_value(m.graph, {2}, {mod(count - 9, 5), floor_div(count - 7, 2)}));
  });
  cases.add("counted_reductions", kFloat32, [](Model& m) {
    const Dim count = count_of(m, "count", {5000, 1, 1025, 31}, 5000);
    const Value x = slice(m.input({5000, 5}), 0, 0, count);
    m.output(reduce(x, Reduction::max, {0, 1}));
    m.output(softmax(x, {.axes = {1}}));
    m.output(softmax(x, {.axes = {0}}));
    m.output(arg_reduce(x, {.axis = 1}));
    m.output(cumulative(abs(x), {}));
    m.output(top_k(x, {.count = min(count, 1100)}).second);
  });
  // The indices past the count are out of range, and must not be looked at.
  cases.add("counted_indices", kFloat32, [](Model& m) {
    const Dim count = count_of(m, "count", {40, 0, 1, 17}, 100);
    const Value places = slice(
        iota(m.graph, 100) + cast(m.fixed_input(tensor_of_ints(DType::int32, {}, Ints{0})), DType::int64), 0, 0, count);
    const Value rows = gather(m.input({40, 3}), {places}, 0);
    m.output(scatter(m.input({41, 3}), rows, {places + 1}, {}));
    m.output(slice(rows, 0, 0, count_of(m, "fewer", {5, 9, 0, 17}, count)) * 3);
  });
  cases.add("true_positions", kFloat32, [](Model& m) {
    const Value x = m.input({m.dim("length", {8401, 0, 1, 33, 16385, 70001})});
    for (const double least : {-9.0, 0.0, 2.5, 9.0}) {
      const ir::Values found = m.graph.add(ir::op::TruePositions{}, {less(least, x)});
      m.output(found[1]);
      m.output(found[0]);
    }
  });
  cases.add("counted_product", std::array{DType::float16}, [](Model& m) {
    const Dim count = count_of(m, "count", {700, 1, 0, 129, 64}, 700);
    const Value x = slice(m.input({700, 520}), 0, 0, count) * 2;
    m.output(ir::map(Fn::gelu, {matmul(x, m.weight({520, 72}, 0.03)) + m.weight({72})}));
  });
}

Value boxes_on_a_grid(Model& m, const Dim& batch, const Dim& count, double spread) {
  const auto rounded = [&](double scale) { return ir::map(Fn::round, {m.input({batch, count, 2}) * scale}); };
  const Value low = rounded(spread);
  return ir::concat({low, low + abs(rounded(3))}, 2);
}

void output_selection(Model& m, Value boxes, Value scores, std::int64_t limit, std::optional<double> least_score,
                      double threshold = 0.25) {
  ir::Values operands{boxes, scores, ir::scalar(m.graph, DType::float32, threshold),
                      m.fixed_input(tensor_of_ints(DType::int64, {}, Ints{limit}))};
  if (least_score) operands.push_back(ir::scalar(m.graph, DType::float32, *least_score));
  const ir::Values selected =
      m.graph.add(ir::op::NonMaxSuppression{min(scores.dim(2), std::max<std::int64_t>(limit, 0))}, operands);
  m.output(selected[1]);
  m.output(selected[0]);
}

// Corners on a grid make overlaps that equal the threshold, and boxes with no area. Rounded scores make ties.
void add_detection_cases(Cases& cases) {
  for (const std::int64_t limit : {-1, 1, 33, 100000}) {
    cases.add("boxes_to_" + std::to_string(std::max<std::int64_t>(limit, 0)), kFloat32, [limit](Model& m) {
      const Dim batch = m.dim("batch", {2, 1, 0, 1, 1});
      const Dim count = m.dim("count", {131, 1, 5, 0, 1025});
      const Value scores = ir::map(Fn::round, {m.input({batch, 3, count}) * 4});
      output_selection(m, boxes_on_a_grid(m, batch, count, 3), scores, limit, -2.0);
    });
  }
  cases.add("boxes_in_many_batches", kFloat32, [](Model& m) {
    const Value boxes = boxes_on_a_grid(m, 1, 2503, 12);
    output_selection(m, boxes, m.fixed_input(with_non_finite(random_tensor(DType::float32, {1, 2, 2503}, 3))), 2000,
                     {});
    output_selection(m, boxes, m.input({1, 1, 2503}) * 0, 1500, {});
  });
  // Each box hides the next, so whether the last is kept depends on them all.
  cases.add("boxes_in_a_chain", kFloat32, [](Model& m) {
    const Value place = reshape(cast(iota(m.graph, 601), DType::float32), {1, 601, 1}) + m.input({1, 1, 1});
    output_selection(m, ir::concat({place * 0, place, place * 0 + 1, place + 2}, 2), -reshape(place, {1, 1, 601}), 601,
                     {});
  });
  // A box overlaps its twin by exactly 1 only if every area is rounded alike.
  cases.add("boxes_in_twins", kFloat32, [](Model& m) {
    const Value corners = abs(m.input({1, 150, 2}));
    const Value boxes = ir::concat({corners * 0, corners}, 2);
    output_selection(m, ir::concat({boxes, boxes}, 1), m.input({1, 17, 300}), 300, {}, 1);
  });
  cases.add("boxes_counted", kFloat32, [](Model& m) {
    const Dim count = count_of(m, "count", {1500, 0, 77}, 1500);
    output_selection(m, slice(boxes_on_a_grid(m, 1, 1500, 5), 1, 0, count), slice(m.input({1, 2, 1500}), 2, 0, count),
                     50, 0.0);
  });
}

/// Sequences of these lengths lie end to end, each starting as late in the bias as it can or, in turn, at 0.
Value spans_of(Model& m, const Ints& lengths, std::int64_t longest) {
  Ints spans;
  std::int64_t start = 0;
  for (const std::int64_t length : lengths) {
    spans.insert(spans.end(), {start, length, spans.size() % 2 == 0 ? longest - length : 0});
    start += length;
  }
  return m.fixed_input(tensor_of_ints(DType::int64, {std::ssize(lengths), 3}, spans));
}

void add_packed_cases(Cases& cases) {
  for (const std::int64_t size : {32, 64, 128}) {
    cases.add("packed_attention_" + std::to_string(size), kFloats, [size](Model& m) {
      const Ints lengths{1, 65, 0, 131, 64, 7};
      const auto heads = [&](std::int64_t count) { return m.input({1, 268, count, size}); };
      const Value bias = size == 64 ? m.input({6, 1, 1, 131}) : m.input({1, 4, 131, 131});
      const ir::op::PackedAttention attention{{.scale = 1 / std::sqrt(size), .causal = size == 128}, 131};
      m.output(m.graph.add(attention, {heads(4), heads(2), heads(2), bias, spans_of(m, lengths, 131)})[0]);
    });
  }
  cases.add("packed_attention_beside_nan", kFloats, [](Model& m) {
    const Tensor values = random_tensor(m.type(), {1, 80, 1, 64}, 5);
    std::fill_n(values.data<char>() + values.bytes() / 8, values.bytes() / 8 * 7, '\xFF');
    const Value x = m.input({1, 80, 1, 64});
    const Value bias = ir::scalar(m.graph, m.type(), 0);
    m.output(m.graph.add(ir::op::PackedAttention{{.scale = 0.1}, 70},
                         {x, x, m.fixed_input(values), bias, spans_of(m, {10, 70}, 70)})[0]);
  });
}

// The first run leaves NaN in all the rows that later ones do not use.
void add_packed_encoder(Model& m) {
  const Dim batch = m.dim("batch", {3, 3, 1, 2, 2});
  const Dim length = m.dim("length", {70, 70, 1, 9, 200});
  const Dim share = m.dim("share", {10, 7, 10, 0, 9});
  const Value x = m.input_of(m.type(), {batch, length, 128},
                             [share, type = m.type()](const Ints& shape, const Bindings& sizes, std::uint64_t seed) {
                               const Tensor elements = random_tensor(type, shape, seed);
                               if (share.evaluate(sizes) == 10 && shape[1] > 1)
                                 std::fill_n(elements.data<char>(), elements.bytes(), '\xFF');
                               return elements;
                             });
  const Value mask =
      m.input_of(DType::int64, {batch, length}, [share](const Ints& shape, const Bindings& sizes, std::uint64_t) {
        const std::int64_t tenths = share.evaluate(sizes);
        Ints flags;
        for (std::int64_t place = 0; place < shape[0] * shape[1]; ++place) {
          const std::int64_t position = place / shape[1] == 1 ? shape[1] - 1 - place % shape[1] : place % shape[1];
          flags.push_back(
              tenths == 10 || (position * 10 < shape[1] * tenths - place / shape[1] * 110 && position != 4) ? 1 : 0);
        }
        return tensor_of_ints(DType::int64, shape, flags);
      });
  const Value bias = reshape(cast(1 - mask, m.type()) * -10000, {batch, 1, 1, length});
  const auto linear = [&](Value value, std::int64_t size) {
    return matmul(value, m.weight({128, size}, 0.08)) + m.weight({size}, 0.1);
  };
  const Value merged = linear(x + slice(m.weight({1, 200, 128}), 1, 0, length), 384);
  const auto part = [&](std::int64_t index) {
    return reshape(slice(merged, 2, 128 * index, 128), {batch, length, 2, 64});
  };
  const Value attended = reshape(attention(part(0), part(1), part(2), bias, {.scale = 0.125}), x.shape());
  m.output(norm(linear(attended, 128) + x, {.axes = {2}, .epsilon = 1e-5}));
  m.graph = passes::skip_padding(m.graph, plan::ref_evaluator());
  m.has_no_stop = is_half(m.type());
}

}  // namespace

void add_counted_cases(Cases& cases) {
  add_count_cases(cases);
  add_detection_cases(cases);
  add_packed_cases(cases);
  cases.add("block_packed_encoder", kFloats, add_packed_encoder);
  cases.add("append", kMixed, [](Model& m) {
    const Dim past = m.dim("past", {5, 0, 700, 3});
    const Dim fresh = m.dim("fresh", {1, 4, 2, 0});
    m.output(m.graph.add(ir::op::Append{}, {m.input({past, 3, 8}), transpose(m.input({3, fresh, 8}), {1, 0, 2})})[0]);
    m.output(m.graph.add(ir::op::Append{}, {m.input({past, 7}), m.input({fresh, 7})})[0]);
  });
}

}  // namespace ingot::testing
