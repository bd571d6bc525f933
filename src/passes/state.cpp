#include "passes/state.h"

#include <algorithm>
#include <optional>

#include "ir/rewrite.h"
#include "ir/traits.h"
#include "passes/pass.h"

namespace ingot::passes {
namespace {

using Users = std::vector<std::vector<const Node*>>;

template <class List>
List permuted(const List& values, const Axes& permutation) {
  List result;
  for (const std::int64_t axis : permutation) result.push_back(values[axis]);
  return result;
}

Axes with_first(std::int64_t axis, std::int64_t rank) {
  Axes permutation = ir::axes_from(0, rank);
  std::rotate(permutation.begin(), permutation.begin() + axis, permutation.begin() + axis + 1);
  return permutation;
}

bool is_cast(const Node& node, DType from, DType to) {
  return node.is(Fn::cast) && node.inputs[0].element() == from && node.results[0].element == to;
}

bool must_be_equal(const Graph& graph, const Dim& a, const Dim& b) {
  return a == b || std::any_of(graph.checks.begin(), graph.checks.end(), [&](const Check& check) {
           return check.relation == Check::Relation::equal &&
                  ((check.left == a && check.right == b) || (check.left == b && check.right == a));
         });
}

/// Whether it is a Reshape that only calls sizes by other names.
bool renames(Value value) {
  if (value.as<op::Reshape>() == nullptr) return false;
  const Shape& from = value.node().inputs[0].shape();
  return std::equal(from.begin(), from.end(), value.shape().begin(), value.shape().end(),
                    [&](const Dim& a, const Dim& b) { return must_be_equal(value.graph(), a, b); });
}

/// A value as the Transpose of an earlier one, with the casts of `lower_precision` left out.
struct Origin {
  Value value;
  Axes permutation;
};

Origin origin_of(Value value, bool widens) {
  const auto is_left_out = [&](const Node& node, DType half) {
    return widens ? is_cast(node, half, DType::float32) : is_cast(node, DType::float32, half);
  };
  Axes permutation = ir::axes_from(0, value.rank());
  for (;; value = value.node().inputs[0]) {
    if (const auto* transpose = value.as<op::Transpose>()) {
      permutation = permuted(transpose->permutation, permutation);
    } else if (!renames(value) && !is_left_out(value.node(), DType::float16) &&
               !is_left_out(value.node(), DType::bfloat16)) {
      return {value, permutation};
    }
  }
}

/// Whether all that reads `value`, through views, first rounds it to `half`.
bool is_read_in(DType half, Value value, const Users& users, const std::vector<bool>& is_shown) {
  return !is_shown[value.id()] &&
         std::all_of(users[value.id()].begin(), users[value.id()].end(), [&](const Node* user) {
           return ir::is_view(user->op) ? is_read_in(half, user->result(), users, is_shown)
                                        : is_cast(*user, DType::float32, half);
         });
}

struct Cache {
  Value joined;     ///< The Concat.
  Axes from_input;  ///< What turns the model's input into the stored one.
  Axes from_joined;
  DType type;
};

class Layout {
 public:
  Layout(const Graph& graph, const std::vector<Feedback>& pairs)
      : old_(graph), pairs_(pairs), values_(graph.value_count()), halves_(graph.value_count()), stored_(pairs.size()) {
    // What reaches an output that the user sees, or another state, must keep its digits.
    const Users users = ir::users_of(graph);
    for (const Feedback& pair : pairs) {
      std::vector<bool> is_shown(graph.value_count());
      for (const ir::Output& output : graph.outputs()) {
        if (output.name != pair.output) is_shown[output.value.id()] = true;
      }
      caches_.push_back(cache_of(pair, users, is_shown));
    }
  }

  Stateful write() {
    std::vector<State> states;
    for (const Feedback& pair : pairs_) {
      const Shape& first = pair.first;
      const std::optional<Cache>& cache = caches_[states.size()];
      states.push_back(cache ? State{permuted(first, cache->from_input), cache->from_input[0]} : State{first});
    }
    graph_.sources = old_.sources;
    add_inputs();
    for (const Node* node : old_.nodes()) {
      graph_.current_origins = node->origins;
      if (!node->is<op::Input>()) add(*node);
    }
    add_outputs();
    // Whatever the builder asked for follows from these.
    graph_.checks = old_.checks;
    return {ir::without_dead_nodes(graph_), std::move(states)};
  }

 private:
  std::optional<Cache> cache_of(const Feedback& pair, const Users& users, const std::vector<bool>& is_shown) const {
    const Value input = input_named(old_, pair.input);
    const Origin present = origin_of(output_named(old_, pair.output), /*widens=*/true);
    const auto* concat = present.value.as<op::Concat>();
    if (concat == nullptr) return std::nullopt;
    const Value head = present.value.node().inputs[0];
    const Origin past = origin_of(head, /*widens=*/false);
    if (past.value != input || past.permutation != ir::inverse(present.permutation)) return std::nullopt;

    const Axes from_input = with_first(past.permutation[concat->axis], input.rank());
    Cache cache{present.value, from_input, permuted(present.permutation, from_input), head.element()};
    if (cache.type != DType::float32) return cache;
    // The past's own readers count too, apart from the Concat.
    Users others = users;
    std::erase(others[head.id()], &present.value.node());
    for (const DType half : {DType::float16, DType::bfloat16}) {
      if (is_narrowed(present.value, users) && is_read_in(half, present.value, users, is_shown) &&
          is_read_in(half, input, others, is_shown)) {
        cache.type = half;
      }
    }
    return cache;
  }

  static bool is_narrowed(Value value, const Users& users) {
    return std::any_of(users[value.id()].begin(), users[value.id()].end(),
                       [&](const Node* user) { return !ir::is_view(user->op) || is_narrowed(user->result(), users); });
  }

  void add_inputs() {
    for (const Value input : old_.inputs()) {
      const auto is_it = [&](const Feedback& pair) { return pair.input == input.as<op::Input>()->name; };
      if (std::none_of(pairs_.begin(), pairs_.end(), is_it)) copy(input.node());
    }
    for (std::size_t index = 0; index < pairs_.size(); ++index) {
      const Value input = input_named(old_, pairs_[index].input);
      const std::optional<Cache>& cache = caches_[index];
      if (!cache) {
        copy(input.node());
        continue;
      }
      stored_[index] = ir::input(graph_, pairs_[index].input, cache->type, permuted(input.shape(), cache->from_input));
      replace(input, ir::transpose(stored_[index], ir::inverse(cache->from_input)));
    }
  }

  void add_outputs() {
    for (const ir::Output& output : old_.outputs()) {
      const auto is_it = [&](const Feedback& pair) { return pair.output == output.name; };
      if (std::none_of(pairs_.begin(), pairs_.end(), is_it)) graph_.add_output(output.name, values_[output.value.id()]);
    }
    for (std::size_t index = 0; index < pairs_.size(); ++index) {
      const std::string& name = pairs_[index].output;
      graph_.add_output(name, caches_[index] ? stored_[index] : values_[output_named(old_, name).id()]);
    }
  }

  void add(const Node& node) {
    for (std::size_t index = 0; index < caches_.size(); ++index) {
      const std::optional<Cache>& cache = caches_[index];
      if (cache && &cache->joined.node() == &node) return append(*cache, stored_[index]);
    }
    const Value half = node.inputs.empty() ? Value() : halves_[node.inputs[0].id()];
    if (half && is_cast(node, DType::float32, half.element())) return replace(node.result(), half);
    if (half && ir::is_view(node.op)) return replace(node.result(), ir::build(graph_, node.op, {half})[0]);
    if (const auto* transpose = node.as<op::Transpose>()) {
      return replace(node.result(), ir::transpose(values_[node.inputs[0].id()], transpose->permutation));
    }
    copy(node);
  }

  void append(const Cache& cache, Value& stored) {
    const Node& concat = cache.joined.node();
    Values parts;
    for (const Value part : std::span(concat.inputs).subspan(1)) parts.push_back(values_[part.id()]);
    const Value fresh = ir::cast(ir::concat(parts, concat.as<op::Concat>()->axis), cache.type);
    const Value head = ir::reshape(stored, permuted(concat.inputs[0].shape(), cache.from_joined));
    stored = graph_.append(op::Append{}, {head, ir::transpose(fresh, cache.from_joined)}).result();
    replace(cache.joined, ir::transpose(stored, ir::inverse(cache.from_joined)));
  }

  /// `value` may be in 16 bits where `old` is not. Readers that want it so then find it in `halves_`.
  void replace(Value old, Value value) {
    if (value.element() != old.element()) halves_[old.id()] = value;
    values_[old.id()] = ir::cast(value, old.element());
  }

  void copy(const Node& node) {
    Values operands;
    for (const Value input : node.inputs) operands.push_back(values_[input.id()]);
    const Node& added = graph_.append(node.op, std::move(operands));
    for (int index = 0; index < std::ssize(added.results); ++index)
      values_[node.result(index).id()] = added.result(index);
  }

  const Graph& old_;
  const std::vector<Feedback>& pairs_;
  std::vector<std::optional<Cache>> caches_;
  Graph graph_;
  Values values_;  // By their ids in the old graph.
  Values halves_;  // Likewise.
  Values stored_;  // For each cache: its input, and then its Append.
};

}  // namespace

Stateful with_state(const Graph& graph, const std::vector<Feedback>& pairs) { return Layout(graph, pairs).write(); }

bool states_fit(const Graph& graph, const std::vector<State>& states) {
  if (states.size() > std::min(graph.inputs().size(), graph.outputs().size())) return false;
  const auto inputs = std::span(graph.inputs()).last(states.size());
  const auto outputs = std::span(graph.outputs()).last(states.size());
  std::vector<Symbol> symbols;
  for (const Value input : std::span(graph.inputs()).first(graph.inputs().size() - states.size())) {
    for (const Dim& dim : input.shape()) dim.collect_symbols(symbols);
  }
  const std::size_t given = symbols.size();
  for (std::size_t index = 0; index < states.size(); ++index) {
    const State& state = states[index];
    const Value input = inputs[index];
    const Value output = outputs[index].value;
    for (const Dim& dim : state.first) dim.collect_symbols(symbols);
    if (input.element() != output.element() || input.rank() != output.rank() ||
        input.rank() != std::ssize(state.first) || state.growing_axis >= input.rank()) {
      return false;
    }
    if (!state.grows_in_place()) continue;
    if (output.as<op::Append>() == nullptr) return false;
    const Value head = output.node().inputs[0];
    if ((head.as<op::Reshape>() != nullptr ? head.node().inputs[0] : head) != input) return false;
  }
  return symbols.size() == given;
}

}  // namespace ingot::passes
