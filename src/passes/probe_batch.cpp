// Cuts a fixed batch down for a probe. Its size is written into every Reshape, so it is followed through the graph.
#include <algorithm>

#include "ir/traits.h"
#include "passes/probe.h"

namespace ingot::passes {
namespace {

/// How many results of products are enough to judge a graph by.
constexpr std::int64_t kEnoughElements = 1 << 21;

/// The batch is a factor of one axis, which is `before` * batch * the rest.
struct Place {
  std::int64_t axis = 0;
  Dim before = 1;

  bool operator==(const Place&) const = default;
};

class Cutter {
 public:
  Cutter(const Graph& old, std::int64_t batch, std::int64_t kept)
      : batch_(batch), kept_(kept), places_(old.value_count()) {
    result.graph.checks = old.checks;
    result.graph.sources = old.sources;
    result.values.resize(old.value_count());
    for (const Node* node : old.nodes()) {
      result.graph.current_origins = node->origins;
      if (!add_cut(*node)) add_whole(*node);
    }
  }

  FewerItems result;

 private:
  /// With the batch, which has that many items, on an axis of its own after `place.axis`.
  static Value opened(Value value, const Place& place, std::int64_t items) {
    Shape shape = value.shape();
    const Dim rest = floor_div(shape[place.axis], place.before * items);
    shape[place.axis] = place.before;
    shape.insert(shape.begin() + place.axis + 1, {items, rest});
    return ir::reshape(value, shape);
  }

  Shape cut_shape(Shape shape, const Place& place) const {
    shape[place.axis] = floor_div(shape[place.axis], batch_) * kept_;
    return shape;
  }

  Value cut(Value old, const Place& place) const {
    const Value value = result.values[old.id()];
    if (places_[old.id()] || old.rank() == 0 || old.dim(place.axis) == 1) return value;
    return ir::reshape(ir::slice(opened(value, place, batch_), place.axis + 1, 0, kept_),
                       cut_shape(old.shape(), place));
  }

  Value whole(Value old) const {
    const std::optional<Place>& place = places_[old.id()];
    if (!place) return result.values[old.id()];
    const Value items = opened(result.values[old.id()], *place, kept_);
    Shape shape = items.shape();
    shape.insert(shape.begin() + place->axis + 1, 1);
    const Value once = ir::reshape(items, shape);
    shape[place->axis + 1] = batch_ / kept_;
    return ir::reshape(ir::broadcast_to(once, shape), old.shape());
  }

  void add_whole(const Node& node) {
    Values operands;
    for (const Value input : node.inputs) operands.push_back(whole(input));
    const Node& added = result.graph.append(node.op, std::move(operands));
    for (int index = 0; index < std::ssize(added.results); ++index) {
      result.values[node.first_value + index] = added.result(index);
    }
    if (!node.is<op::Input>() || node.result().rank() == 0 || node.result().dim(0) != batch_) return;
    result.values[node.first_value] = cut(node.result(), {});
    places_[node.first_value] = Place{};
  }

  bool add_cut(const Node& node) {
    const auto first =
        std::find_if(node.inputs.begin(), node.inputs.end(), [&](Value input) { return places_[input.id()]; });
    if (first == node.inputs.end() || node.results.size() != 1) return false;
    const Place place = *places_[first->id()];
    const auto [start, end] = operands_with_items(node, place, first - node.inputs.begin());
    for (std::int64_t index = 0; index < std::ssize(node.inputs); ++index) {
      const std::optional<Place>& own = places_[node.inputs[index].id()];
      if (own && (*own != place || index < start || index >= end)) return false;
    }
    const std::optional<Place> next = place_after(node, place, start);
    if (!next) return false;

    Values operands;
    for (std::int64_t index = 0; index < std::ssize(node.inputs); ++index) {
      const Value input = node.inputs[index];
      operands.push_back(index >= start && index < end ? cut(input, place) : whole(input));
    }
    ir::Op op = node.op;
    const Shape shape = cut_shape(node.results[0].shape, *next);
    if (auto* reshape = std::get_if<op::Reshape>(&op)) reshape->shape = shape;
    if (auto* broadcast = std::get_if<op::Broadcast>(&op)) broadcast->shape = shape;
    if (auto* slice = std::get_if<op::Slice>(&op)) slice->shape = shape;
    result.values[node.first_value] = result.graph.append(std::move(op), std::move(operands)).result();
    places_[node.first_value] = next;
    return true;
  }

  /// The run of operands whose axes line up with that of the first one that is cut.
  static std::pair<std::int64_t, std::int64_t> operands_with_items(const Node& node, const Place& place,
                                                                   std::int64_t first) {
    const std::int64_t count = std::ssize(node.inputs);
    if (ir::is_one_of<op::Map, op::Concat, op::Attention>(node.op)) return {0, count};
    if (node.is<op::Gather>() && first > 0) return {1, count};
    return {0, node.is<op::MatMul>() && place.axis < node.inputs[1].rank() - 2 ? 2 : 1};
  }

  /// Nothing if the node mixes the items, or is not known to keep them apart.
  std::optional<Place> place_after(const Node& node, const Place& place, std::int64_t first) const {
    const std::int64_t axis = place.axis;
    const Value x = node.inputs[0];
    const auto unless = [&](bool mixes) { return mixes ? std::nullopt : std::optional(place); };
    const auto is_in = [&](const Axes& axes) { return std::count(axes.begin(), axes.end(), axis) != 0; };
    if (node.is<op::Map>()) return place;
    if (node.is<op::Reshape>()) return reshaped(x.shape(), node.results[0].shape, place);
    if (const auto* transpose = node.as<op::Transpose>()) {
      return Place{ir::inverse(transpose->permutation)[axis], place.before};
    }
    if (const auto* gather = node.as<op::Gather>()) {
      return first > 0 ? Place{gather->axis + axis, place.before} : unless(axis >= gather->axis);
    }
    if (const auto* slice = node.as<op::Slice>())
      return unless(slice->shape[axis] != x.dim(axis) || slice->steps[axis] != 1);
    if (ir::is_one_of<op::Broadcast, op::Pad>(node.op)) return unless(node.result().dim(axis) != x.dim(axis));
    if (const auto* concat = node.as<op::Concat>()) return unless(concat->axis == axis);
    if (const auto* reduce = node.as<op::Reduce>()) return unless(is_in(reduce->axes));
    if (const auto* softmax = node.as<op::Softmax>()) return unless(is_in(softmax->axes));
    if (const auto* norm = node.as<op::Norm>()) return unless(is_in(norm->axes));
    if (const auto* running = node.as<op::Cumulative>()) return unless(running->axis == axis);
    if (node.is<op::MatMul>()) return unless(axis == x.rank() - 1);
    return unless(axis != 0 || !ir::is_one_of<op::Conv, op::ConvTranspose, op::WindowReduce, op::Attention>(node.op));
  }

  std::optional<Place> reshaped(const Shape& from, const Shape& to, const Place& place) const {
    std::optional<Dim> before = product(std::span(from).first(place.axis)) * place.before;
    for (std::int64_t axis = 0; before && axis < std::ssize(to) && *before != 0 && to[axis] != 0; ++axis) {
      if (exact_div(to[axis], *before * batch_)) return Place{axis, *before};
      before = exact_div(*before, to[axis]);
    }
    return std::nullopt;
  }

  std::int64_t batch_;
  std::int64_t kept_;
  std::vector<std::optional<Place>> places_;  // By the old graph's ids. Empty for a value that is whole.
};

}  // namespace

std::optional<FewerItems> with_fewer_items(const Graph& graph) {
  const auto first =
      std::find_if(graph.inputs().begin(), graph.inputs().end(), [](Value input) { return input.rank() > 1; });
  if (first == graph.inputs().end() || !first->dim(0).is_constant()) return std::nullopt;
  const std::int64_t batch = first->dim(0).constant();
  double elements = 0;
  for (const Node* node : graph.nodes()) {
    if (ir::is_contraction(node->op)) elements += static_cast<double>(node->result().size().usual());
  }
  if (batch < 2 || elements < 2 * kEnoughElements) return std::nullopt;
  auto kept =
      std::max<std::int64_t>(static_cast<std::int64_t>(static_cast<double>(batch) * kEnoughElements / elements), 1);
  while (batch % kept != 0) --kept;
  return std::move(Cutter(graph, batch, kept).result);
}

}  // namespace ingot::passes
