#include "plan/copies.h"

#include <ranges>
#include <unordered_set>

namespace ingot::plan {
namespace {

using ir::Node;
using ir::Value;
namespace op = ir::op;

// Bounds the index arithmetic in one kernel, and the recursion that writes it.
constexpr int kLongestViewChain = 12;

class CopyInserter {
 public:
  CopyInserter(const ir::Graph& graph, const Backend& backend)
      : old_(graph), backend_(backend), fixed_(backend.device().anchors_need_fixed_addresses) {}

  ir::Graph run() {
    graph_.sources = old_.sources;
    for (const Node* node : old_.nodes()) add(*node);
    const std::vector<bool> is_pinned = pinned_values();
    std::vector<bool> is_output(old_.value_count());
    for (const ir::Output& output : old_.outputs()) {
      const std::size_t id = output.value.id();
      Value value = values_[id];
      // An Append is of use only where it writes in place, and its address seldom changes.
      const bool library_may_see =
          fixed_ && value.as<op::Append>() == nullptr && (has_role(value.node(), Role::anchor) || is_pinned[id]);
      if (is_output[id] || !computes(value.node()) || library_may_see) {
        graph_.current_origins = value.node().origins;
        value = graph_.append(copy_op(value), {value}).result();
      }
      is_output[id] = true;
      graph_.add_output(output.name, value);
    }
    return std::move(graph_);
  }

 private:
  static bool is_stored(const Node& node) { return node.is<op::Input>() || node.is<op::Constant>(); }
  static op::Map copy_op(Value value) { return {ir::Fn::identity, value.element()}; }
  bool has_role(const Node& node, Role role) const { return !is_stored(node) && backend_.role(node) == role; }
  bool computes(const Node& node) const { return !is_stored(node) && !has_role(node, Role::view); }

  /// By value id, those that must be in the arena: an anchor or its tail may read them, or kernels take them as a
  /// count.
  std::vector<bool> pinned_values() const {
    std::unordered_set<std::uint64_t> tails;
    for (const Node* node : old_.nodes()) {
      if (!node->is<op::ReadDim>() && has_role(*node, Role::anchor)) tails.insert(node->result().size().hash());
    }
    std::vector<bool> is_pinned(old_.value_count());
    for (const Node* each : std::views::reverse(old_.nodes())) {
      const Node& node = *each;
      const bool pins = node.is<op::ReadDim>() || has_role(node, Role::anchor) ||
                        (node.is<op::Map>() && tails.contains(node.result().size().hash())) ||
                        (has_role(node, Role::view) && is_pinned[node.first_value]);
      for (const Value input : pins ? node.inputs : ir::Values{}) is_pinned[input.id()] = true;
    }
    return is_pinned;
  }

  int view_depth(Value value) const {
    int depth = 0;
    for (; has_role(value.node(), Role::view) && !value.node().inputs.empty(); value = value.node().inputs[0]) ++depth;
    return depth;
  }

  bool needs_copy(const Node& reader, std::size_t operand, Value value) const {
    if (reader.is<op::ReadDim>()) return has_role(value.node(), Role::view);
    const Role role = backend_.role(reader);
    if (role == Role::view) return view_depth(value) >= kLongestViewChain;
    if (role != Role::anchor && role != Role::alone) return false;
    const bool avoids_inputs = fixed_ && role == Role::anchor;
    if (!has_role(value.node(), Role::view)) return avoids_inputs && value.as<op::Input>() != nullptr;

    Value base = value;
    for (int depth = view_depth(value); depth > 0; --depth) base = base.node().inputs[0];
    const std::optional<Strided> view = strided(value);
    if (!view || view->base != base || has_role(base.node(), Role::view)) return true;
    // A head whose sizes only have other names must still grow where it lies.
    if (reader.is<op::Append>() && value.as<op::Reshape>() != nullptr && value.node().inputs[0] == base) return false;
    if (avoids_inputs && base.as<op::Input>() != nullptr) return true;
    return !is_dense(*view, value.shape()) && !backend_.reads_strided(reader, operand, *view);
  }

  void add(const Node& node) {
    ir::Values inputs;
    for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
      Value input = values_[node.inputs[operand].id()];
      if (needs_copy(node, operand, input)) {
        graph_.current_origins = input.node().origins.empty() ? node.origins : input.node().origins;
        input = graph_.add(copy_op(input), {input})[0];
      }
      inputs.push_back(input);
    }
    graph_.current_origins = node.origins;
    const Node& copy = graph_.append(node.op, std::move(inputs));
    for (std::size_t index = 0; index < node.results.size(); ++index) {
      values_.push_back(copy.result(static_cast<int>(index)));
    }
  }

  const ir::Graph& old_;
  const Backend& backend_;
  bool fixed_;
  ir::Graph graph_;
  ir::Values values_;  // By their ids in the old graph.
};

}  // namespace

ir::Graph insert_copies(const ir::Graph& graph, const Backend& backend) { return CopyInserter(graph, backend).run(); }

}  // namespace ingot::plan
