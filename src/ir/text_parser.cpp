// Reads the text form, which docs/graph.md describes.
#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>
#include <unordered_map>

#include "base/dtype.h"
#include "base/error.h"
#include "ir/attributes.h"
#include "ir/infer.h"
#include "ir/nested.h"
#include "ir/text.h"

namespace ingot::ir {
namespace {

constexpr ErrorCode kInvalid = ErrorCode::invalid_model;

using Items = std::vector<std::string_view>;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r") + 1);
}

template <class Number>
Number number_in(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) fail(kInvalid, "\"{}\" is not a suitable number", text);
  return value;
}

/// The unread part of one line.
class Cursor {
 public:
  explicit Cursor(std::string_view line) : rest_(trimmed(line)) {}

  bool at_end() const { return rest_.empty() || rest_[0] == '#'; }
  bool sees(std::string_view text) const { return rest_.starts_with(text); }

  bool accept(std::string_view text) {
    if (!sees(text)) return false;
    take(text.size());
    return true;
  }

  void expect(std::string_view text) {
    if (!accept(text)) fail(kInvalid, "expected \"{}\" before \"{}\"", text, rest_);
  }

  /// Up to the next space.
  std::string_view token() { return take(std::min(rest_.find(' '), rest_.size())); }

  /// An identifier, or anything in quotes.
  std::string word() {
    if (sees("\"")) return unquote(take(end_of_quotes(0) + 1));
    const auto is_plain = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
    const auto length = std::find_if_not(rest_.begin(), rest_.end(), is_plain) - rest_.begin();
    if (length == 0) fail(kInvalid, "expected a name before \"{}\"", rest_);
    return std::string(take(length));
  }

  /// The items between square brackets. Commas in parentheses or quotes do not divide them.
  Items list() {
    expect("[");
    Items items;
    if (accept("]")) return items;
    do {
      items.push_back(trimmed(take(end_of_item())));
    } while (accept(","));
    expect("]");
    return items;
  }

 private:
  std::string_view take(std::size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_ = trimmed(rest_.substr(length));
    return taken;
  }

  std::size_t end_of_quotes(std::size_t start) const {
    for (std::size_t i = start + 1; i < rest_.size(); i += rest_[i] == '\\' ? 2 : 1) {
      if (rest_[i] == '"') return i;
    }
    fail(kInvalid, "a quotation mark is missing");
  }

  std::size_t end_of_item() const {
    int depth = 0;
    for (std::size_t i = 0; i < rest_.size(); ++i) {
      if (rest_[i] == '"') i = end_of_quotes(i);
      if (rest_[i] == '(') ++depth;
      if (rest_[i] == ')') --depth;
      if (depth == 0 && (rest_[i] == ',' || rest_[i] == ']')) return i;
    }
    return rest_.size();
  }

  static std::string unquote(std::string_view quoted) {
    std::string text;
    for (std::size_t i = 1; i + 1 < quoted.size(); ++i) {
      const bool escaped = quoted[i] == '\\';
      if (escaped) ++i;
      text += escaped && quoted[i] == 'n' ? '\n' : quoted[i];
    }
    return text;
  }

  std::string_view rest_;
};

Tensor tensor_from(const Items& items, DType type, const Ints& shape) {
  if (std::ssize(items) != element_count(shape)) {
    fail(kInvalid, "{} elements cannot fill the shape {}", items.size(), ingot::to_string(shape));
  }
  std::vector<double> floats;
  Ints ints;
  for (const std::string_view item : items) {
    if (is_float(type)) {
      floats.push_back(type == DType::float64 ? number_in<double>(item) : number_in<float>(item));
    } else if (type == DType::uint64) {
      ints.push_back(static_cast<std::int64_t>(number_in<std::uint64_t>(item)));
    } else {
      ints.push_back(number_in<std::int64_t>(item));
    }
  }
  return is_float(type) ? tensor_of_floats(type, shape, floats) : tensor_of_ints(type, shape, ints);
}

Ints static_sizes(const Shape& shape) {
  if (!is_static(shape)) fail(kInvalid, "{} must be constant", ingot::to_string(shape));
  return evaluate(shape, {});
}

class Parser {
 public:
  Graph finish() { return std::move(graph_); }

  void read_line(Cursor line) {
    if (line.at_end()) return;
    if (line.accept("symbol ")) {
      read_symbol(line);
    } else if (line.accept("check ")) {
      read_check(line);
    } else if (line.accept("output ")) {
      std::string name = line.word();
      line.expect("=");
      graph_.add_output(std::move(name), read_value(line));
    } else {
      read_node(line);
    }
    if (!line.at_end()) fail(kInvalid, "unexpected \"{}\"", line.token());
  }

 private:
  /// A node as it is written.
  struct Statement {
    std::vector<std::string> results;
    std::string name;
    Values inputs;
    std::vector<Attribute> attributes;
    std::optional<Items> elements;
    std::vector<Type> types;
  };

  void read_symbol(Cursor& line) {
    Symbol symbol{.name = line.word()};
    if (!line.at_end()) {
      const std::string_view range = line.token();
      const std::size_t first = range.find("..");
      const std::size_t second = range.rfind("..");
      if (first == std::string_view::npos || second < first + 2) fail(kInvalid, "a range is least..usual..most");
      symbol.least = number_in<std::int64_t>(range.substr(0, first));
      symbol.usual = number_in<std::int64_t>(range.substr(first + 2, second - first - 2));
      if (second + 2 < range.size()) symbol.most = number_in<std::int64_t>(range.substr(second + 2));
    }
    symbols_.push_back(std::move(symbol));
  }

  void read_check(Cursor& line) {
    Check check{.reason = "a check of the graph"};
    if (line.accept("at_most")) {
      check.relation = Check::Relation::at_most;
    } else if (line.accept("broadcasts_to")) {
      check.relation = Check::Relation::broadcasts_to;
    } else {
      line.expect("equal");
    }
    const Shape sides = read_dims(line);
    if (sides.size() != 2) fail(kInvalid, "a check compares two dimensions");
    check.left = sides[0];
    check.right = sides[1];
    graph_.checks.push_back(std::move(check));
  }

  Value read_value(Cursor& line) const {
    line.expect("%");
    const std::string name = line.word();
    const auto found = values_.find(name);
    if (found == values_.end()) fail(kInvalid, "%{} is not defined", name);
    return found->second;
  }

  Shape read_dims(Cursor& line) const {
    Shape dims;
    for (const std::string_view item : line.list()) dims.push_back(Dim::parse(item, symbols_));
    return dims;
  }

  Type read_type(Cursor& line) const {
    const std::string name = line.word();
    const std::optional<DType> element = dtype_named(name);
    if (!element) fail(kInvalid, "unknown type \"{}\"", name);
    return {*element, read_dims(line)};
  }

  void read_attribute(Cursor& line, Statement& statement) const {
    const std::string name = line.word();
    line.expect("=");
    for (Attribute& attribute : attributes_of(make_op(statement.name, {}))) {
      if (attribute.name != name) continue;
      auto& value = attribute.value;
      if (std::holds_alternative<Tensor>(value)) statement.elements = line.list();
      if (auto* integer = std::get_if<std::int64_t>(&value)) *integer = number_in<std::int64_t>(line.token());
      if (auto* real = std::get_if<double>(&value)) *real = number_in<double>(line.token());
      if (auto* text = std::get_if<std::string>(&value)) *text = line.word();
      if (auto* integers = std::get_if<Ints>(&value)) *integers = static_sizes(read_dims(line));
      if (auto* dims = std::get_if<Shape>(&value)) *dims = read_dims(line);
      statement.attributes.push_back(std::move(attribute));
      return;
    }
    fail(kInvalid, "{} has no attribute \"{}\"", statement.name, name);
  }

  Statement read_statement(Cursor& line) const {
    Statement statement;
    while (line.accept("%")) {
      statement.results.push_back(line.word());
      if (!line.accept(",")) line.expect("=");
    }
    statement.name = line.word();
    if (is_nested(make_op(statement.name, {}))) fail(kInvalid, "{} can be printed but not read back", statement.name);
    line.expect("(");
    while (!line.accept(")")) {
      if (!statement.inputs.empty()) line.expect(",");
      statement.inputs.push_back(read_value(line));
    }
    while (!line.at_end() && !line.sees(":")) read_attribute(line, statement);
    while (line.accept(statement.types.empty() ? ":" : ",")) statement.types.push_back(read_type(line));
    return statement;
  }

  /// Adds the attributes that the result's type stands for.
  void complete(Statement& statement) const {
    const std::optional<Fn> function = function_named(statement.name);
    if (statement.types.empty() && function && *function != Fn::cast && *function != Fn::quantize &&
        !statement.inputs.empty()) {
      statement.attributes.push_back(
          {"type", std::string(ingot::name_of(result_element(*function, statement.inputs)))});
      return;
    }
    for (Attribute& attribute : attributes_of(make_op(statement.name, {}))) {
      if (attribute.name != "type" && attribute.name != "shape" && attribute.name != "value") continue;
      if (statement.types.empty()) fail(kInvalid, "{} needs the type of its result", statement.name);
      const auto& [element, shape] = statement.types[0];
      auto& value = attribute.value;
      if (auto* text = std::get_if<std::string>(&value)) *text = ingot::name_of(element);
      if (auto* integers = std::get_if<Ints>(&value)) *integers = static_sizes(shape);
      if (auto* dims = std::get_if<Shape>(&value)) *dims = shape;
      if (auto* tensor = std::get_if<Tensor>(&value)) {
        *tensor = statement.elements ? tensor_from(*statement.elements, element, static_sizes(shape))
                                     : random_tensor(element, static_sizes(shape), graph_.nodes().size());
      }
      statement.attributes.push_back(std::move(attribute));
    }
  }

  void read_node(Cursor& line) {
    Statement statement = read_statement(line);
    complete(statement);
    const Node& node = graph_.append(make_op(statement.name, statement.attributes), statement.inputs);
    if (statement.results.size() != node.results.size()) {
      fail(kInvalid, "{} has {} results, not {}", statement.name, node.results.size(), statement.results.size());
    }
    if (!statement.types.empty() && statement.types != node.results) {
      fail(kInvalid, "{} gives {}", statement.name, node.results.empty() ? "nothing" : to_string(node.results[0]));
    }
    for (int i = 0; i < std::ssize(node.results); ++i) {
      if (!values_.emplace(statement.results[i], node.result(i)).second) {
        fail(kInvalid, "%{} is defined twice", statement.results[i]);
      }
    }
  }

  Graph graph_;
  std::vector<Symbol> symbols_;
  std::unordered_map<std::string, Value> values_;
};

}  // namespace

Graph parse_text(std::string_view text) {
  Parser parser;
  for (int number = 1; !text.empty(); ++number) {
    const std::size_t end = std::min(text.find('\n'), text.size());
    try {
      parser.read_line(Cursor(text.substr(0, end)));
    } catch (const Error& error) {
      rethrow_in(fmt::format("line {}", number), error);
    }
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parser.finish();
}

}  // namespace ingot::ir
