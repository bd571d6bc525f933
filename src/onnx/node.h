// One ONNX node, as the function that converts it sees it.
//
//   Value leaky_relu(Node& node) {
//     const Value x = node.input(0);
//     return select(less(x, 0), x * node.real("alpha", 0.01F), x);
//   }
#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string_view>

#include "ir/builder.h"
#include "onnx/errors.h"
#include "onnx/item.h"

namespace ingot::onnx {

using ir::Axes;
using ir::Fn;
using ir::Reduction;
using ir::scalar;  // Hides the namespace of that name.
using ir::Value;
using ir::Values;

class Importer;
struct AttributeProto;
struct GraphProto;
struct NodeProto;
struct Order;
struct Scope;
struct TypeProto;
enum class AttributeType : std::uint8_t;

/// Longer than any axis, and far enough from overflow for arithmetic.
inline constexpr std::int64_t kBeyondAnyAxis = std::int64_t{1} << 48;

/// What is known of a size that may have to be read at run time. A value outside it is an error of the run.
struct SizeRange {
  std::int64_t least = 0;
  std::int64_t usual = 1;
  std::int64_t most = kUnbounded;
};

/// Thrown while a node is converted, when that takes something that is known only at run time. The importer then defers
/// the node (onnx/deferred.h). With neither a value nor a dimension, it is the rank of an input.
struct Unknown {
  std::string reason;  ///< For the refusal, if it cannot be deferred.
  Value value;
  Dim dim;
  bool holds_axes = false;
};

class Node {
 public:
  Node(Importer& importer, const Scope& scope, const Order& order, const NodeProto& proto, Items inputs,
       std::map<std::string_view, const AttributeProto*> attributes);

  Importer& importer() const { return importer_; }
  ir::Graph& graph() const;
  std::int64_t opset() const;
  /// With the calls of functions that led to it.
  std::string name() const;

  // ---- Inputs and outputs

  /// A tensor of numbers. Other values are reached as items.
  Value input(std::size_t index) const;
  /// Empty if it was left out.
  Value optional_input(std::size_t index) const;
  /// At least one, and none left out.
  Values inputs() const;
  const Item& item(std::size_t index) const;
  Item optional_item(std::size_t index) const { return index < inputs_.size() ? inputs_[index] : Item(); }
  /// Those from `first` on, with none left out.
  Items items(std::size_t first = 0) const;
  const Items& items_as_given() const { return inputs_; }
  /// An item that is a tensor with a rank, of numbers or of strings.
  Item ranked_item(std::size_t index) const;
  std::size_t input_count() const { return inputs_.size(); }
  std::size_t output_count() const;
  /// Whether anything reads that output. One that is not wanted need not be returned.
  bool wants(std::size_t output) const;

  // ---- Attributes. One with no default is required.

  bool has(std::string_view name) const { return attributes_.contains(name); }
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  std::int64_t positive(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise ? 1 : 0) != 0; }
  double real(std::string_view name, std::optional<float> otherwise = {}) const;
  std::string_view text(std::string_view name) const;
  const std::vector<std::string>& texts(std::string_view name) const;
  /// One of `choices`, of which the first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  Ints integers(std::string_view name, std::optional<Ints> otherwise = {}) const;
  std::vector<double> reals(std::string_view name) const;
  /// A dense or a sparse one.
  Tensor tensor(std::string_view name) const;
  /// An attribute that holds one number, a list of them or a tensor, whichever it is.
  Tensor numbers(std::string_view name) const;
  /// 0 stands for the default too.
  DType type(std::string_view name, std::optional<DType> otherwise = {}) const;
  /// An axis of the first input, counted from the front.
  std::int64_t axis(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  const TypeProto& type_proto(std::string_view name) const;
  const GraphProto& subgraph(std::string_view name) const;

  // ---- Nesting

  /// Converts a subgraph into the current graph, and returns those of its outputs, or else all.
  Items call(const GraphProto& body, const Items& inputs, std::span<const std::size_t> outputs = {}) const;
  Node with_inputs(Items inputs) const;
  /// What a standard operator makes of these inputs and attributes, in this node's place.
  Value apply(std::string_view name, const Values& inputs, std::span<const AttributeProto> attributes) const;
  /// A copy that has its name and the values of all its attributes.
  NodeProto standing_alone() const;

  // ---- Values that decide shapes

  std::optional<Tensor> known(Value x) const;
  /// The elements of an integer or boolean tensor, if they depend on nothing but dimensions.
  std::optional<Shape> known_dims(Value x) const;
  /// The same, for a tensor that must have one element.
  std::optional<Dim> known_dim(Value x) const;
  /// Elements that must be constant, or the node is deferred. `what` names the input: "axis" or "axes" if it holds
  /// such.
  Ints known_integers(Value x, std::string_view what) const;
  /// For a dimension on which a rank depends: see `Importer::decide`.
  bool is_one(const Dim& dim) const;
  /// The attribute or the input, for lists that became inputs in a later opset. Nothing if there is neither.
  std::optional<Ints> attribute_or_input(std::string_view name, std::size_t index) const;
  /// The elements of a short vector, each of rank 0 and taken from as near its source as possible, so that one
  /// element that depends on data does not hide that the others are known.
  Values elements(Value x) const;
  /// An integer of one element as a dimension: known now if it can be, and else read at run time.
  Dim size(Value x, SizeRange range = {}) const;
  Shape sizes(Value x, SizeRange range = {}) const;
  /// The same for an int64 that is sure to lie between 0 and `bound`.
  Dim count(Value x, const Dim& bound) const;

 private:
  const AttributeProto& attribute(std::string_view name, AttributeType type) const;

  Importer& importer_;
  const Scope& scope_;
  const Order& order_;
  const NodeProto& proto_;
  Items inputs_;
  std::map<std::string_view, const AttributeProto*> attributes_;
};

/// Counted from the front.
std::int64_t resolve_axis(std::int64_t axis, std::int64_t rank);
/// The same for distinct axes, in the order given.
Axes resolve_axes(Ints axes, std::int64_t rank);

}  // namespace ingot::onnx
