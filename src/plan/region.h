// A region is a piece of the graph that one tactic computes, as a small graph of its own. Weights are among its inputs,
// so regions of equal structure, such as the layers of a transformer, are one region with one tactic.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "shape/partial.h"

namespace ingot::plan {

/// The symbols of the graph's ReadDims.
SymbolNames counts_in(const ir::Graph& graph);

struct Region {
  /// Its inputs are the operands, dense in memory. Constants of one element stay inside, unless the anchor reads them
  /// or they are scales that the device reads. It starts with a ReadDim for each count that it mentions.
  ir::Graph graph;
  /// For each operand, whether it is a weight, which a tactic may pack.
  std::vector<bool> is_weight;
  /// The node of role `anchor` or `alone`; null in a group of pointwise and row nodes.
  const ir::Node* anchor = nullptr;
  /// Whether nodes before the anchor compute its first operand.
  bool has_head = false;
  /// Whether the anchor's tail goes on through views or into the caller's memory, and ends in a copy or a cast.
  bool moves_result = false;
  /// Equal for equal structures.
  std::string key;

  template <class Op>
  bool has_anchor() const {
    return anchor != nullptr && anchor->is<Op>();
  }
  template <class Op>
  bool holds() const {
    return std::any_of(graph.nodes().begin(), graph.nodes().end(), [](const ir::Node* node) { return node->is<Op>(); });
  }
  /// Whether it is no more than a library could take.
  bool is_plain() const { return !has_head && !moves_result; }
  /// The position of `input` among the operands.
  std::size_t operand_index(ir::Value input) const;
  /// Every symbol at its usual value.
  Bindings usual_bindings() const;
  bool is_static() const;
  SymbolNames counts() const { return counts_in(graph); }
};

/// A value as a window on the memory of another: element i is base[offset + sum(i * strides)].
struct Strided {
  ir::Value base;
  Dim offset;
  Shape strides;  ///< In elements; 0 on an axis that is broadcast or of size 1.
};

/// Looks through Reshape, Transpose, Slice and Broadcast down to the first value that is none of them. Empty if
/// strides cannot express the chain.
std::optional<Strided> strided(ir::Value value);

/// Whether `view` of a value of `shape` is the whole of its base, in order.
bool is_dense(const Strided& view, const Shape& shape);

/// One Map after an anchor, in the form that libraries offer: result = function(result, operand).
struct PostOp {
  enum class Operand {
    none,
    scalar,       ///< The number `scalar`.
    per_channel,  ///< A dense vector along the last axis.
    full,         ///< A dense tensor of the result's shape.
  };

  ir::Fn function = ir::Fn::identity;
  Operand kind = Operand::none;
  double scalar = 0;
  std::size_t operand = 0;  ///< Its position among the region's operands.

  bool is_relu() const { return function == ir::Fn::max && kind == Operand::scalar && scalar == 0; }
};

/// What follows the anchor, if it is a plain chain of such Maps that keeps the type.
std::optional<std::vector<PostOp>> post_ops(const Region& region);

}  // namespace ingot::plan
