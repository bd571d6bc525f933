// What the importer can tell of a model's tensors, by name. It is asked node by node, so a node that it does not know
// hides only what depends on that node, and it reads no large weight. `value_info` takes no part.
#pragma once

#include <map>
#include <optional>

#include "edit/graphs.h"
#include "edit/origin.h"

namespace ingot::edit {

struct Fact {
  ir::Type type;
  std::optional<Shape> contents;  ///< Of a small tensor of integers or booleans.
  std::size_t identity = 0;       ///< Within a graph, tensors with the same one are equal.
};

/// Of the tensors of numbers that one graph defines or reads.
using Facts = std::unordered_map<std::string, Fact>;

/// A Reshape whose target is known, in any graph or function.
struct Reshaping {
  std::string node;
  Shape from;
  Shape target;  ///< With its 0 and -1.
  Shape to;
};

struct Survey {
  std::map<const GraphProto*, Facts> graphs;
  std::vector<Check> checks;   ///< What the main graph requires of its dimensions.
  std::optional<Error> fault;  ///< Of its first invalid node.
  std::vector<Reshaping> reshapings;
};

/// Of an input that has an initializer.
enum class Defaults : std::uint8_t { may_change, are_constant };

Survey survey(const onnx::Model& model, const Origin& origin, Defaults defaults, const Shapes& shapes = {});

/// Null if there is none.
const Fact* find(const Facts& facts, const std::string& name);
/// The tensor, if its contents have no symbols.
std::optional<Tensor> known_tensor(const Fact& fact);

}  // namespace ingot::edit
