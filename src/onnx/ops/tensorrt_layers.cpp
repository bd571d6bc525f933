// TensorRT's plugins for norms and for BERT, whose tensors are [length, batch, size, 1, 1] or [tokens, size, 1, 1].
#include <cmath>

#include "onnx/ops/heads.h"
#include "onnx/ops/tensorrt.h"

namespace ingot::onnx {
namespace {

constexpr double kBertEpsilon = 1e-12;

Value scaled_along(Value x, std::int64_t axis, Value scale, Value bias) {
  const auto fit = [&](Value vector, std::string_view what) {
    return per_position(cast(flattened(vector), x.element()), x, axis, what);
  };
  return x * fit(scale, "the scale") + fit(bias, "the bias");
}

Value group_normalization(Node& node) {
  const Fields fields(node);
  const Value x = of_least_rank(node.input(0), 2, "the input");
  const std::int64_t groups = fields.positive("num_groups", 1);
  const Dim channels = divided(node.graph(), x.dim(1), groups, "the number of channels");
  const Value grouped = reshape(x, {x.dim(0), groups, channels * product(dims_of(x, 2))});
  const Value y = norm(grouped, {.axes = {2}, .epsilon = fields.real("eps", fields.real("epsilon", 1e-5))});
  return scaled_along(reshape(y, x.shape()), 1, node.input(1), node.input(2));
}

Value instance_normalization(Node& node) {
  const Fields fields(node);
  const Value x = of_least_rank(node.input(0), 3, "the input");
  const Value normal = norm(x, {.axes = ir::axes_from(2, x.rank()), .epsilon = fields.real("epsilon", 1e-5)});
  const Value scale = fields.weights(node.has("scale") ? "scale" : "scales");  // The README's name, or the source's.
  const Value y = scaled_along(normal, 1, scale, fields.weights("bias"));
  return fields.integer("relu", 0) > 0 ? select(less(y, 0), y * fields.real("alpha", 0), y) : y;
}

/// The axis of the features, which may be followed by two of size 1.
std::int64_t feature_axis(Value x) {
  of_least_rank(x, 2, "the input");
  return x.rank() >= 4 ? x.rank() - 3 : x.rank() - 1;
}

Value without_trailing_ones(Value x) { return reshape(x, dims_of(x, 0, feature_axis(x) + 1)); }

Value layer_norm(Value x, Value gamma, Value beta) {
  return scaled_along(norm(x, {.axes = {x.rank() - 1}, .epsilon = kBertEpsilon}), -1, gamma, beta);
}

/// Where sequences lie end to end, each token's sequence and its place in that.
std::pair<Value, Value> owners(Value offsets, const Dim& tokens) {
  const Value token = iota(offsets.graph(), tokens);
  const Value has_ended = less_equal(slice(offsets, 0, 1, offsets.dim(0) - 1), with_axes(token, {1}));
  const Value sequence = flattened(reduce(cast(has_ended, DType::int64), Reduction::sum, {1}));
  return {sequence, token - gather(offsets, {sequence}, 0)};
}

Value offsets_at(const Node& node, std::size_t index) {
  return cast(of_rank(node.input(index), 1, "the cumulative lengths"), DType::int64);
}

Values embed_layer_norm(Node& node) {
  const Fields fields(node);
  const bool is_packed = fields.version(2) == 2;
  const Value ids = of_rank(node.input(0), is_packed ? 1 : 2, "token_id");
  const Value gamma = fields.weights("bert_embeddings_layernorm_gamma");
  const Value words = fields.weights("bert_embeddings_word_embeddings");
  const auto rows = [&](Value table, Value indices) {
    const Dim count = divided(node.graph(), table.dim(0), gamma.dim(0), "the size of an embedding");
    return gather(cast(reshape(table, {count, gamma.dim(0)}), words.element()), {indices}, 0);
  };
  const Value places =
      is_packed ? owners(offsets_at(node, 2), ids.dim(0)).second : positions(node.graph(), ids.dim(0), 0, 2);
  const Value sum =
      rows(words, ids) + rows(fields.weights("bert_embeddings_position_embeddings"), places) +
      rows(fields.weights("bert_embeddings_token_type_embeddings"), of_shape(node.input(1), ids.shape(), "segment_id"));
  const Value y = with_axes(layer_norm(sum, gamma, fields.weights("bert_embeddings_layernorm_beta")), {-2, -1});
  if (is_packed) return {y, filled(node.graph(), DType::int32, {0}, 0)};
  const Value is_real = less(0, of_shape(node.input(2), ids.shape(), "input_mask"));
  return {y, reduce(cast(transposed_matrices(is_real), DType::int32), Reduction::sum, {1})};
}

Value skip_layer_norm(Node& node) {
  const Fields fields(node);
  fields.version(2);
  Value x = without_trailing_ones(node.input(0));
  if (node.has("bias")) x = x + per_position(cast(fields.weights("bias"), x.element()), x, -1, "the bias");
  const Value sum = x + fitted(without_trailing_ones(node.input(1)), x);
  return reshape(layer_norm(sum, fields.weights("gamma"), fields.weights("beta")), node.input(0).shape());
}

/// From a length for each sequence to [batch, heads, 1]. Lengths that the graph counts are counted again for each head,
/// so that one launch goes from the mask to the bias.
Value for_each_head(Value lengths, const Dim& batch, std::int64_t heads) {
  const auto* count = lengths.as<ir::op::Reduce>();
  if (count == nullptr || lengths.shape() != Shape{batch, 1} || count->axes != Axes{1}) {
    return broadcast_to(along(of_shape(flattened(lengths), {batch}, "the mask"), 0, 3), {batch, heads, 1});
  }
  const Value counted = lengths.node().inputs[0];
  return reduce(broadcast_to(with_axes(counted, {1}), {batch, heads, counted.dim(1)}), count->reduction, {2});
}

/// From [length, batch, 3 * size], in which each head's query, key and value are together. `lengths` may be empty.
/// All the batch's heads count as those of one sequence, so that neither the input nor the result is transposed.
Value attend(const Fields& fields, Value x, Value lengths) {
  ir::Graph& graph = x.graph();
  const std::int64_t heads = fields.positive("num_heads");
  const std::int64_t size = divided(graph, fields.positive("hidden_size"), heads, "hidden_size").constant();
  const Dim& length = x.dim(0);
  const Dim& batch = x.dim(1);
  const Value all =
      reshape(of_shape(x, {length, batch, Dim(heads) * size * 3}, "the input"), {1, length, batch * heads, size * 3});
  Value bias;
  if (lengths) {
    const Value ends = cast(for_each_head(lengths, batch, heads), DType::int64);
    bias = select(less(positions(graph, length, 2, 3), ends), scalar(graph, x.element(), 0), -kInfinity);
    bias = reshape(bias, {1, batch * heads, 1, length});
  }
  const ir::op::Attention options{.scale = 1 / std::sqrt(static_cast<double>(size)),
                                  .zero_masked_rows = static_cast<bool>(bias)};
  const auto part = [&](std::int64_t index) { return slice(all, 3, index * size, size); };
  return reshape(attention(part(0), part(1), part(2), bias, options), {length, batch, Dim(heads) * size});
}

// Only attention sees the padding. Offsets that do not fit the tokens or the longest length give an index out of range.
Value attend_packed(const Node& node, Value x) {
  const Value offsets = offsets_at(node, 2);
  const Dim count = offsets.dim(0) - 1;
  const Value starts = slice(offsets, 0, 0, count);
  const Value lengths = slice(offsets, 0, 1, count) - starts;
  const Value place = positions(node.graph(), of_rank(node.input(3), 1, "max_seqlen").dim(0), 0, 2);
  // Padding repeats a sequence's own last token, so that nothing of another can reach it.
  const Value rows = starts + min(place, lengths - 1);
  const auto [sequence, position] = owners(offsets, x.dim(0));
  return gather(attend(Fields(node), gather(x, {rows}, 0), lengths), {position, sequence}, 0);
}

Value qkv_to_context(Node& node) {
  const Fields fields(node);
  const Value x = without_trailing_ones(node.input(0));
  const bool is_packed = fields.version(2) == 2 && fields.flag("var_seqlen");
  of_rank(x, is_packed ? 2 : 3, "the input, without its axes of 1,");
  const bool has_mask = !is_packed && fields.flag("has_mask", node.input_count() > 1);
  const Value y = is_packed ? attend_packed(node, x) : attend(fields, x, has_mask ? node.input(1) : Value());
  return reshape(y, joined({y.shape(), dims_of(node.input(0), x.rank())}));
}

// clang-format off
constexpr std::array kOperators{
    Operator{"CustomEmbLayerNormPluginDynamic", 1, embed_layer_norm, kAnyDomain},
    Operator{"CustomQKVToContextPluginDynamic", 1, qkv_to_context, kAnyDomain},
    Operator{"CustomSkipLayerNormPluginDynamic", 1, skip_layer_norm, kAnyDomain},
    Operator{"GroupNormalizationPlugin", 1, group_normalization, kAnyDomain},
    Operator{"InstanceNormalization_TRT", 1, instance_normalization, kAnyDomain},
};
// clang-format on

}  // namespace

Operators tensorrt_layer_operators() { return kOperators; }

}  // namespace ingot::onnx
