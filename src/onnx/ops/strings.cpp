#include "onnx/ops/strings.h"

#include <algorithm>

#include "base/regex.h"
#include "ir/string_table.h"
#include "onnx/importer.h"

namespace ingot::onnx {
namespace {

constexpr std::int64_t kUsualSize = 8;

// clang-format off
/// Their results are elements of their inputs.
constexpr std::array kMovers{
    "Compress", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "OneHot",
    "Reshape", "ReverseSequence", "Scatter", "ScatterElements", "ScatterND", "Slice", "SpaceToDepth", "Split",
    "Squeeze", "TensorScatter", "Tile", "Transpose", "Unsqueeze", "Where"};
/// So is their first result, but they also compare elements or fill in zeros.
constexpr std::array kSorters{"CenterCropPad", "Pad", "Trilu", "Unique"};
/// They compare elements, and give numbers.
constexpr std::array kTesters{"Equal", "NonZero"};
constexpr std::array kMeasurers{"Shape", "Size"};
// clang-format on

/// A result of type string stands for its rows and its table, and a size of kAnySize for whatever it turns out to be.
Items text(const Node& node, ir::op::Text op, const Items& inputs, const std::vector<ir::Type>& results) {
  std::vector<ir::Type> types;
  for (const ir::Type& type : results) {
    types.push_back({type.element == DType::string ? DType::int64 : type.element, type.shape});
    if (type.element == DType::string) types.push_back({DType::uint16, {kAnySize, kAnySize}});
  }
  Shape fresh;
  for (ir::Type& type : types) {
    for (Dim& dim : type.shape) {
      if (dim == kAnySize) dim = fresh.emplace_back(node.importer().fresh_size("text_size", kUsualSize));
    }
  }
  op.results = {types, fresh};
  Values operands;
  for (const Item& input : inputs) {
    operands.push_back(input.elements);
    if (input.table) operands.push_back(input.table);
  }
  const Values parts = node.graph().add(std::move(op), std::move(operands));
  auto part = parts.begin();
  Items items;
  for (const ir::Type& type : results) {
    items.push_back({*part++});
    if (type.element == DType::string) items.back().table = *part++;
  }
  return items;
}

Item strings_input(const Node& node, std::size_t index) {
  const Item input = node.ranked_item(index);
  if (!input.table) invalid("input {} is {}, but must hold strings", index, name_of(input.elements.element()));
  return input;
}

Items concatenation(Node& node) {
  Items inputs{strings_input(node, 0), strings_input(node, 1)};
  const Shape shape = broadcast_shapes(node.graph(), inputs[0].elements.shape(), inputs[1].elements.shape());
  for (Item& input : inputs) input.elements = broadcast_to(input.elements, shape);
  return text(node, {"concat"}, inputs, {{DType::string, shape}});
}

Items full_match(Node& node) {
  const Item x = strings_input(node, 0);
  const std::string pattern(node.text("pattern"));
  parse_regex(pattern);
  return text(node, {.function = "match", .pattern = pattern}, {x}, {{DType::boolean, x.elements.shape()}});
}

Items split(Node& node) {
  const Item x = strings_input(node, 0);
  const Shape& shape = x.elements.shape();
  const std::string delimiter(node.has("delimiter") ? node.text("delimiter") : "");
  return text(node, {"split", {node.integer("maxsplit", -1)}, delimiter}, {x},
              {{DType::string, joined({shape, Shape{kAnySize}})}, {DType::int64, shape}});
}

Items normalizer(Node& node) {
  const Item x = strings_input(node, 0);
  const bool is_row = x.elements.rank() != 1;
  if (is_row) of_shape(x.elements, {1, of_rank(x.elements, 2, "X").dim(1)}, "X");
  const std::string_view action = node.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  const Ints options{node.integer("is_case_sensitive", 0), action == "NONE" ? 0 : (action == "LOWER" ? -1 : 1)};
  Items results =
      text(node, {"normalise", options}, {x, strings_attribute(node, "stopwords")}, {{DType::string, {kAnySize}}});
  if (is_row) results[0].elements = with_axes(results[0].elements, {0});
  return results;
}

// clang-format off
constexpr std::array kOperators{
    Operator{"RegexFullMatch", 20, full_match},
    Operator{"StringConcat", 20, concatenation},
    Operator{"StringNormalizer", 10, normalizer},
    Operator{"StringSplit", 20, split},
};
// clang-format on

}  // namespace

Item constant_item(ir::Graph& graph, const Tensor& value) {
  if (value.type() != DType::string) return {constant(graph, value)};
  return {.elements = constant(graph, ir::consecutive_rows(value.shape())),
          .table = constant(graph, ir::table_of(value))};
}

Item strings_attribute(const Node& node, std::string_view name) {
  return constant_item(node.graph(),
                       ir::tensor_of_strings(node.has(name) ? node.texts(name) : std::vector<std::string>{}));
}

Items in_one_order(const Node& node, Items strings) {
  strings = in_one_table(std::move(strings));
  Values all;
  for (const Item& item : strings) all.push_back(flattened(item.elements));
  const Value rows = concat(all, 0);
  const Item sorted =
      text(node, {"sort"}, {{.elements = rows, .table = strings[0].table}}, {{DType::string, rows.shape()}})[0];
  Dim first = 0;
  for (Item& item : strings) {
    const Dim count = item.elements.size();
    item.elements = reshape(slice(sorted.elements, 0, first, count), item.elements.shape());
    item.table = sorted.table;
    first = first + count;
  }
  return strings;
}

Item printed(const Node& node, Value numbers) {
  return text(node, {"print"}, {{numbers}}, {{DType::string, numbers.shape()}})[0];
}

Value parsed(const Node& node, const Item& strings, DType type) {
  const DType wide = !is_integer(type) ? DType::float64 : (is_unsigned(type) ? DType::uint64 : DType::int64);
  return text(node, {"parse"}, {strings}, {{wide, strings.elements.shape()}})[0].elements;
}

std::optional<Items> convert_on_rows(const Operator& definition, const Node& node) {
  const auto is_in = [&](const auto& names) {
    return std::find(names.begin(), names.end(), definition.name) != names.end();
  };
  Items strings;
  for (const Item& input : node.items_as_given()) {
    if (input.table) strings.push_back(input);
  }
  if (strings.empty()) return std::nullopt;
  if (is_in(kSorters) || is_in(kTesters)) {
    strings = in_one_order(node, strings);
  } else if (is_in(kMovers) && (!node.has("reduction") || node.text("reduction") == "none")) {
    strings = in_one_table(strings);
  } else if (!is_in(kMeasurers)) {
    return std::nullopt;
  }
  Items inputs = node.items_as_given();
  auto next = strings.begin();
  for (Item& input : inputs) {
    if (input.table) input.elements = next++->elements;
    input.table = {};
  }
  Node on_rows = node.with_inputs(inputs);
  Items results = definition.convert(on_rows);
  for (Item& result : results) {
    if (result && (is_in(kMovers) || (is_in(kSorters) && &result == results.data()))) result.table = strings[0].table;
  }
  return results;
}

Operators string_operators() { return kOperators; }

}  // namespace ingot::onnx
