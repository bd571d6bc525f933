// Any ONNX value, as the importer holds it: a few Values, with the meanings that ir/ports.h gives them.
//
//   Item{x}                          a plain tensor
//   Item{rows, .table = table}       a tensor of strings
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "ir/ports.h"

namespace ingot::onnx {

using Kind = ir::Port::Kind;

/// In a list of sizes, one that is not a constant.
inline constexpr std::int64_t kAnySize = -1;

struct Item {
  /// Empty only if the whole item is: an input that was left out, or the result of a node that was refused.
  ir::Value elements;
  Kind kind = Kind::tensor;
  ir::Value shapes;   ///< Of an unranked tensor, or of a sequence that is not listed.
  ir::Value table;    ///< If it has strings.
  ir::Value present;  ///< If it is optional.
  /// The tensors of a sequence that is listed, which is one of known length. Its own Values then give only its type.
  std::vector<Item> members;
  /// What all the tensors of a sequence that is not listed have in common, if they have one rank.
  std::optional<Ints> sizes;
  /// A sequence with no tensors or an optional with no value, which therefore fits any shape.
  bool is_blank = false;

  explicit operator bool() const { return static_cast<bool>(elements); }
  bool is_listed() const { return kind == Kind::sequence && !shapes; }

  /// Replaces each of its Values by `change` of it.
  void map_values(const auto& change) {
    for (ir::Value* value : {&elements, &shapes, &table, &present}) {
      if (*value) *value = change(*value);
    }
    for (Item& member : members) member.map_values(change);
  }
};

using Items = std::vector<Item>;

/// The type of an item, which fixes the number, the element types and the ranks of the Values that encode it.
struct Form {
  DType element = DType::float32;
  Kind kind = Kind::tensor;
  bool has_strings = false;
  bool is_optional = false;
  std::optional<Ints> sizes;  ///< Of a tensor, or as in Item.
  bool is_blank = false;

  bool operator==(const Form&) const = default;
  ir::Port port(std::string name = {}) const { return {std::move(name), kind, is_optional, has_strings}; }
};

Form form_of(const Item& item);
/// The narrowest form that holds the items of both. Throws `invalid_model` if they are of different ONNX types.
Form either(const Form& a, const Form& b);

/// The Values of a port of that form, which must hold the item.
ir::Values encode(const Item& item, const Form& form);
/// Takes as many Values from the front of `parts` as the form has.
Item decode(std::span<const ir::Value>& parts, const Form& form);

/// An empty sequence, or an optional with no value, of that form.
Item blank(ir::Graph& graph, Form form);
/// A tensor in the unranked encoding.
Item unranked(Item tensor);
/// A sequence that is not listed.
Item unlisted(Item sequence);
/// The same strings in one table. If they had several, it has only a row for each element, so that it cannot keep
/// growing while they are joined again and again.
Items in_one_table(Items strings);
/// The tensors of sequences of one type, in order, as one that is not listed.
Item chained(const Items& sequences);
/// A listed sequence of one tensor or more.
Item listed(Items members);

/// A sequence's shapes with at least that many columns.
ir::Value widened_shapes(ir::Value shapes, const Dim& width);

}  // namespace ingot::onnx
