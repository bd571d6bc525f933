// Operators that cut, pad or mask along axes.
#include <algorithm>

#include "ir/contents.h"
#include "onnx/ops/common.h"

namespace ingot::onnx {
namespace {

/// A bound of a Slice as a position from `least` to `most`. A negative bound counts from `length`.
Dim position(const Node& node, Value bound, const Dim& length, const Dim& least, const Dim& most) {
  const std::optional<Dim> known = node.known_dim(bound);
  ir::Graph& graph = node.graph();
  if (!known) {
    const Value given = cast(bound, DType::int64);
    const Value counted = select(less(given, 0), given + number(graph, length), given);
    return node.size(clamp(counted, number(graph, least), number(graph, most)),
                     {.least = min(least, most).least(), .usual = 0, .most = most.most()});
  }
  if (known->least() >= kBeyondAnyAxis) return most;
  if (known->most() <= -kBeyondAnyAxis) return known_min(graph, least, most);
  const Dim is_negative = min(known_max(graph, -*known, 0), 1);
  return known_min(graph, known_max(graph, *known + is_negative * length, least), most);
}

Value slice_axis(const Node& node, Value x, std::int64_t axis, Value start, Value end, std::int64_t step) {
  if (step == 0) invalid("a step must not be 0");
  step = std::clamp(step, -kBeyondAnyAxis, kBeyondAnyAxis);
  const Dim& length = x.dim(axis);
  const Dim last = step > 0 ? length : length - 1;
  const Dim first = position(node, start, length, 0, last);
  const Dim stop = position(node, end, length, step > 0 ? 0 : -1, last);
  const Dim distance = known_max(node.graph(), step > 0 ? stop - first : first - stop, 0);
  return slice(x, axis, first, ceil_div(distance, std::abs(step)), step);
}

/// A list that is an attribute in early opsets, and in later ones an input that may hold data.
Values list(const Node& node, std::string_view name, std::size_t index) {
  if (!node.has(name)) return node.elements(node.input(index));
  Values values;
  for (const std::int64_t value : node.integers(name)) values.push_back(number(node.graph(), value));
  return values;
}

Value slice_axes(Node& node) {
  Value x = node.input(0);
  const Values starts = list(node, "starts", 1);
  const Values ends = list(node, "ends", 2);
  const Axes axes =
      resolve_axes(node.attribute_or_input("axes", 3).value_or(ir::axes_from(0, std::ssize(starts))), x.rank());
  const Ints steps = node.attribute_or_input("steps", 4).value_or(Ints(starts.size(), 1));
  require_count(ends.size(), starts.size(), "ends");
  require_count(axes.size(), starts.size(), "axes");
  require_count(steps.size(), starts.size(), "steps");
  for (std::size_t i = 0; i < axes.size(); ++i) x = slice_axis(node, x, axes[i], starts[i], ends[i], steps[i]);
  return x;
}

/// An axis of `length` elements, of which those from `first` on are that of `x`, and the others follow from them.
Value extend_axis(Value x, std::int64_t axis, const Dim& first, const Dim& length, std::string_view mode) {
  ir::Graph& graph = x.graph();
  const Dim& own = x.dim(axis);
  if (length == own) return x;
  const Value index = iota(graph, length) - number(graph, first);
  if (mode == "edge") return gather(x, {clamped_index(index, own)}, axis);
  if (mode == "wrap") return gather(x, {mod(index, number(graph, own))}, axis);
  return gather(x, {reflected_index(index, own, false)}, axis);
}

/// What Pad does to each axis: it crops, and places what is left at `first` among `lengths` elements.
struct Margins {
  ir::op::Slice crop;
  Shape first;
  Shape lengths;
};

// The length is read as a symbol. As sums of the amounts, the lengths would have a product exponential in the rank.
void read_margins(const Node& node, Margins& margins, std::int64_t axis, Value before, Value after) {
  const Dim own = margins.lengths[axis];
  const Dim lead = node.size(before, {.least = -kBeyondAnyAxis, .usual = 0, .most = kBeyondAnyAxis});
  const Dim length = node.size(cast(before, DType::int64) + number(node.graph(), own) + cast(after, DType::int64),
                               {.usual = own.usual()});
  const Dim start = min(max(-lead, 0), own);
  margins.crop.starts[axis] = start;
  margins.crop.shape[axis] = max(min(length - lead, own) - start, 0);
  margins.first[axis] = min(max(lead, 0), length);
  margins.lengths[axis] = length;
}

Value with_margins(Value x, const Margins& margins, std::string_view mode, Value filling) {
  if (margins.lengths == x.shape()) return x;
  x = slice(x, margins.crop);
  Shape after;
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    after.push_back(margins.lengths[axis] - margins.first[axis] - x.dim(axis));
    x.graph().require(0, Check::Relation::at_most, after.back(), "what is kept must fit the result");
    if (!filling) x = extend_axis(x, axis, margins.first[axis], margins.lengths[axis], mode);
  }
  return filling ? x.graph().add(ir::op::Pad{margins.first, after}, {x, filling})[0] : x;
}

/// Empty unless the mode is "constant".
Value filling_of(const Node& node, std::string_view mode) {
  if (mode != "constant") return {};
  const Value given = node.optional_input(2);
  return given && given.size() != 0 ? reshape(given, {})
                                    : scalar(node.graph(), node.input(0).element(), node.real("value", 0));
}

Value pad_axes(Node& node) {
  Value x = node.input(0);
  const std::string_view mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Axes axes = resolve_axes(node.attribute_or_input("axes", 3).value_or(ir::axes_from(0, x.rank())), x.rank());
  const Values pads = list(node, "pads", 1);
  require_count(pads.size(), 2 * axes.size(), "pads");
  const Value filling = filling_of(node, mode);
  const SizeRange any{.least = -kBeyondAnyAxis};
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  std::vector<std::size_t> from_data;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (node.known_dim(pads[i]) && node.known_dim(pads[axes.size() + i])) {
      before[axes[i]] = node.size(pads[i], any);
      after[axes[i]] = node.size(pads[axes.size() + i], any);
    } else {
      from_data.push_back(i);
    }
  }
  if (filling) {
    x = pad(x, before, after, filling);
  } else {
    for (const std::int64_t axis : axes) {
      x = pad_axis(x, axis, min(before[axis], 0), min(after[axis], 0), 0);
      const Dim first = max(before[axis], 0);
      x = extend_axis(x, axis, first, first + x.dim(axis) + max(after[axis], 0), mode);
    }
  }
  Margins margins{{Shape(x.rank(), 0), Ints(x.rank(), 1), x.shape()}, Shape(x.rank(), 0), x.shape()};
  for (const std::size_t i : from_data) read_margins(node, margins, axes[i], pads[i], pads[axes.size() + i]);
  return with_margins(x, margins, mode, filling);
}

Value center_crop_pad(Node& node) {
  Value x = node.input(0);
  const Axes axes = resolve_axes(node.integers("axes", ir::axes_from(0, x.rank())), x.rank());
  const Shape sizes = node.sizes(node.input(1));
  require_count(sizes.size(), axes.size(), "shape");
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim length = x.dim(axes[i]);
    const Dim before = floor_div(max(sizes[i] - length, 0), 2) - floor_div(max(length - sizes[i], 0), 2);
    x = pad_axis(x, axes[i], before, sizes[i] - length - before, 0);
  }
  return x;
}

Value trilu(Node& node) {
  const Value x = of_least_rank(node.input(0), 2, "the input");
  ir::Graph& graph = node.graph();
  const Value k = node.optional_input(1) ? reshape(node.input(1), {}) : number(graph, 0);
  const Value diagonal = positions(graph, x.dim(-1), 1, 2) - positions(graph, x.dim(-2), 0, 2);
  return select(node.flag("upper", true) ? less_equal(k, diagonal) : less_equal(diagonal, k), x, 0);
}

Value reverse_sequence(Node& node) {
  const Value x = of_least_rank(node.input(0), 2, "the input");
  const std::int64_t time = node.integer("time_axis", 0);
  const std::int64_t batch = node.integer("batch_axis", 1);
  if (std::min(time, batch) != 0 || std::max(time, batch) != 1) {
    invalid("of time_axis and batch_axis, one must be 0 and the other 1");
  }
  const Value lengths = along(of_shape(node.input(1), {x.dim(batch)}, "sequence_lens"), batch, 2);
  const Value step = positions(node.graph(), x.dim(time), time, 2);
  return gather(x, element_indices(select(less(step, lengths), lengths - 1 - step, step), time), 0);
}

// clang-format off
constexpr std::array kOperators{
    Operator{"CenterCropPad", 18, center_crop_pad},
    Operator{"Pad", 2, pad_axes},
    Operator{"ReverseSequence", 10, reverse_sequence},
    Operator{"Slice", 1, slice_axes},
    Operator{"Trilu", 14, trilu},
};
// clang-format on

}  // namespace

Operators slicing_operators() { return kOperators; }

}  // namespace ingot::onnx
