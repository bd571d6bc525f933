#include "onnx/importer.h"
#include "onnx/ops/heads.h"

namespace ingot::onnx {
namespace {

/// From [batch, heads, length, size] or [batch, length, heads * size] to [batch, length, heads, size].
Value split_heads(const Node& node, Value x, std::string_view heads_attribute) {
  if (x.rank() == 4) return moved_axis(x, 1, 2);
  of_rank(x, 3, "an input that does not have rank 4");
  return in_heads(x, node.positive(heads_attribute));
}

/// The keys or values of all steps so far, as [batch, heads, length, size].
Value with_past(const Node& node, std::size_t current, std::size_t past) {
  const Value x = moved_axis(split_heads(node, node.input(current), "kv_num_heads"), 2, 1);
  return node.optional_input(past) ? ir::concat({node.input(past), x}, 2) : x;
}

/// Which keys each query may see by their positions alone. Empty if it sees them all.
Value visible_keys(const Node& node, Value q, const Dim& keys, bool causal) {
  ir::Graph& graph = node.graph();
  const Value key = positions(graph, keys, 3, 4);
  Value visible;
  const auto demand = [&](Value condition) { visible = visible ? both(visible, condition) : condition; };
  Value offset = number(graph, node.optional_input(4) ? node.input(4).dim(2) : 0);
  if (const Value lengths = node.optional_input(6)) {
    const Value length = per_position(lengths, q, 0, "nonpad_kv_seqlen");
    demand(less(key, length));
    offset = length - number(graph, q.dim(1));
  }
  const Value ahead = key - (positions(graph, q.dim(1), 2, 4) + offset);
  if (causal) demand(less_equal(ahead, 0));
  if (const std::int64_t left = node.integer("left_window_size", -1); left >= 0) {
    demand(less_equal(number(graph, -left), ahead));
  }
  if (const std::int64_t right = node.integer("right_window_size", -1); right >= 0) {
    demand(less_equal(ahead, number(graph, right)));
  }
  return visible;
}

/// What is added to the scores. May be empty.
Value score_bias(const Node& node, Value q, const Dim& keys, bool causal) {
  const Value zero = scalar(node.graph(), q.element(), 0);
  Value bias = node.optional_input(3);
  if (bias) {
    bias = bias.element() == DType::boolean ? select(bias, zero, -kInfinity) : cast(bias, q.element());
    // From opset 24 a short mask hides the keys past its end.
    if (node.opset() >= 24 && bias.rank() > 0) {
      node.graph().require(bias.dim(-1), Check::Relation::at_most, keys, "attn_mask must not be longer than the keys");
      bias = pad_axis(bias, -1, 0, keys - bias.dim(-1), -kInfinity);
    }
  }
  const Value visible = visible_keys(node, q, keys, causal);
  return visible ? select(visible, bias ? bias : zero, -kInfinity) : bias;
}

Value scale_of(const Node& node, const Dim& head_size) {
  return node.has("scale") ? scalar(node.graph(), DType::float64, node.real("scale"))
                           : map(Fn::rsqrt, {number(node.graph(), head_size, DType::float64)});
}

/// The type in which to multiply.
DType product_type(const Node& node, Value q) {
  return node.type("softmax_precision", DType::float32) == DType::float64 ? DType::float64 : widened(q).element();
}

/// For what ir::op::Attention lacks. Gives the result as [batch, queries, heads, size], and `qk_matmul_output`.
std::pair<Value, Value> attend_in_steps(const Node& node, Value q, Value k, Value v, Value scale) {
  const DType wide = product_type(node, q);
  const Dim& heads = q.dim(2);
  const Value raw = matmul(cast(moved_axis(q, 2, 1), wide), transposed_matrices(repeated_heads(cast(k, wide), heads))) *
                    cast(scale, wide);
  const double cap = node.real("softcap", 0);
  const Value capped = cap > 0 ? map(Fn::tanh, {raw / cap}) * cap : raw;
  const Value bias = score_bias(node, q, k.dim(2), node.flag("is_causal"));
  const Value scores = bias ? capped + fitted(cast(bias, wide), capped) : capped;
  const Value sees_nothing = equal(reduce(scores, Reduction::max, {3}), -kInfinity);
  const Value weights = select(sees_nothing, 0, softmax(scores, {.axes = {3}}));
  const Value y = matmul(weights, repeated_heads(cast(v, wide), heads));

  const std::array stages{raw, capped, scores, weights};
  const std::int64_t stage = node.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= std::ssize(stages)) invalid("qk_matmul_output_mode must be 0 to 3, not {}", stage);
  return {moved_axis(cast(y, q.element()), 1, 2), cast(stages[stage], q.element())};
}

Values scaled_attention(Node& node) {
  const Value q = split_heads(node, node.input(0), "q_num_heads");
  const Value k = with_past(node, 1, 4);
  const Value v = with_past(node, 2, 5);
  const std::int64_t rank = node.input(0).rank();
  const Value scale = scale_of(node, q.dim(3));
  const std::optional<Tensor> known_scale = node.known(scale);
  const bool is_plain = known_scale && !node.wants(3) && node.real("softcap", 0) <= 0 && v.element() == q.element() &&
                        node.type("softmax_precision", DType::float32) != DType::float64 &&
                        exact_div(q.dim(2), k.dim(1));
  if (!is_plain) {
    const auto [y, scores] = attend_in_steps(node, q, k, v, scale);
    return {join_heads(y, rank), k, v, scores};
  }
  // The IR lines the last query up with the last key, which is ONNX's rule only if there are as many new keys.
  const Dim past = node.optional_input(4) ? node.input(4).dim(2) : 0;
  const bool is_causal = node.flag("is_causal");
  const bool is_aligned = !node.optional_input(6) && past + q.dim(1) == k.dim(2);
  const Value bias = score_bias(node, q, k.dim(2), is_causal && !is_aligned);
  const ir::op::Attention options{.scale = float_at(*known_scale, 0),
                                  .causal = is_causal && is_aligned,
                                  .zero_masked_rows = static_cast<bool>(bias)};
  return {join_heads(attention(q, moved_axis(k, 1, 2), moved_axis(v, 1, 2), bias, options), rank), k, v};
}

/// What the node's graph of that name, if it has one, makes of `x`. Empty if something in it was refused.
Value modified(const Node& node, std::string_view name, Value x) {
  if (!node.has(name)) return x;
  const Items outputs = node.call(node.subgraph(name), {Item{x}});
  require_count(outputs.size(), 1, fmt::format("the list of outputs of {}", name));
  const Item& output = outputs[0];
  if (!output) return {};
  if (output.kind == Kind::sequence || output.table || output.elements.element() != x.element()) {
    invalid("{} must give a tensor of {}, as it is given", name, name_of(x.element()));
  }
  const Item result = output.kind == Kind::unranked ? node.importer().ranked(output, Ints(4, kAnySize)) : output;
  return of_shape(result.elements, x.shape(), fmt::format("the output of {}", name));
}

Value flex_attention(Node& node) {
  const Value q = of_rank(node.input(0), 4, "Q");
  const Value k = of_rank(node.input(1), 4, "K");
  const Value v = of_rank(node.input(2), 4, "V");
  const Value scale = scale_of(node, q.dim(3));
  const DType wide = product_type(node, q);
  const Dim& heads = q.dim(1);
  const std::optional<Tensor> known_scale = node.known(scale);
  if (known_scale && !node.has("score_mod") && !node.has("prob_mod") && wide == widened(q).element() &&
      exact_div(heads, k.dim(1))) {
    const Value y = attention(moved_axis(q, 1, 2), moved_axis(k, 1, 2), moved_axis(v, 1, 2), {},
                              {.scale = float_at(*known_scale, 0)});
    return moved_axis(y, 2, 1);
  }
  const Value raw =
      matmul(cast(q, wide), transposed_matrices(repeated_heads(cast(k, wide), heads))) * cast(scale, wide);
  const Value scores = modified(node, "score_mod", cast(raw, node.type("softmax_precision", wide)));
  if (!scores) return {};
  const Value weights = modified(node, "prob_mod", softmax(scores, {.axes = {3}}));
  if (!weights) return {};
  return cast(matmul(cast(weights, wide), repeated_heads(cast(v, wide), heads)), q.element());
}

Value rotary_embedding(Node& node) {
  const Value x = split_heads(node, node.input(0), "num_heads");
  const std::int64_t given = node.integer("rotary_embedding_dim", 0);
  const Dim width = given != 0 ? Dim(given) : x.dim(3);
  const Dim half = divided(node.graph(), width, 2, "the rotated size");
  const auto table = [&](std::size_t index, std::string_view name) {
    const Value ids = node.optional_input(3);
    return of_rank(ids ? gather(node.input(index), {of_rank(ids, 2, "position_ids")}, 0) : node.input(index), 3, name);
  };
  const Value cosines = table(1, "cos_cache, at the positions,");
  const Value sines = table(2, "sin_cache, at the positions,");
  return join_heads(rotated(x, half, cosines, sines, node.flag("interleaved")), node.input(0).rank());
}

// clang-format off
constexpr std::array kOperators{
    Operator{"Attention", 23, scaled_attention},
    Operator{"FlexAttention", 1, flex_attention, "ai.onnx.preview"},
    Operator{"RotaryEmbedding", 23, rotary_embedding},
};
// clang-format on

}  // namespace

Operators attention_operators() { return kOperators; }

}  // namespace ingot::onnx
