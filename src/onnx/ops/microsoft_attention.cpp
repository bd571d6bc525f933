// ONNX Runtime's own operators of attention. Tensors are as in heads.h, and a cache is [batch, heads, length, size].
#include <cmath>

#include "onnx/ops/heads.h"

namespace ingot::onnx {
namespace {

void refuse(bool is_used, std::string_view what) {
  if (is_used) unsupported("{} is not supported", what);
}

double scale_of(const Node& node, Value q) {
  const double given = node.real("scale", 0);
  return given != 0 ? given : 1 / std::sqrt(static_cast<double>(fixed(q.dim(3), "the size of a head")));
}

Value sum_of(Value first, Value second) { return first && second ? first + second : first ? first : second; }

Value wide_bias(Value given) { return given ? widened(of_rank(given, 4, "attention_bias")) : given; }

/// Which keys a mask shows, ready to broadcast against the scores. Empty if it shows all.
Value shown_keys(Value mask, const Dim& batch, const Dim& keys) {
  if (mask.rank() == 2) return mask.dim(1) == 1 ? Value() : with_axes(less(0, mask), {1, 2});
  if (mask.rank() == 3) return with_axes(less(0, mask), {1});
  refuse(mask.rank() != 1 || mask.dim(0) == batch * 3 + 2, "this form of the mask");
  ir::Graph& graph = mask.graph();
  const Value key = cast(positions(graph, keys, 3, 4), mask.element());
  if (mask.dim(0) == batch) return less(key, along(mask, 0, 4));
  // The ends of the sequences may be followed by their starts.
  graph.require(mod(mask.dim(0), max(batch, 1)), Check::Relation::equal, 0,
                "the mask must have 1 or 2 indices for each row");
  graph.require(batch, Check::Relation::at_most, mask.dim(0), "the mask must have an index for each row");
  graph.require(mask.dim(0), Check::Relation::at_most, batch * 2, "the mask must have 1 or 2 indices for each row");
  const Value bounds = reshape(pad_axis(mask, 0, 0, batch * 2 - mask.dim(0), 0), {2, batch, 1, 1, 1});
  return both(less(key, take(bounds, 0, 0)), less_equal(take(bounds, 0, 1), key));
}

Value with_past(Value x, Value past) { return past ? moved_axis(ir::concat({past, moved_axis(x, 1, 2)}, 2), 2, 1) : x; }

/// What Attention and MultiHeadAttention do once they have their heads. `past` of the keys come before the queries.
Value attend(const Node& node, Value q, Value k, Value v, Value mask, Value given_bias, const Dim& past) {
  ir::Graph& graph = node.graph();
  const Value zero = scalar(graph, widened(q).element(), 0);
  const Value shown = mask ? shown_keys(mask, q.dim(0), k.dim(1)) : Value();
  Value bias =
      sum_of(shown ? select(shown, zero, node.real("mask_filter_value", -1e4F)) : Value(), wide_bias(given_bias));
  const bool is_causal = node.flag("unidirectional");
  const bool is_aligned = past + q.dim(1) == k.dim(1);
  if (is_causal && !is_aligned) {
    // Where the keys outnumber the queries, ONNX Runtime lets the last query see them all.
    const Value query = positions(graph, q.dim(1), 2, 4);
    const Value last_key = select(equal(query + 1, number(graph, q.dim(1))), number(graph, k.dim(1)), query);
    const Value is_visible = less_equal(positions(graph, k.dim(1), 3, 4), last_key + number(graph, past));
    bias = select(is_visible, bias ? bias : zero, -kInfinity);
  }
  return join_heads(attention(q, k, v, bias, {.scale = scale_of(node, q), .causal = is_causal && is_aligned}));
}

Values projected_attention(Node& node) {
  refuse(node.flag("past_present_share_buffer"), "past_present_share_buffer");
  refuse(node.flag("do_rotary"), "do_rotary");
  const Value weights = of_rank(node.input(1), 2, "weights");
  Value all = matmul(of_rank(node.input(0), 3, "the input"), weights);
  if (node.optional_input(2)) all = all + per_position(node.input(2), all, 2, "the bias");
  const Shape sizes = node.has("qkv_hidden_sizes")
                          ? shape_of(node.integers("qkv_hidden_sizes"))
                          : Shape(3, divided(node.graph(), weights.dim(1), 3, "the weights' width"));
  require_count(sizes.size(), 3, "qkv_hidden_sizes");
  of_shape(weights, {weights.dim(0), sizes[0] + sizes[1] + sizes[2]}, "weights");
  const auto part = [&](const Dim& start, const Dim& size) {
    return in_heads(slice(all, 2, start, size), node.positive("num_heads"));
  };
  const Value past = node.optional_input(4) ? of_rank(node.input(4), 5, "past") : Value();
  const Value k = with_past(part(sizes[0], sizes[1]), past ? take(past, 0, 0) : past);
  const Value v = with_past(part(sizes[0] + sizes[1], sizes[2]), past ? take(past, 0, 1) : past);
  const Value y =
      attend(node, part(0, sizes[0]), k, v, node.optional_input(3), node.optional_input(5), past ? past.dim(3) : 0);
  if (!node.wants(1)) return {y};
  return {y, ir::concat({with_axes(moved_axis(k, 1, 2), {0}), with_axes(moved_axis(v, 1, 2), {0})}, 0)};
}

/// The queries, keys and values of MultiHeadAttention, however they are packed, with their biases.
std::array<Value, 3> given_heads(const Node& node) {
  const Value query = node.input(0);
  const std::int64_t heads = node.positive("num_heads");
  std::array<Value, 3> parts;
  std::size_t biased = parts.size();
  if (query.rank() == 5) {
    parts = {take(query, 3, 0), take(query, 3, 1), take(query, 3, 2)};
  } else if (const Value key = node.input(1); key.rank() == 5) {
    parts = {in_heads(of_rank(query, 3, "query"), heads), take(key, 3, 0), take(key, 3, 1)};
  } else if (key.rank() == 4) {
    parts = {in_heads(of_rank(query, 3, "query"), heads), moved_axis(key, 1, 2),
             moved_axis(of_rank(node.input(2), 4, "value"), 1, 2)};
    biased = 1;  // These keys and values are a cache, and have had theirs.
  } else {
    for (std::size_t index = 0; index < parts.size(); ++index) {
      parts[index] = in_heads(of_rank(node.input(index), 3, "each of query, key and value"), heads);
    }
  }
  Dim start = 0;
  for (Value& part : std::span(parts).first(node.optional_input(3) ? biased : 0)) {
    const Dim size = part.dim(2) * part.dim(3);
    part = part + reshape(slice(of_rank(node.input(3), 1, "the bias"), 0, start, size), dims_of(part, 2));
    start = start + size;
  }
  return parts;
}

Values multi_head_attention(Node& node) {
  refuse(node.optional_input(8) || node.optional_input(9), "a cache that shares its buffer");
  refuse(node.wants(3), "the output qk");
  const auto [q, keys, values] = given_heads(node);
  const Value past = node.optional_input(6) ? of_rank(node.input(6), 4, "past_key") : Value();
  const Value k = with_past(keys, past);
  const Value v = with_past(values, node.optional_input(7));
  const Value y = attend(node, q, k, v, node.optional_input(4), node.optional_input(5), past ? past.dim(2) : 0);
  return {y, moved_axis(k, 1, 2), moved_axis(v, 1, 2)};
}

/// By the caches at `index` and after it, at places that broadcast to [batch, length].
Value rotated_at(const Node& node, Value x, std::size_t index, Value places, bool interleaved) {
  const Value cosines = of_rank(node.input(index), 2, "cos_cache");
  const Value sines = of_shape(node.input(index + 1), cosines.shape(), "sin_cache");
  return rotated(x, cosines.dim(1), gather(cosines, {places}, 0), gather(sines, {places}, 0), interleaved);
}

Value rotary_embedding(Node& node) {
  ir::Graph& graph = node.graph();
  const Value given = node.input(0);
  const Dim width = of_rank(node.input(2), 2, "cos_cache").dim(1) * 2;
  if (const std::int64_t stated = node.integer("rotary_embedding_dim", 0); stated != 0) {
    graph.require(width, Check::Relation::equal, stated, "cos_cache must be half as wide as rotary_embedding_dim");
  }
  Value x;
  if (given.rank() == 4) {
    x = moved_axis(given, 1, 2);
  } else {
    const Dim& hidden = of_rank(given, 3, "an input that does not have rank 4").dim(2);
    const bool has_heads = node.integer("num_heads", 0) != 0;
    x = in_heads(given, has_heads ? Dim(node.positive("num_heads")) : divided(graph, hidden, width, "the hidden size"));
  }
  const Value ids = node.input(1);
  const Value places = ids.rank() == 2 ? ids : reshape(ids, {}) + positions(graph, x.dim(1), 1, 2);
  return join_heads(rotated_at(node, x, 2, places, node.flag("interleaved")), given.rank());
}

/// A cache of `capacity` rows: each sequence's `past` ones, [batch, 1], then the new ones, then zeros.
Value updated_cache(Value x, Value cache, Value past, const Dim& capacity) {
  ir::Graph& graph = x.graph();
  const Value row = positions(graph, capacity, 1, 2) - past;
  const Value picked = gather(x, {positions(graph, x.dim(0), 0, 2), clamped_index(row, x.dim(1))}, 0);
  const Value fresh = moved_axis(select(with_axes(is_inside(row, x.dim(1)), {2, 3}), picked, 0), 1, 2);
  if (!cache) return fresh;
  const Value old = pad_axis(cache, 2, 0, capacity - cache.dim(2), 0);
  return select(with_axes(less(row, 0), {1, 3}), of_shape(old, fresh.shape(), "a cache, once it has grown,"), fresh);
}

/// For what ir::op::Attention lacks. `sink` is one more score for each head, whose key has no value.
Value attend_in_steps(const Node& node, Value q, Value k, Value v, Value bias, Value visible, Value sink) {
  const Dim& heads = q.dim(2);
  Value scores =
      matmul(widened(moved_axis(q, 2, 1)), transposed_matrices(repeated_heads(widened(k), heads))) * scale_of(node, q);
  if (const double cap = node.real("softcap", 0); cap > 0) scores = map(Fn::tanh, {scores / cap}) * cap;
  scores = select(visible, sum_of(scores, bias), -kInfinity);
  if (sink) scores = ir::concat({scores, broadcast_to(sink, joined({dims_of(scores, 0, 3), {1}}))}, 3);
  const Value weights = slice(softmax(scores, {.axes = {3}}), 3, 0, k.dim(2));
  return moved_axis(cast(matmul(weights, repeated_heads(widened(v), heads)), q.element()), 1, 2);
}

std::array<Value, 3> grouped_heads(const Node& node) {
  const std::int64_t heads = node.positive("num_heads");
  const std::int64_t shared = node.positive("kv_num_heads");
  const Value query = of_rank(node.input(0), 3, "query");
  if (node.optional_input(1)) {
    return {in_heads(query, heads), in_heads(of_rank(node.input(1), 3, "key"), shared),
            in_heads(of_rank(node.input(2), 3, "value"), shared)};
  }
  const Value all = in_heads(query, Dim(heads) + Dim(shared) * 2);
  return {slice(all, 2, 0, heads), slice(all, 2, heads, shared), slice(all, 2, Dim(heads) + shared, shared)};
}

Values group_query_attention(Node& node) {
  ir::Graph& graph = node.graph();
  refuse(node.optional_input(12) || node.optional_input(13), "a quantised cache");
  refuse(node.optional_input(14) || node.optional_input(15), "normalising the queries and keys");
  refuse(static_cast<bool>(node.optional_input(16)), "query_seqlens");
  refuse(node.flag("sliding_window_cache"), "sliding_window_cache");
  refuse(node.wants(3), "output_qk");
  auto [q, k, v] = grouped_heads(node);
  const Dim length = q.dim(1);
  const Dim total = node.size(node.input(6), {.usual = length.usual()});
  const Value cache = node.optional_input(3) ? of_rank(node.input(3), 4, "past_key") : Value();
  const Dim capacity = cache ? max(total, cache.dim(2)) : total;

  // A first prompt may be padded, and then its sequences are shorter than its queries.
  const Value ends = cast(reshape(node.input(5), {q.dim(0), 1}), DType::int64) + 1;
  const Value is_first = equal(number(graph, total), number(graph, length));
  const Value past = select(is_first, 0, ends - number(graph, length));
  const Value places = past + positions(graph, length, 1, 2);
  if (node.flag("do_rotary")) {
    Value ids = places;
    if (const Value given = node.optional_input(9)) {  // A first prompt counts on from the first of them.
      ids = select(is_first, take(flattened(given), 0, 0) + places, of_rank(given, 2, "position_ids"));
    }
    for (Value* x : {&q, &k}) *x = rotated_at(node, *x, 7, ids, node.flag("rotary_interleaved"));
  }
  const Value keys = updated_cache(k, cache, past, capacity);
  const Value values = updated_cache(v, node.optional_input(4), past, capacity);

  const Value key = positions(graph, capacity, 3, 4);
  const Value behind = with_axes(places, {1, 3}) - key;
  Value visible = less(key, with_axes(ends, {1, 3}));
  if (node.flag("causal", true)) visible = less_equal(0, behind);
  if (const std::int64_t window = node.integer("local_window_size", -1); window >= 0) {
    visible = both(visible, less(behind, number(graph, window)));
  }
  Value bias = wide_bias(node.optional_input(10));
  if (bias) bias = pad_axis(bias, 3, 0, capacity - bias.dim(3), 0);

  const Value zero = scalar(graph, widened(q).element(), 0);
  Value sink = node.integer("smooth_softmax", 0) == 1 ? zero : Value();
  if (node.optional_input(11)) sink = along(widened(of_shape(node.input(11), {q.dim(2)}, "head_sink")), 1, 4);
  const Value y = sink || node.real("softcap", 0) > 0
                      ? attend_in_steps(node, q, keys, values, bias, visible, sink)
                      : attention(q, moved_axis(keys, 1, 2), moved_axis(values, 1, 2),
                                  select(visible, bias ? bias : zero, -kInfinity), {.scale = scale_of(node, q)});
  return {join_heads(y), keys, values};
}

// clang-format off
constexpr std::array kOperators{
    Operator{"Attention", 1, projected_attention, kMicrosoft},
    Operator{"GroupQueryAttention", 1, group_query_attention, kMicrosoft},
    Operator{"MultiHeadAttention", 1, multi_head_attention, kMicrosoft},
    Operator{"RotaryEmbedding", 1, rotary_embedding, kMicrosoft},
};
// clang-format on

}  // namespace

Operators microsoft_attention_operators() { return kOperators; }

}  // namespace ingot::onnx
