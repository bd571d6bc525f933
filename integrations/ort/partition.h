// Which nodes Ingot takes. A subgraph is claimed only once the importer has converted it.
#pragma once

#include "ort/boundary.h"
#include "ort/flow.h"

namespace ingot::ort {

struct Partition {
  std::vector<Nodes> subgraphs;
  std::map<std::size_t, std::string> left;  ///< The other nodes, and why.
};

/// Tells `boundary` what it finds out about the values.
Partition partition(const Graph& graph, const Options& options, Boundary& boundary);

}  // namespace ingot::ort
