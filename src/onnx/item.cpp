#include "onnx/item.h"

#include <algorithm>

#include "onnx/ops/common.h"

namespace ingot::onnx {
namespace {

std::string describe(const Form& form) {
  return fmt::format("a {} of {}", form.kind == Kind::sequence ? "sequence" : "tensor",
                     form.has_strings ? "string" : name_of(form.element));
}

std::optional<Ints> common_sizes(std::optional<Ints> a, const std::optional<Ints>& b) {
  if (!a || !b || a->size() != b->size()) return std::nullopt;
  for (std::size_t axis = 0; axis < a->size(); ++axis) {
    if ((*a)[axis] != (*b)[axis]) (*a)[axis] = kAnySize;
  }
  return a;
}

Value nothing(ir::Graph& graph, DType type, Ints shape) { return constant(graph, Tensor(type, std::move(shape))); }

Item sequence_of_one(const Item& tensor) {
  Item sequence = unranked(tensor);
  sequence.kind = Kind::sequence;
  sequence.shapes = with_axes(sequence.shapes, {0});
  sequence.sizes = form_of(tensor).sizes;
  return sequence;
}

/// Joins matrices on their first axis, after filling up the rows of the narrower ones.
Value stacked_rows(Values matrices, double filling) {
  Dim width = 0;
  for (const Value matrix : matrices) width = max(width, matrix.dim(1));
  for (Value& matrix : matrices) {
    matrix = reshape(pad_axis(matrix, 1, 0, width - matrix.dim(1), filling), {matrix.dim(0), width});
  }
  return concat(matrices, 0);
}

/// A row for each element.
Value own_table(const Item& strings) {
  const Value rows = flattened(strings.elements);
  const Dim& count = strings.table.dim(0);
  const Value with_empty_row = pad_axis(strings.table, 0, 0, 1, 0);
  return gather(with_empty_row, {select(is_inside(rows, count), rows, number(rows.graph(), count))}, 0);
}

}  // namespace

Form form_of(const Item& item) {
  Form form{item.elements.element(),         item.kind,  static_cast<bool>(item.table),
            static_cast<bool>(item.present), item.sizes, item.is_blank};
  if (item.kind == Kind::tensor) {
    form.sizes.emplace();
    for (const Dim& dim : item.elements.shape()) form.sizes->push_back(dim.is_constant() ? dim.constant() : kAnySize);
  }
  for (const Item& member : item.members) {
    const std::optional<Ints> sizes = form_of(member).sizes;
    form.sizes = &member == item.members.data() ? sizes : common_sizes(form.sizes, sizes);
  }
  return form;
}

Form either(const Form& a, const Form& b) {
  const bool has_blank = a.is_blank || b.is_blank;
  if ((a.kind == Kind::sequence) != (b.kind == Kind::sequence) ||
      (!has_blank && (a.element != b.element || a.has_strings != b.has_strings))) {
    invalid("{} and {} must be of one type", describe(a), describe(b));
  }
  Form form = a.is_blank && !b.is_blank ? b : a;
  form.is_optional = a.is_optional || b.is_optional;
  if (has_blank) return form;
  form.sizes = common_sizes(a.sizes, b.sizes);
  if (form.kind == Kind::tensor && !form.sizes) form.kind = Kind::unranked;
  return form;
}

Values encode(const Item& item, const Form& form) {
  ir::Graph& graph = item.elements.graph();
  Item content = item.is_blank ? blank(graph, form) : item;
  if (form.kind == Kind::unranked) content = unranked(content);
  if (form.kind == Kind::sequence) content = unlisted(content);
  Values parts;
  if (form.is_optional) parts.push_back(item.present ? item.present : scalar(graph, DType::boolean, 1));
  for (const Value part : {content.elements, content.shapes, content.table}) {
    if (part) parts.push_back(part);
  }
  return parts;
}

Item decode(std::span<const Value>& parts, const Form& form) {
  if (parts.size() < form.port().width()) invalid("a value lacks some of its parts");
  const auto next = [&] { return std::exchange(parts, parts.subspan(1)).front(); };
  Item item{.kind = form.kind, .is_blank = form.is_blank};
  if (form.is_optional) item.present = next();
  item.elements = next();
  if (form.kind != Kind::tensor) {
    of_rank(item.elements, 1, "the list of elements");
    item.shapes = of_rank(next(), form.kind == Kind::sequence ? 2 : 1, "the list of sizes");
  }
  if (form.has_strings) item.table = of_rank(next(), 2, "the table of strings");
  if (form.kind == Kind::sequence) item.sizes = form.sizes;
  return item;
}

Item blank(ir::Graph& graph, Form form) {
  Shape shape{0};
  if (form.kind == Kind::tensor && form.sizes) {
    std::replace(form.sizes->begin(), form.sizes->end(), kAnySize, std::int64_t{0});
    shape = shape_of(*form.sizes);
  }
  Item item{.elements = filled(graph, form.element, shape, 0), .is_blank = true};
  if (form.kind == Kind::sequence) item.kind = Kind::sequence;
  if (form.has_strings) item.table = nothing(graph, DType::uint16, {0, 0});
  if (form.is_optional) item.present = scalar(graph, DType::boolean, 0);
  return form.kind == Kind::unranked ? unranked(item) : item;
}

Item unranked(Item tensor) {
  if (tensor.kind == Kind::unranked) return tensor;
  const Value x = tensor.elements;
  tensor.kind = Kind::unranked;
  tensor.shapes = dim_value(x.graph(), {x.rank()}, x.shape());
  tensor.elements = flattened(x);
  return tensor;
}

Item unlisted(Item sequence) {
  if (!sequence.is_listed()) return sequence;
  if (sequence.members.empty()) {
    sequence.shapes = nothing(sequence.elements.graph(), DType::int64, {0, 0});
    return sequence;
  }
  Items singles;
  for (const Item& member : sequence.members) singles.push_back(sequence_of_one(member));
  Item whole = chained(singles);
  whole.present = sequence.present;
  return whole;
}

Items in_one_table(Items strings) {
  const auto has_first_table = [&](const Item& item) { return item.table == strings.front().table; };
  if (std::all_of(strings.begin(), strings.end(), has_first_table)) return strings;
  ir::Graph& graph = strings.front().table.graph();
  Values tables;
  Dim first = 0;
  for (Item& item : strings) {
    tables.push_back(own_table(item));
    const Dim count = item.elements.size();
    item.elements = reshape(iota(graph, count) + number(graph, first), item.elements.shape());
    first = first + count;
  }
  const Value table = stacked_rows(tables, 0);
  for (Item& item : strings) item.table = table;
  return strings;
}

Item chained(const Items& sequences) {
  Form form = form_of(sequences.front());
  Items parts;
  for (const Item& given : sequences) {
    form = either(form, form_of(given));
    if (!given.is_blank) parts.push_back(unlisted(given));
  }
  if (parts.empty()) return unlisted(sequences.front());
  if (form.has_strings) parts = in_one_table(std::move(parts));
  Values elements;
  Values shapes;
  for (const Item& part : parts) {
    elements.push_back(part.elements);
    shapes.push_back(part.shapes);
  }
  return {.elements = concat(elements, 0),
          .kind = Kind::sequence,
          .shapes = stacked_rows(shapes, -1),
          .table = parts.front().table,
          .sizes = form.sizes};
}

Item listed(Items members) {
  Form form = form_of(members.front());
  for (Item& member : members) {
    if (member.kind == Kind::sequence) invalid("a sequence holds tensors, and not sequences");
    member.present = {};
    member.is_blank = false;
    form = either(form, form_of(member));
  }
  Item sequence = blank(members.front().elements.graph(), {form.element, Kind::sequence, form.has_strings});
  sequence.members = std::move(members);
  sequence.is_blank = false;
  return sequence;
}

Value widened_shapes(Value shapes, const Dim& width) {
  const Dim enough = max(width, shapes.dim(1));
  return reshape(pad_axis(shapes, 1, 0, enough - shapes.dim(1), -1), {shapes.dim(0), enough});
}

}  // namespace ingot::onnx
