// State: outputs that a context feeds back as inputs.
//
// The states of a graph are its last inputs and its last outputs, in one order. A cache, whose output is its input with
// something joined on, is stored with the growing axis first. The past is then a prefix of the present, which an Append
// extends where it lies.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/ports.h"

namespace ingot::passes {

struct Feedback {
  std::string output;
  std::string input;
  Shape first = {};  ///< See `State`. Here the axes are in the model's order.
};

struct State {
  /// The shape of the zeros that it starts as, as it is stored, over the symbols of the inputs that are not states.
  Shape first;
  /// For a cache, the model's axis that is stored first. Else -1.
  std::int64_t growing_axis = -1;

  bool grows_in_place() const { return growing_axis >= 0; }
};

struct Stateful {
  ir::Graph graph;
  std::vector<State> states;
};

/// The pairs that `BuildOptions::state` names in a graph as it was imported, in the order of the outputs. Throws
/// `invalid_argument` for one that cannot be a state.
std::vector<Feedback> find_feedback(const ir::Graph& graph, const ir::Ports& ports,
                                    const std::map<std::string, std::string>& patterns);

/// A part of `find_feedback`. Throws `invalid_argument` if nothing settles a size.
void set_first_shapes(const ir::Graph& graph, std::vector<Feedback>& pairs);

/// Axes that start empty and grow alike stay equal. Saying so in checks lets the passes give them one name.
void equate_growing_axes(ir::Graph& graph, const std::vector<Feedback>& pairs);

/// Moves the states to the ends, and lays the caches out. A cache that is read only in 16 bits is stored so.
Stateful with_state(const ir::Graph& graph, const std::vector<Feedback>& pairs);

/// Whether the states are such as `with_state` could have given for this graph.
bool states_fit(const ir::Graph& graph, const std::vector<State>& states);

/// Empty if there is none of that name.
ir::Value input_named(const ir::Graph& graph, const std::string& name);
ir::Value output_named(const ir::Graph& graph, const std::string& name);

}  // namespace ingot::passes
