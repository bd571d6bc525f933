// Of each sequence, the span from its first real token to its last is kept, and the spans are laid end to end.
// Attention still reads its own bias there, so holes in a mask, windows and relative positions work as before.
#include <optional>

#include "ir/rewrite.h"
#include "passes/padding_leaks.h"

namespace ingot::passes {
namespace {

using ir::Reduction;

/// Between the rows of the packed form and the positions in a batch.
class Packing {
 public:
  Packing(Value input, const PaddingMask& mask) : batch_(mask.batch), length_(mask.length) {
    Graph& graph = input.graph();
    for (const auto& [given, needed] : {std::pair(input.dim(0), batch_), std::pair(input.dim(1), length_)}) {
      graph.require(given, Check::Relation::equal, needed, "the padding mask must have the shape of the tokens");
    }
    const Value is_padding = is_padding_ = equal(ir::reshape(input, {batch_, length_}), mask.padding);
    const Value position = ir::reshape(ir::iota(graph, length_), {1, length_});
    const auto number = [&](const Dim& dim) { return ir::dim_value(graph, {}, {dim}); };
    const Value end = max(reduce(select(is_padding, 0, position + 1), Reduction::max, {1}), 0);
    const Value first = min(reduce(select(is_padding, number(length_), position), Reduction::min, {1}), end);
    const Value size = end - first;
    const Value start = cumulative(size, {}) - size;
    spans_ = ir::concat({start, size, first}, 1);
    const Value is_kept = ir::map(Fn::bit_and, {less_equal(first, position), less(position, end)});
    const Values kept = graph.add(op::TruePositions{}, {ir::reshape(is_kept, {batch_ * length_})});
    rows_ = ir::read_count(kept[0], "#tokens", batch_ * length_);
    place_of_ = slice(kept[1], 0, 0, rows_);
    row_of_ = select(is_padding, number(rows_), start + position - first);
  }

  const Dim& rows() const { return rows_; }
  Value spans() const { return spans_; }

  /// It has one row if `x` is the same for all tokens.
  Value pack(Value x, TokenAxes axes) const {
    const Value leading = transpose(x, leading_order(x.rank(), axes));
    const bool is_merged = axes.batch == axes.length;
    const bool is_uniform = x.dim(axes.batch) == 1 && x.dim(axes.length) == 1 && batch_ * length_ != 1;
    if (is_uniform) return ir::reshape(leading, axes.packed(1, x.shape()));
    if (is_merged) return gather(leading, {place_of_}, 0);
    const Value length = ir::dim_value(x.graph(), {}, {max(length_, 1)});
    const Value zero = ir::scalar(x.graph(), DType::int64, 0);
    const Value sequence = x.dim(axes.batch) == 1 ? zero : place_of_ / length;
    const Value position = x.dim(axes.length) == 1 ? zero : ir::map(Fn::mod, {place_of_, length});
    return gather(leading, {ir::broadcast_to(sequence, {rows_}), position}, 0);
  }

  Value cleared(Value x) const { return select(along_tokens(is_padding_, {}, x.rank()), 0, x); }

  /// With zeros at padding.
  Value unpack(Value packed, TokenAxes axes, std::int64_t rank) const {
    Shape after(packed.rank(), 0);
    after[0] = 1;
    const Value rows = axes.batch == axes.length ? ir::reshape(row_of_, {batch_ * length_}) : row_of_;
    const Value leading = gather(pad(packed, Shape(packed.rank(), 0), after, 0.0), {rows}, 0);
    return transpose(leading, ir::inverse(leading_order(rank, axes)));
  }

 private:
  static Axes leading_order(std::int64_t rank, TokenAxes axes) {
    Axes order = axes.packed(axes.length, ir::axes_from(0, rank));
    if (axes.batch != axes.length) order.insert(order.begin(), axes.batch);
    return order;
  }

  Dim batch_;
  Dim length_;
  Dim rows_;
  Value is_padding_;
  Value spans_;
  Value row_of_;    // [batch, length]. Padding has a spare row after the last.
  Value place_of_;  // [rows], as sequence * length + position.
};

/// The operation for packed operands, which give a result of `shape`.
ir::Op packed_op(ir::Op op, const PackedNode& packed, const Shape& shape) {
  const TokenAxes axes = packed.result;
  if (auto* transpose = std::get_if<op::Transpose>(&op)) {
    Axes order = axes.packed(0, transpose->permutation);
    for (std::int64_t& axis : std::span(order).subspan(1)) axis = packed.operands[0].value().packed(axis);
    return op::Transpose{order};
  }
  if (const auto* slice = std::get_if<op::Slice>(&op))
    return op::Slice{axes.packed(0, slice->starts), axes.packed(1, slice->steps), shape};
  if (std::holds_alternative<op::Reshape>(op)) return op::Reshape{shape};
  if (std::holds_alternative<op::Broadcast>(op)) return op::Broadcast{shape};
  if (auto* concat = std::get_if<op::Concat>(&op)) concat->axis = axes.packed(concat->axis);
  if (auto* search = std::get_if<op::ArgReduce>(&op)) search->axis = axes.packed(search->axis);
  std::visit(
      [&](auto& each) {
        if constexpr (requires { each.axes; }) {
          for (std::int64_t& axis : each.axes) axis = axes.packed(axis);
        }
      },
      op);
  return op;
}

Value attend(const op::Attention& attention, const Values& operands, const Packing& packing, const Dim& longest) {
  Values inputs = operands;
  for (Value& input : std::span(inputs).first(3))
    input = ir::reshape(input, {1, packing.rows(), input.dim(1), input.dim(2)});
  inputs.push_back(packing.spans());
  const Value result = inputs[0].graph().add(op::PackedAttention{attention, longest}, inputs)[0];
  return ir::reshape(result, {packing.rows(), result.dim(2), result.dim(3)});
}

}  // namespace

Graph skip_padding(const Graph& graph, const ir::Evaluator& evaluator) {
  const PaddingMask mask = find_padding_mask(graph, evaluator);
  const Choices choices = choose_packed_nodes(graph, mask);
  const std::vector<bool> must_clear = outputs_to_clear(graph, mask, choices, evaluator);
  std::optional<Packing> packing;
  Values packed_values(graph.nodes().size());
  const auto pack = [&](Graph& into, const Node& old, const Values& inputs) -> Values {
    if (&old == &mask.input.node()) {
      const Values input = ir::build(into, old.op, inputs);
      packing.emplace(input[0], mask);
      return input;
    }
    const std::optional<PackedNode>& choice = choices[old.id];
    if (!choice || !packing) return {};
    Values operands = inputs;
    for (std::size_t index = 0; index < operands.size(); ++index) {
      const std::optional<TokenAxes>& axes = choice->operands[index];
      if (!axes) continue;
      const std::size_t source = old.inputs[index].node().id;
      const bool is_there = packed_values[source] && choices[source].value().result == *axes;
      operands[index] = is_there ? packed_values[source] : packing->pack(inputs[index], *axes);
    }
    const Shape shape = choice->result.packed(packing->rows(), old.results[0].shape);
    const auto* attention = old.as<op::Attention>();
    const Value packed = packed_values[old.id] = attention != nullptr
                                                     ? attend(*attention, operands, *packing, mask.length)
                                                     : ir::build(into, packed_op(old.op, *choice, shape), operands)[0];
    return choice->is_only_packed ? Values{packing->unpack(packed, choice->result, old.result().rank())} : Values{};
  };
  return ir::rewrite(graph, [&](Graph& into, const Node& old, const Values& inputs) {
    Values results = pack(into, old, inputs);
    for (std::size_t index = 0; index < old.results.size(); ++index) {
      if (!must_clear[old.first_value + index]) continue;
      if (results.empty()) results = ir::build(into, old.op, inputs);
      results[index] = packing.value().cleared(results[index]);
    }
    return results;
  });
}

}  // namespace ingot::passes
