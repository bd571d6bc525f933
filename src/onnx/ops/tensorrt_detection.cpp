// TensorRT's plugins that make and choose boxes. Their outputs have fixed sizes, so nothing is read back: a candidate
// that drops out keeps its place, with a score of -inf.
#include <algorithm>
#include <cmath>

#include "onnx/ops/tensorrt.h"

namespace ingot::onnx {
namespace {

Value as_float(Value x) { return cast(x, DType::float32); }

/// Of boxes, whose last axis has 4 elements.
Value first_pair(Value boxes) { return slice(boxes, boxes.rank() - 1, 0, 2); }
Value second_pair(Value boxes) { return slice(boxes, boxes.rank() - 1, 2, 2); }
Value boxes_of(Value first, Value second) { return ir::concat({first, second}, first.rank() - 1); }

Value low_corner_first(Value boxes) {
  return boxes_of(min(first_pair(boxes), second_pair(boxes)), max(first_pair(boxes), second_pair(boxes)));
}

/// From x [batch, n, ...] the elements at `indices` [batch, k].
Value picked(Value x, Value indices) { return gather(x, {positions(x.graph(), x.dim(0), 0, 2), indices}, 0); }

/// The best of scores [batch, n], in order.
std::pair<Value, Value> best(Value scores, std::int64_t most) {
  return top_k(scores, {.axis = 1, .count = min(scores.dim(1), most)});
}

/// Scores [batch, classes, n], of which only those stay whose box [batch, n, 4] survives within its class.
Value surviving(Value boxes, Value scores, double overlap, std::int64_t limit) {
  ir::Graph& graph = boxes.graph();
  const Values kept = graph.add(ir::op::NonMaxSuppression{min(scores.dim(2), limit)},
                                {boxes, scores, scalar(graph, DType::float32, overlap), number(graph, limit),
                                 scalar(graph, DType::float32, -kInfinity)});
  const Value places = select(less(iota(graph, kept[1].dim(0)), kept[0]), kept[1], number(graph, scores.size()));
  const Value marks = scatter(filled(graph, DType::int32, {scores.size() + 1}, 0),
                              filled(graph, DType::int32, places.shape(), 1), {places}, {});
  return select(equal(reshape(slice(marks, 0, 0, scores.size()), scores.shape()), 1), scores, -kInfinity);
}

/// The same for one class, with scores [batch, n].
Value surviving_alone(Value boxes, Value scores, double overlap, std::int64_t limit) {
  return without_axes(surviving(boxes, with_axes(scores, {1}), overlap, limit), {1});
}

/// The best `count` of each image, with fillers where it has fewer.
class Detections {
 public:
  Detections(Value scores, std::int64_t count) : count_(count) {
    const auto [chosen, places] = best(scores, count);
    places_ = places;
    is_real_ = less(-kInfinity, chosen);
  }

  /// [batch, 1]
  Value count() const { return reduce(cast(is_real_, DType::int32), Reduction::sum, {1}); }

  /// From [batch, n, ...] to [batch, count, ...].
  Value of(Value x, DType type, double filler = 0) const {
    const Value chosen =
        select(with_axes(is_real_, ir::axes_from(2, x.rank())), cast(picked(x, places_), type), filler);
    return pad_axis(chosen, 1, 0, Dim(count_) - chosen.dim(1), filler);
  }

 private:
  std::int64_t count_;
  Value places_;
  Value is_real_;
};

/// [batch, n, classes or 1, 4] for scores [batch, n, classes].
Value boxes_for(Value given, Value scores) {
  const Value boxes = given.rank() == 3 ? with_axes(given, {2}) : of_rank(given, 4, "boxes");
  const Value sized = of_shape(as_float(boxes), {scores.dim(0), scores.dim(1), boxes.dim(2), 4}, "boxes");
  return broadcast_to(sized, joined({scores.shape(), {4}}));
}

Value is_foreground(Value scores, std::int64_t background) {
  return negation(equal(positions(scores.graph(), scores.dim(2), 2, 3), number(scores.graph(), background)));
}

/// As corners, [batch, k, 4]. `anchors` may be empty.
Value decoded_boxes(Value boxes, Value anchors, bool is_centred) {
  if (!is_centred) return anchors ? low_corner_first(boxes) + low_corner_first(anchors) : boxes;
  const Value centre = anchors ? first_pair(boxes) * second_pair(anchors) + first_pair(anchors) : first_pair(boxes);
  const Value size = anchors ? exp(second_pair(boxes)) * second_pair(anchors) : second_pair(boxes);
  return boxes_of(centre - size * 0.5, centre + size * 0.5);
}

Values efficient_suppression(Node& node) {
  constexpr std::int64_t kMostCandidates = 4096;
  ir::Graph& graph = node.graph();
  const Fields fields(node);
  const Value given = of_least_rank(node.input(1), 3, "scores");
  const Value raw = as_float(reshape(given, dims_of(given, 0, 3)));
  const Dim& batch = raw.dim(0);
  const auto activated = [&](Value x) { return fields.flag("score_activation") ? map(Fn::sigmoid, {x}) : x; };
  const Value is_candidate = both(less_equal(fields.real("score_threshold"), activated(raw)),
                                  is_foreground(raw, fields.integer("background_class", -1)));
  const auto [scores, places] =
      best(reshape(select(is_candidate, raw, -kInfinity), {batch, raw.dim(1) * raw.dim(2)}), kMostCandidates);

  const Value box = places / number(graph, max(raw.dim(2), 1));
  const Value label = mod(places, number(graph, max(raw.dim(2), 1)));
  Value anchors = node.optional_input(2);
  if (anchors) anchors = picked(broadcast_to(as_float(of_rank(anchors, 3, "anchors")), {batch, raw.dim(1), 4}), box);
  const Value coded = gather(boxes_for(node.input(0), raw), {positions(graph, batch, 0, 2), box, label}, 0);
  const std::int64_t coding = fields.integer("box_coding", 0);
  if (coding != 0 && coding != 1) invalid("box_coding must be 0 or 1, not {}", coding);
  const Value boxes = decoded_boxes(coded, anchors, coding == 1);

  Value rivals = with_axes(scores, {1});
  if (!fields.flag("class_agnostic")) {
    rivals = select(equal(with_axes(label, {1}), positions(graph, raw.dim(2), 1, 3)), rivals, -kInfinity);
  }
  // This plugin alone also drops a box whose overlap equals the threshold.
  const float overlap = std::nextafter(static_cast<float>(fields.real("iou_threshold")), -1.0F);
  const std::int64_t count = fields.positive("max_output_boxes");
  const Value kept = reduce(surviving(low_corner_first(boxes), rivals, overlap, count), Reduction::max, {1});
  const Detections found(without_axes(kept, {1}), count);
  return {found.count(), found.of(boxes, given.element()), found.of(activated(scores), given.element()),
          found.of(label, DType::int32)};
}

Values batched_suppression(Node& node) {
  ir::Graph& graph = node.graph();
  const Fields fields(node);
  const Value given = of_least_rank(node.input(1), 3, "scores");
  const Value raw = as_float(reshape(given, dims_of(given, 0, 3)));
  const Dim& batch = raw.dim(0);
  if (node.has("numClasses")) {
    graph.require(raw.dim(2), Check::Relation::equal, fields.positive("numClasses"), "the scores must fit numClasses");
  }
  const Dim groups = batch * raw.dim(2);
  const Value is_candidate =
      both(less(fields.real("scoreThreshold"), raw), is_foreground(raw, fields.integer("backgroundLabelId", -1)));
  const auto [scores, places] = best(
      reshape(moved_axis(select(is_candidate, raw, -kInfinity), 2, 1), {groups, raw.dim(1)}), fields.positive("topK"));
  const Shape by_class{batch, raw.dim(2), scores.dim(1)};
  const Value label = broadcast_to(positions(graph, raw.dim(2), 1, 3), by_class);
  const Value boxes =
      gather(boxes_for(node.input(0), raw), {positions(graph, batch, 0, 3), reshape(places, by_class), label}, 0);

  const bool is_normalised = fields.flag("isNormalized", true);
  Value measured = low_corner_first(reshape(boxes, {groups, scores.dim(1), 4}));
  if (!is_normalised && fields.flag("caffeSemantics", true)) {
    measured = boxes_of(first_pair(measured), second_pair(measured) + 1);
  }
  const std::int64_t count = fields.positive("keepTopK");
  const Shape by_image{batch, raw.dim(2) * scores.dim(1)};
  const Value kept = reshape(surviving_alone(measured, scores, fields.real("iouThreshold"), count), by_image);
  const Detections found(kept, count);
  const Value corners = found.of(reshape(boxes, joined({by_image, {4}})), given.element());
  return {found.count(), is_normalised && fields.flag("clipBoxes", true) ? clamp(corners, 0, 1) : corners,
          found.of(kept, given.element()), found.of(reshape(label, by_image), given.element(), -1)};
}

Value constant_of(ir::Graph& graph, Ints shape, const std::vector<double>& values) {
  return ir::constant(graph, tensor_of_floats(DType::float32, std::move(shape), values));
}

/// One level of Mask R-CNN's pyramid, with three anchors on each cell.
struct Level {
  std::int64_t stride = 0;
  std::array<std::int64_t, 2> image{};

  Dim cells(std::size_t axis) const { return ceil_div(Dim(image[axis]) - stride / 2, stride); }
  Dim anchors() const { return cells(0) * cells(1) * 3; }

  /// The anchors at `places` [batch, k], moved by `deltas`. Sizes count both of their end pixels.
  Value boxes(Value places, Value deltas) const {
    ir::Graph& graph = places.graph();
    const Value cell = with_axes(places / 3, {2});
    const Value columns = number(graph, max(cells(1), 1));
    const auto step = static_cast<double>(stride);
    const Value centre = (as_float(boxes_of(cell / columns, mod(cell, columns))) + 0.5) * step + 0.5;
    const Value size =
        gather(constant_of(graph, {3, 2}, {1, 1, 0.7, 1.4, 1.4, 0.7}), {mod(places, 3)}, 0) * (8 * step) + 1;
    const Value grown = exp(min(second_pair(deltas), std::log(1000.0 / 16))) * size;
    const Value low = centre + first_pair(deltas) * size - grown * 0.5;
    const Value last = constant_of(graph, {2}, {static_cast<double>(image[0]), static_cast<double>(image[1])}) - 1;
    return boxes_of(clamp(low, 0, last), clamp(low + grown - 1, 0, last));
  }
};

Value propose_regions(Node& node) {
  constexpr std::size_t kLevels = 5;
  const Fields fields(node);
  const bool is_joined = node.input_count() == 2;
  if (!is_joined) require_count(node.input_count(), 2 * kLevels, "the list of inputs, unless it has 2,");
  const Dim batch = of_least_rank(node.input(0), 3, "an input").dim(0);
  const std::int64_t count = fields.positive("keep_topk");
  std::array<Level, kLevels> levels;
  Dim total = 0;
  for (std::size_t index = 0; index < kLevels; ++index) {
    levels[index] = {.stride = 4 << index, .image = fields.image_size()};
    total = total + levels[index].anchors();
  }
  Values all_scores;
  Values all_boxes;
  Dim start = 0;
  for (std::size_t index = 0; index < kLevels; ++index) {
    const Level& level = levels[index];
    const auto part = [&](std::size_t input, std::int64_t width) {
      const Value given = of_least_rank(node.input(input), 3, "an input");
      const Dim anchors = is_joined ? total : level.anchors();
      node.graph().require(given.dim(1), Check::Relation::equal, anchors, "the number of anchors must fit image_size");
      const Value rows = as_float(reshape(given, {batch, anchors, width}));
      return is_joined ? slice(rows, 1, start, level.anchors()) : rows;
    };
    const Value raw = is_joined ? take(part(0, 2), 2, 1) : take(part(2 * index + 1, 1), 2, 0);
    const Value is_candidate = less_equal(fields.real("fg_threshold", 0), raw);
    const auto [scores, places] = best(select(is_candidate, raw, -kInfinity), fields.positive("prenms_topk"));
    all_boxes.push_back(level.boxes(places, picked(part(is_joined ? 1 : 2 * index, 4), places)));
    all_scores.push_back(surviving_alone(all_boxes.back(), scores, fields.real("iou_threshold"), count));
    start = start + level.anchors();
  }
  return Detections(ir::concat(all_scores, 1), count).of(ir::concat(all_boxes, 1), node.input(0).element());
}

/// The width and the height of each prior box of a cell.
std::vector<double> prior_sizes(const Fields& fields) {
  const std::vector<double> least = fields.reals("minSize");
  const std::vector<double> most = fields.reals("maxSize");
  if (least.empty()) invalid("the attribute minSize is required, but missing");
  const auto is_positive = [](double size) { return size > 0; };
  if (!std::ranges::all_of(least, is_positive)) invalid("minSize must be positive");
  if (!std::ranges::all_of(most, is_positive)) invalid("maxSize must be positive");
  if (!most.empty()) require_count(most.size(), least.size(), "maxSize");
  std::vector<double> ratios{1};
  for (const double ratio : fields.reals("aspectRatios")) {
    if (!is_positive(ratio)) invalid("aspectRatios must be positive");
    if (std::ranges::any_of(ratios, [&](double known) { return std::abs(known - ratio) < 1e-6; })) continue;
    ratios.push_back(ratio);
    if (fields.flag("flip")) ratios.push_back(1 / ratio);
  }
  std::vector<double> sizes;
  for (std::size_t index = 0; index < least.size(); ++index) {
    sizes.insert(sizes.end(), 2, least[index]);
    if (!most.empty()) sizes.insert(sizes.end(), 2, std::sqrt(least[index] * most[index]));
    for (const double ratio : std::span(ratios).subspan(1)) {
      sizes.insert(sizes.end(), {least[index] * std::sqrt(ratio), least[index] / std::sqrt(ratio)});
    }
  }
  return sizes;
}

Value prior_boxes(Node& node) {
  ir::Graph& graph = node.graph();
  const Fields fields(node);
  const Value features = of_least_rank(node.input(0), 3, "the feature map");
  const std::vector<double> sizes = prior_sizes(fields);
  const Value halves = constant_of(graph, {std::ssize(sizes) / 2, 2}, sizes) * 0.5;
  const Shape shape{features.dim(-2), features.dim(-1), halves.dim(0), 1};
  Values corners(4);
  for (std::int64_t axis = 0; axis < 2; ++axis) {
    const std::int64_t stated = fields.integer(axis == 0 ? "imgW" : "imgH", 0);
    const Dim pixels = stated != 0 ? Dim(stated) : of_least_rank(node.input(1), 2, "the image").dim(-1 - axis);
    const Value image = number(graph, pixels, DType::float32);
    const Dim& cells = features.dim(-1 - axis);
    const double step = fields.real(axis == 0 ? "stepW" : "stepH", 0);
    const Value centre = (as_float(positions(graph, cells, 1 - axis, 4)) + fields.real("offset", 0)) *
                         (step != 0 ? ir::Operand(step) : ir::Operand(image / number(graph, cells, DType::float32)));
    corners[axis] = broadcast_to((centre - slice(halves, 1, axis, 1)) / image, shape);
    corners[axis + 2] = broadcast_to((centre + slice(halves, 1, axis, 1)) / image, shape);
  }
  Value boxes = ir::concat(corners, 3);
  if (fields.flag("clip")) boxes = clamp(boxes, 0, 1);
  const Value variances = broadcast_to(of_shape(as_float(fields.weights("variance")), {4}, "variance"), boxes.shape());
  const Shape plane{1, boxes.size(), 1};
  const Value planes = cast(ir::concat({reshape(boxes, plane), reshape(variances, plane)}, 0), features.element());
  return broadcast_to(planes, joined({dims_of(features, 0, features.rank() - 3), planes.shape()}));
}

// clang-format off
constexpr std::array kOperators{
    Operator{"BatchedNMSDynamic_TRT", 1, batched_suppression, kAnyDomain},
    Operator{"EfficientNMS_TRT", 1, efficient_suppression, kAnyDomain},
    Operator{"MultilevelProposeROI_TRT", 1, propose_regions, kAnyDomain},
    Operator{"PriorBox_TRT", 1, prior_boxes, kAnyDomain},
};
// clang-format on

}  // namespace

Operators tensorrt_detection_operators() { return kOperators; }

}  // namespace ingot::onnx
