// Operators on sequences. One of known length stays a list of tensors, as long as positions in it are constants.
#include <algorithm>

#include "onnx/importer.h"
#include "onnx/nesting.h"
#include "onnx/ops/common.h"

namespace ingot::onnx {
namespace {

constexpr std::int64_t kMostListed = 1024;
/// SequenceMap's body is written out for each of up to this many tensors.
constexpr std::int64_t kMostUnrolled = 8;
constexpr std::int64_t kStringType = 8;

Item sequence_input(const Node& node, std::size_t index = 0) {
  Item sequence = node.item(index);
  if (sequence.kind != Kind::sequence) invalid("input {} is a tensor, but must be a sequence", index);
  sequence.present = {};
  return sequence;
}

Dim length_of(const Item& sequence) {
  return sequence.is_listed() ? Dim(std::ssize(sequence.members)) : sequence.shapes.dim(0);
}

Value total(Value x) { return reshape(reduce(x, Reduction::sum, ir::axes_from(0, x.rank())), {}); }

/// How many elements each tensor has. The -1s that fill up a row count as 1.
Value sizes_of(Value shapes) { return flattened(reduce(abs(shapes), Reduction::product, {1})); }

/// How many elements the tensors before that position have.
Value offset_of(Value shapes, Value position) {
  return total(select(less(iota(shapes.graph(), shapes.dim(0)), position), sizes_of(shapes), 0));
}

/// A position input, counted from the front. `slack` is 1 if it may be the length itself.
Value position_in(const Node& node, const Item& sequence, std::size_t index, std::int64_t slack) {
  const Dim length = length_of(sequence);
  const Value given = node.optional_item(index).elements;
  if (given && !is_integer(given.element())) invalid("the position must be an integer");
  Value position = given ? cast(reshape(given, {}), DType::int64) : number(node.graph(), length - 1 + slack);
  if (const std::optional<Dim> known = node.known_dim(position)) position = number(node.graph(), *known);
  if (given) position = select(less(position, 0), position + number(node.graph(), length), position);
  node.importer().require(is_inside(position, length + slack), "the position must be within the sequence");
  return position;
}

std::optional<std::int64_t> listed_position(const Node& node, const Item& sequence, Value position) {
  const std::optional<Dim> known = sequence.is_listed() ? node.known_dim(position) : std::nullopt;
  return known && known->is_constant() ? std::optional(known->constant()) : std::nullopt;
}

Item member_at(const Node& node, const Item& given, Value position) {
  if (const std::optional<std::int64_t> index = listed_position(node, given, position)) return given.members[*index];
  const Item sequence = unlisted(given);
  const Value row = gather(sequence.shapes, {position}, 0);
  const Dim offset = node.size(offset_of(sequence.shapes, position));
  const Value rank = total(cast(less_equal(0, row), DType::int64));
  if (!sequence.sizes) {
    return {slice(sequence.elements, 0, offset, node.size(gather(sizes_of(sequence.shapes), {position}, 0))),
            Kind::unranked, slice(row, 0, 0, node.size(rank)), sequence.table};
  }
  Shape shape = shape_of(*sequence.sizes);
  node.importer().require(equal(rank, static_cast<double>(shape.size())),
                          fmt::format("the model says that the sequence's tensors have rank {}", shape.size()));
  const Value wide = gather(widened_shapes(sequence.shapes, std::ssize(shape)), {position}, 0);
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == kAnySize) shape[axis] = node.size(max(take(wide, 0, axis), 0));
  }
  return {.elements = reshape(slice(sequence.elements, 0, offset, product(shape)), shape), .table = sequence.table};
}

/// The tensors from position `first` to before `end`, of a sequence that is not listed.
Item part_of(const Node& node, Item sequence, const Dim& first, const Dim& end) {
  const auto offset = [&](const Dim& position) {
    if (position == 0) return Dim(0);
    if (position == length_of(sequence)) return sequence.elements.dim(0);
    return node.size(offset_of(sequence.shapes, number(node.graph(), position)));
  };
  const Dim start = offset(first);
  sequence.elements = slice(sequence.elements, 0, start, max(offset(end) - start, 0));
  sequence.shapes = slice(sequence.shapes, 0, first, max(end - first, 0));
  return sequence;
}

// A position that is out of range is reported by its check, and not as a size.
Dim place(const Node& node, Value position) { return node.size(max(position, 0)); }

Item appended(const Item& sequence, const Item& tensor) { return chained({sequence, listed({tensor})}); }

Items empty(Node& node) {
  const bool has_strings = node.integer("dtype", 0) == kStringType;
  const DType element = has_strings ? DType::int64 : node.type("dtype", DType::float32);
  return {blank(node.graph(), {element, Kind::sequence, has_strings})};
}

Items construct(Node& node) {
  node.item(0);
  return {listed(node.items())};
}

Value length(Node& node) { return number(node.graph(), length_of(sequence_input(node))); }

Items at(Node& node) {
  const Item sequence = sequence_input(node);
  node.item(1);
  return {member_at(node, sequence, position_in(node, sequence, 1, 0))};
}

Items insert(Node& node) {
  Item sequence = sequence_input(node);
  const Value position = position_in(node, sequence, 2, 1);
  const std::optional<std::int64_t> index = listed_position(node, sequence, position);
  if (index && std::ssize(sequence.members) < kMostListed) {
    sequence.members.insert(sequence.members.begin() + *index, node.item(1));
    return {listed(std::move(sequence.members))};
  }
  if (!node.optional_item(2)) return {appended(sequence, node.item(1))};
  sequence = unlisted(sequence);
  const Dim before = place(node, position);
  return {chained({part_of(node, sequence, 0, before), listed({node.item(1)}),
                   part_of(node, sequence, before, length_of(sequence))})};
}

Items erase(Node& node) {
  Item sequence = sequence_input(node);
  const Value position = position_in(node, sequence, 1, 0);
  if (const std::optional<std::int64_t> index = listed_position(node, sequence, position)) {
    sequence.members.erase(sequence.members.begin() + *index);
    sequence.is_blank = sequence.members.empty();
    return {sequence};
  }
  sequence = unlisted(sequence);
  const Dim before = place(node, position);
  return {chained({part_of(node, sequence, 0, before), part_of(node, sequence, before + 1, length_of(sequence))})};
}

/// For each of a sequence's `count` elements, where it is in the tensor that joins the sequence along some axis.
/// `rows` is the product of the sizes before that axis.
Value joined_positions(Value shapes, const Dim& count, Value rows) {
  ir::Graph& graph = shapes.graph();
  const Value sizes = sizes_of(shapes);
  const Value ends = cumulative(sizes, {.reduction = Reduction::sum});
  const Value marks = scatter(filled(graph, DType::int64, {count + 1}, 0), filled(graph, DType::int64, ends.shape(), 1),
                              {ends}, {.combine = Fn::add});
  const Value owner = slice(cumulative(marks, {.reduction = Reduction::sum}), 0, 0, count);
  rows = max(rows, 1);
  const Value start = gather(ends - sizes, {owner}, 0);
  const Value width = gather(sizes, {owner}, 0) / rows;
  const Value inside = iota(graph, count) - start;
  return inside / width * (number(graph, count) / rows) + start / rows + mod(inside, width);
}

Item split_unlisted(const Item& tensor, std::int64_t axis, Value lengths, bool keeps_axis) {
  const Value x = tensor.elements;
  ir::Graph& graph = x.graph();
  Shape others = x.shape();
  Ints sizes = *form_of(tensor).sizes;
  sizes[axis] = kAnySize;
  if (!keeps_axis) {
    others.erase(others.begin() + axis);
    sizes.erase(sizes.begin() + axis);
  }
  const std::int64_t rank = std::ssize(others);
  Value shapes = broadcast_to(dim_value(graph, {rank}, others), {lengths.dim(0), rank});
  if (keeps_axis) {
    shapes = select(equal(positions(graph, rank, 1, 2), static_cast<double>(axis)), along(lengths, 0, 2), shapes);
  }
  Value elements = flattened(x);
  if (const Dim rows = product(dims_of(x, 0, axis)); rows != 1) {
    elements = gather(elements, {joined_positions(shapes, x.size(), number(graph, rows))}, 0);
  }
  return {.elements = elements, .kind = Kind::sequence, .shapes = shapes, .table = tensor.table, .sizes = sizes};
}

Items split(Node& node) {
  const Item tensor = node.ranked_item(0);
  const Value x = tensor.elements;
  const std::int64_t axis = resolve_axis(node.integer("axis", 0), x.rank());
  ir::Graph& graph = node.graph();
  Value lengths = node.optional_input(1);
  const bool keeps_axis = lengths || node.flag("keepdims", true);
  Shape listed_lengths;
  if (!lengths || lengths.rank() == 0) {
    const Dim each = lengths ? node.size(lengths, {.least = 1}) : 1;
    const Dim count = ceil_div(x.dim(axis), each);
    for (std::int64_t i = 0; count.is_constant() && count.constant() <= kMostListed && i < count.constant(); ++i) {
      listed_lengths.push_back(min(x.dim(axis) - each * i, each));
    }
    lengths = min(number(graph, x.dim(axis)) - iota(graph, count) * number(graph, each), number(graph, each));
  } else {
    const Dim count = of_rank(lengths, 1, "split").dim(0);
    if (count.is_constant() && count.constant() <= kMostListed) listed_lengths = node.sizes(lengths);
    lengths = cast(lengths, DType::int64);
    const Value size = number(graph, x.dim(axis));
    node.importer().require(both(equal(total(lengths), size), equal(total(abs(lengths)), size)),
                            "the lengths in split must add up to that of the axis");
  }
  if (listed_lengths.empty()) return {split_unlisted(tensor, axis, lengths, keeps_axis)};
  Items members;
  Dim start = 0;
  for (const Dim& each : listed_lengths) {
    const Value part = slice(x, axis, std::exchange(start, start + each), each);
    members.push_back({.elements = keeps_axis ? part : without_axes(part, {axis}), .table = tensor.table});
  }
  return {listed(std::move(members))};
}

// The axis and the rank are values here, since the rank may be known only at run time.
Item join_unlisted(const Node& node, const Item& sequence, bool adds_axis) {
  ir::Graph& graph = node.graph();
  const Dim count = length_of(sequence);
  graph.require(1, Check::Relation::at_most, count, "the sequence must not be empty");
  const Value shapes = pad_axis(sequence.shapes, 1, 0, 1, -1);
  const Value first = take(shapes, 0, 0);
  const Value rank = total(cast(less_equal(0, first), DType::int64)) + (adds_axis ? 1 : 0);
  const std::int64_t given = node.integer("axis");
  const Value axis = given < 0 ? rank + number(graph, given) : number(graph, given);
  const Value column = iota(graph, shapes.dim(1));
  const Value is_free = adds_axis ? less(column, 0) : both(equal(column, axis), less_equal(0, shapes));
  const Value misfits = total(cast(both(negation(equal(shapes, first)), negation(is_free)), DType::int64));
  const Value has_axis = both(less_equal(0, axis), less(axis, rank));
  node.importer().require(has_axis, fmt::format("axis {} must be in range for the tensors' rank", given));
  node.importer().require(equal(misfits, 0),
                          adds_axis ? "the tensors must have the same sizes"
                                    : fmt::format("the tensors must have the same sizes on all axes but {}", given));

  const Value length = adds_axis ? number(graph, count) : total(select(is_free, shapes, 0));
  const Value others = adds_axis ? select(less(column, axis), first, pad_axis(first, 0, 1, -1, 0)) : first;
  Item joined{sequence.elements, Kind::unranked, {}, sequence.table};
  if (given != 0) {
    const Value rows = reshape(reduce(select(less(column, axis), first, 1), Reduction::product, {0}), {});
    // This may run before the checks are tested, and must not fail in their place.
    const Value places = clamped_index(joined_positions(shapes, joined.elements.size(), rows), joined.elements.size());
    joined.elements = scatter(joined.elements, joined.elements, {places}, {});
  }
  joined.shapes = slice(select(equal(column, axis), length, others), 0, 0, node.size(rank));
  if (!sequence.sizes) return joined;
  Ints sizes = *sequence.sizes;
  const std::int64_t resolved = resolve_axis(given, std::ssize(sizes) + (adds_axis ? 1 : 0));
  if (adds_axis) sizes.insert(sizes.begin() + resolved, 0);
  sizes[resolved] = kAnySize;
  return node.importer().ranked(joined, sizes);
}

Items join(Node& node) {
  const Item sequence = sequence_input(node);
  const bool adds_axis = node.flag("new_axis");
  const auto is_plain = [](const Item& member) { return member.kind == Kind::tensor && !member.table; };
  if (!sequence.is_listed() || !std::all_of(sequence.members.begin(), sequence.members.end(), is_plain)) {
    return {join_unlisted(node, unlisted(sequence), adds_axis)};
  }
  const std::int64_t axis = node.integer("axis");
  Values parts;
  for (const Item& member : sequence.members) {
    parts.push_back(adds_axis ? with_axes(member.elements, {axis}) : member.elements);
  }
  return {Item{concat(parts, axis)}};
}

Items map_over(Node& node) {
  const GraphProto& body = node.subgraph("body");
  const Dim count = length_of(sequence_input(node));
  const Items inputs = node.items();
  for (const Item& input : inputs) {
    if (input.kind != Kind::sequence) continue;
    node.graph().require(length_of(input), Check::Relation::equal, count, "the sequences must have one length");
  }
  const auto apply = [&](Value position) {
    Items arguments;
    for (const Item& outer : inputs) {
      const Item input = node.importer().frame().local(outer);
      arguments.push_back(input.kind == Kind::sequence ? member_at(node, input, position) : input);
    }
    return node.call(body, arguments);
  };

  Items results(body.outputs.size(), blank(node.graph(), {.kind = Kind::sequence}));
  if (count.is_constant() && count.constant() > 0 && count.constant() <= kMostUnrolled) {
    for (std::int64_t position = 0; position < count.constant(); ++position) {
      const Items outputs = apply(number(node.graph(), position));
      if (!all_given(outputs)) return {};
      for (std::size_t i = 0; i < outputs.size(); ++i) results[i].members.push_back(outputs[i]);
    }
    for (Item& result : results) result = listed(result.members);
    return results;
  }
  const Repetition repetition{.most = number(node.graph(), count), .states = results};
  return repeat(node.importer(), repetition, [&](Value position, Items states) {
    const Items outputs = apply(position);
    for (std::size_t i = 0; i < outputs.size(); ++i) states[i] = outputs[i] ? appended(states[i], outputs[i]) : Item();
    return Pass{.states = states};
  });
}

// clang-format off
constexpr std::array kOperators{
    Operator{"ConcatFromSequence", 11, join},
    Operator{"SequenceAt", 11, at},
    Operator{"SequenceConstruct", 11, construct},
    Operator{"SequenceEmpty", 11, empty},
    Operator{"SequenceErase", 11, erase},
    Operator{"SequenceInsert", 11, insert},
    Operator{"SequenceLength", 11, length},
    Operator{"SequenceMap", 17, map_over},
    Operator{"SplitToSequence", 11, split},
};
// clang-format on

}  // namespace

Operators sequence_operators() { return kOperators; }

}  // namespace ingot::onnx
