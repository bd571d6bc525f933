// Which nodes treat the tokens of a batch one by one, and so can work on packed ones. The packed form of a value has
// one axis of tokens, and then its other axes in order.
#pragma once

#include <optional>
#include <vector>

#include "passes/padding_mask.h"

namespace ingot::passes {

/// Where a value has its batch and its length. They are equal if one axis holds both.
struct TokenAxes {
  std::int64_t batch = 0;
  std::int64_t length = 1;

  bool operator==(const TokenAxes&) const = default;

  bool has(std::int64_t axis) const { return axis == batch || axis == length; }
  /// Where another axis is in the packed form.
  std::int64_t packed(std::int64_t axis) const {
    return axis + 1 - (batch < axis ? 1 : 0) - (length != batch && length < axis ? 1 : 0);
  }
  /// `first`, and then the elements of a list for the other axes.
  template <class List>
  List packed(const typename List::value_type& first, const List& list) const {
    List result{first};
    for (std::int64_t axis = 0; axis < std::ssize(list); ++axis) {
      if (!has(axis)) result.push_back(list[axis]);
    }
    return result;
  }
};

/// A node that is computed on packed tokens.
struct PackedNode {
  TokenAxes result;
  /// Empty for an operand that has no tokens, such as a weight. Another may be broadcast along its token axes.
  std::vector<std::optional<TokenAxes>> operands;
  /// Whether those who need all its positions get the packed form among zeros, and it is not computed again.
  bool is_only_packed = false;
};

using Choices = std::vector<std::optional<PackedNode>>;

/// By node id. Throws `unsupported` if something between two layers mixes tokens.
Choices choose_packed_nodes(const Graph& graph, const PaddingMask& mask);

}  // namespace ingot::passes
