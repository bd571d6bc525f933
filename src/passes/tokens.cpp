#include "passes/tokens.h"

#include <algorithm>

#include "base/error.h"
#include "ir/traits.h"

namespace ingot::passes {
namespace {

constexpr TokenAxes kLeading{0, 1};
constexpr TokenAxes kMerged{0, 0};

class Rules {
 public:
  explicit Rules(const PaddingMask& mask) : mask_(mask) {}

  /// Empty unless the node treats the tokens on these axes of its result one by one.
  std::optional<PackedNode> pack(const Node& node, TokenAxes axes) const {
    if (node.results.size() != 1 || node.inputs.empty() || !has_all_tokens(node.result(), axes)) return std::nullopt;
    PackedNode packed{axes, std::vector<std::optional<TokenAxes>>(node.inputs.size())};
    const Value first = node.inputs[0];
    if (mask_.obeys[node.id] && axes == kLeading) {
      std::fill_n(packed.operands.begin(), 3, axes);
    } else if (node.is<op::Map>() || (node.is<op::Concat>() && !axes.has(node.as<op::Concat>()->axis))) {
      for (std::size_t index = 0; index < node.inputs.size(); ++index) {
        if (node.inputs[index].rank() > 0) packed.operands[index] = axes;
      }
    } else if (const auto* transpose = node.as<op::Transpose>()) {
      packed.operands[0] = {transpose->permutation[axes.batch], transpose->permutation[axes.length]};
    } else if (node.is<op::Reshape>()) {
      packed.operands[0] = reshaped_axes(node.result(), axes, first);
      if (!packed.operands[0]) return std::nullopt;
    } else if (is_lookup(node, axes)) {
      packed.operands[1] = axes;
    } else if (leaves_alone(node, axes)) {
      packed.operands[0] = axes;
    } else {
      return std::nullopt;
    }
    return packed;
  }

  /// The same, given where one of its operands has them.
  std::optional<PackedNode> follow(const Node& node, TokenAxes axes) const {
    if (const auto* transpose = node.as<op::Transpose>()) {
      const Axes places = ir::inverse(transpose->permutation);
      axes = {places[axes.batch], places[axes.length]};
    }
    if (!node.is<op::Reshape>()) return pack(node, axes);
    const std::optional<TokenAxes> moved = reshaped_axes(node.inputs[0], axes, node.result());
    return moved ? std::optional(PackedNode{*moved, {axes}}) : std::nullopt;
  }

 private:
  bool has_all_tokens(Value value, TokenAxes axes) const {
    if (std::max(axes.batch, axes.length) >= value.rank()) return false;
    if (axes.batch == axes.length) return value.dim(axes.batch) == mask_.batch * mask_.length;
    return value.dim(axes.batch) == mask_.batch && value.dim(axes.length) == mask_.length;
  }

  /// Where the tokens are in another shape, if their axes stay whole or are merged or parted at the front.
  std::optional<TokenAxes> reshaped_axes(Value from, TokenAxes axes, Value to) const {
    for (const TokenAxes front : {kLeading, kMerged}) {
      if ((axes == kLeading || axes == kMerged) && has_all_tokens(to, front)) return front;
    }
    const auto place_of = [&](std::int64_t axis, std::int64_t taken) {
      const Dim before = product(std::span(from.shape()).first(axis));
      for (std::int64_t place = 0; place < to.rank(); ++place) {
        if (place != taken && to.dim(place) == from.dim(axis) && product(std::span(to.shape()).first(place)) == before)
          return place;
      }
      return to.rank();
    };
    TokenAxes moved{place_of(axes.batch, -1)};
    moved.length = axes.batch == axes.length ? moved.batch : place_of(axes.length, moved.batch);
    return has_all_tokens(to, moved) ? std::optional(moved) : std::nullopt;
  }

  static bool is_lookup(const Node& node, TokenAxes axes) {
    return node.is<op::Gather>() && node.as<op::Gather>()->axis == 0 && node.inputs.size() == 2 &&
           std::max(axes.batch, axes.length) < node.inputs[1].rank();
  }

  /// Whether it works only along the other axes of its first operand.
  static bool leaves_alone(const Node& node, TokenAxes axes) {
    const auto avoids = [&](const Axes& used) {
      return std::none_of(used.begin(), used.end(), [&](std::int64_t axis) { return axes.has(axis); });
    };
    const auto on_both = [&](const auto& holds) { return holds(axes.batch) && holds(axes.length); };
    const auto is_kept = [&](std::int64_t axis) { return node.inputs[0].dim(axis) == node.result().dim(axis); };
    if (node.is<op::MatMul>()) return node.inputs[1].rank() == 2 && !axes.has(node.result().rank() - 1);
    if (const auto* norm = node.as<op::Norm>()) return avoids(norm->axes);
    if (const auto* softmax = node.as<op::Softmax>()) return avoids(softmax->axes);
    if (const auto* reduce = node.as<op::Reduce>()) return avoids(reduce->axes);
    if (const auto* search = node.as<op::ArgReduce>()) return !axes.has(search->axis);
    if (const auto* slice = node.as<op::Slice>()) {
      return on_both(
          [&](std::int64_t axis) { return is_kept(axis) && slice->starts[axis] == 0 && slice->steps[axis] == 1; });
    }
    return node.is<op::Broadcast>() &&
           on_both([&](std::int64_t axis) { return is_kept(axis) || node.inputs[0].dim(axis) == 1; });
  }

  const PaddingMask& mask_;
};

// All that follows attention stays packed for as long as it can.
void follow_attention(const Graph& graph, const PaddingMask& mask, const Rules& rules, Choices& choices) {
  std::vector<const Node*> mixers(graph.nodes().size());  // For each node, one before it that needed all positions.
  for (const Node* node : graph.nodes()) {
    std::optional<PackedNode> packed = mask.obeys[node->id] ? rules.pack(*node, kLeading) : std::nullopt;
    const Node*& mixer = mixers[node->id];
    for (std::size_t index = 0; index < node->inputs.size() && mixer == nullptr; ++index) {
      const std::size_t source = node->inputs[index].node().id;
      mixer = mixers[source];
      if (!choices[source]) continue;
      if (!packed) packed = rules.follow(*node, choices[source]->result);
      if (!packed || packed->operands[index] != choices[source]->result) mixer = node;
    }
    if (mixer != nullptr && mask.obeys[node->id]) {
      fail(ErrorCode::unsupported,
           "padding cannot be skipped, since {} stands between two layers of attention and may mix tokens; build the "
           "model without --skip-padding",
           graph.describe(mixer->origins));
    }
    if (mixer != nullptr || !packed) continue;
    packed->is_only_packed = true;
    choices[node->id] = std::move(packed);
  }
}

// Before it mixes tokens a model masks them, as pooling does with a large negative number. Zeros must not replace that.
void keep_late_masking(const Graph& graph, const PaddingMask& mask, Choices& choices) {
  const auto& nodes = graph.nodes();
  std::vector<bool> reaches_attention = mask.obeys;
  std::vector<bool> reaches_mixer(nodes.size());
  for (std::size_t id = nodes.size(); id-- > 0;) {
    for (const Value input : nodes[id]->inputs) {
      if (reaches_attention[id]) reaches_attention[input.node().id] = true;
      if (reaches_mixer[id] || !choices[id]) reaches_mixer[input.node().id] = true;
    }
  }
  std::vector<bool> is_masked(nodes.size());
  for (const Node* node : nodes) {
    std::optional<PackedNode>& choice = choices[node->id];
    if (choice && (reaches_attention[node->id] || !reaches_mixer[node->id])) continue;
    const auto has_mask = [&](Value input) { return is_masked[input.node().id]; };
    is_masked[node->id] = node->is<op::Input>() || std::any_of(node->inputs.begin(), node->inputs.end(), has_mask);
    if (choice && is_masked[node->id]) choice->is_only_packed = false;
  }
}

}  // namespace

Choices choose_packed_nodes(const Graph& graph, const PaddingMask& mask) {
  const Rules rules(mask);
  Choices choices(graph.nodes().size());
  follow_attention(graph, mask, rules, choices);
  keep_late_masking(graph, mask, choices);
  // What feeds those is packed as early as it can be.
  for (std::size_t id = choices.size(); id-- > 0;) {
    const std::optional<PackedNode>& choice = choices[id];
    for (std::size_t index = 0; choice && index < choice->operands.size(); ++index) {
      const Node& source = graph.nodes()[id]->inputs[index].node();
      const std::optional<TokenAxes>& axes = choice->operands[index];
      if (axes && !choices[source.id]) choices[source.id] = rules.pack(source, *axes);
    }
  }
  return choices;
}

}  // namespace ingot::passes
