// Operators that choose elements by their values.
#include "onnx/ops/common.h"

namespace ingot::onnx {
namespace {

Values top(Node& node) {
  const Value x = node.input(0);
  const std::int64_t axis = node.axis("axis", -1);
  const Dim& length = x.dim(axis);
  const Dim count = node.opset() < 10 ? Dim(node.integer("k"))
                                      : node.size(node.input(1), {.usual = length.usual(), .most = length.most()});
  const auto [values, indices] = top_k(x, {.axis = axis, .count = count, .largest = node.flag("largest", true)});
  return {values, indices};
}

/// Where a boolean vector is true.
Value true_positions(const Node& node, Value mask) {
  const Values found = node.graph().add(ir::op::TruePositions{}, {mask});
  return slice(found[1], 0, 0, node.count(found[0], mask.dim(0)));
}

Value non_zero(Node& node) {
  const Value x = node.input(0);
  const Value flat = with_axes(true_positions(node, cast(flattened(x), DType::boolean)), {0});
  if (x.rank() <= 1) return slice(flat, 0, 0, x.rank());
  const Ints column{x.rank(), 1};
  return mod(flat / dim_value(node.graph(), column, dense_strides(x.shape())),
             dim_value(node.graph(), column, x.shape()));
}

Value compress(Node& node) {
  const Value kept = true_positions(node, of_rank(node.input(1), 1, "condition"));
  return node.has("axis") ? gather(node.input(0), {kept}, node.axis("axis"))
                          : gather(flattened(node.input(0)), {kept}, 0);
}

/// [batch, boxes, 4] as (low, low, high, high).
Value box_corners(const Node& node) {
  const Value given = of_rank(node.input(0), 3, "boxes");
  const Value boxes = cast(of_shape(given, {given.dim(0), given.dim(1), 4}, "boxes"), DType::float32);
  const Value first = slice(boxes, 2, 0, 2);
  const Value second = slice(boxes, 2, 2, 2);
  if (node.flag("center_point_box")) return ir::concat({first - second * 0.5, first + second * 0.5}, 2);
  return ir::concat({min(first, second), max(first, second)}, 2);
}

Value non_max_suppression(Node& node) {
  ir::Graph& graph = node.graph();
  const auto setting = [&](std::size_t index, DType type, double otherwise) {
    const Value given = node.optional_input(index);
    return given ? cast(reshape(given, {}), type) : scalar(graph, type, otherwise);
  };
  const Value corners = box_corners(node);
  const Dim& batch = corners.dim(0);
  const Dim classes = of_rank(node.input(1), 3, "scores").dim(1);
  const Dim& boxes = corners.dim(1);
  const Value scores = cast(of_shape(node.input(1), {batch, classes, boxes}, "scores"), DType::float32);
  const Value limit = setting(2, DType::int64, 0);
  const std::optional<Dim> known_limit = node.known_dim(limit);
  const Dim most = known_limit ? min(max(*known_limit, 0), boxes) : boxes;
  Values operands{corners, scores, setting(3, DType::float32, 0), limit};
  if (node.optional_input(4)) operands.push_back(setting(4, DType::float32, 0));

  const Values selected = graph.add(ir::op::NonMaxSuppression{most}, operands);
  const Value kept = with_axes(slice(selected[1], 0, 0, node.count(selected[0], selected[1].dim(0))), {1});
  const Value group = kept / number(graph, max(boxes, 1));
  const Value per_image = number(graph, max(classes, 1));
  return ir::concat({group / per_image, mod(group, per_image), mod(kept, number(graph, max(boxes, 1)))}, 1);
}

/// The order that sorts a vector, keeping equal elements in theirs.
Value sorting_order(Value vector) { return top_k(vector, {.count = vector.dim(0), .largest = false}).second; }

/// result[order[i]] = values[i]
Value unsorted(Value values, Value order) { return scatter(values, values, {order}, {}); }

/// For each row of a matrix, taken in that order, whether it differs from the one before.
Value run_starts(Value rows, Value order) {
  const Value place = iota(rows.graph(), rows.dim(0));
  const Value previous = gather(order, {max(place - 1, 0)}, 0);
  const Value differs = negation(equal(gather(rows, {order}, 0), gather(rows, {previous}, 0)));
  const Value any_differs = less(0, flattened(reduce(cast(differs, DType::int32), Reduction::max, {1})));
  return map(Fn::bit_or, {any_differs, equal(place, 0)});
}

/// For each row, in its own place, the number of the run that it is in.
Value run_numbers(Value starts_run, Value order) {
  return unsorted(cumulative(cast(starts_run, DType::int64), {}) - 1, order);
}

// Each round replaces the elements by their ranks among all, and then makes one key of every two neighbours.
Value lexicographic_order(Value rows) {
  ir::Graph& graph = rows.graph();
  const Dim count = rows.dim(0);
  std::int64_t width = fixed(rows.dim(1), "the size of a slice");
  if (width == 0) return iota(graph, count);
  for (; width > 1; width = (width + 1) / 2) {
    const Value order = sorting_order(flattened(rows));
    const Value ranks = run_numbers(run_starts(reshape(rows, {rows.size(), 1}), order), order);
    const Value pairs =
        reshape(pad_axis(reshape(ranks, rows.shape()), 1, 0, width % 2, 0), {count, (width + 1) / 2, 2});
    rows = take(pairs, 2, 0) * number(graph, rows.size()) + take(pairs, 2, 1);
  }
  return sorting_order(flattened(rows));
}

Values unique(Node& node) {
  ir::Graph& graph = node.graph();
  const Value x = node.has("axis") ? node.input(0) : flattened(node.input(0));
  const std::int64_t axis = node.has("axis") ? node.axis("axis") : 0;
  const Dim& count = x.dim(axis);
  const Value slices = moved_axis(x, axis, 0);
  const Value rows = reshape(slices, {count, product(dims_of(slices, 1))});

  const Value order = lexicographic_order(rows);
  const Value starts_run = run_starts(rows, order);
  const Value starts = true_positions(node, starts_run);

  Value firsts = gather(order, {starts}, 0);
  Value inverse = run_numbers(starts_run, order);
  Value counts = pad_axis(starts, 0, -1, 1, number(graph, count)) - starts;
  if (!node.flag("sorted", true)) {
    const Value appearance = sorting_order(firsts);
    firsts = gather(firsts, {appearance}, 0);
    counts = gather(counts, {appearance}, 0);
    inverse = gather(unsorted(iota(graph, appearance.dim(0)), appearance), {inverse}, 0);
  }
  return {gather(x, {firsts}, axis), firsts, inverse, counts};
}

// clang-format off
constexpr std::array kOperators{
    Operator{"Compress", 9, compress},
    Operator{"NonMaxSuppression", 10, non_max_suppression},
    Operator{"NonZero", 9, non_zero},
    Operator{"TopK", 1, top},
    Operator{"Unique", 11, unique},
};
// clang-format on

}  // namespace

Operators selection_operators() { return kOperators; }

}  // namespace ingot::onnx
