#pragma once

#include "ir/graph.h"

namespace ingot::runtime {

/// The graph with copies of its constants, inner graphs' too, so that it refers to no file that may change later.
/// A plan for the CPU has packed weights and leaves these to saving, so those of a large model go to nameless files.
ir::Graph with_own_constants(const ir::Graph& graph, bool runs_on_cpu);

}  // namespace ingot::runtime
