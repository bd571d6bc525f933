#pragma once

#include "passes/probe.h"

namespace ingot::passes {

/// Whether `lower_precision` could make use of the ranges of this graph or of one inside it.
bool needs_ranges(const Graph& graph, Precision precision);

/// Lowers this graph alone, and not those inside its nodes.
Graph lower_precision(const Graph& graph, Context& context, const Ranges& ranges,
                      const std::set<std::string>& kept_nodes);

}  // namespace ingot::passes
