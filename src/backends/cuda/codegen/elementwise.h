#pragma once

#include "backends/cuda/codegen/program.h"

namespace ingot::cuda {

/// The elements of the result that one thread computes.
struct Tile {
  int lanes = 1;  ///< Neighbours in memory. It divides the result's size and, unless `rows` is 1, its last dimension.
  int rows = 1;   ///< Along `axis`, which it divides. They share the loads of a sliding window or a transposed operand.
  int axis = -2;  ///< Counted from the end.
};

/// A kernel in which threads do not cooperate. It serves any graph of primitives that Emitter knows.
/// With `may_pack`, a convolution's weights are stored with the output channel innermost.
Program write_elementwise(const ir::Graph& graph, const std::vector<bool>& is_weight, Tile tile, bool may_pack);

/// The largest power of two, up to `most`, that is known to divide `size`.
int lanes_dividing(const Dim& size, int most);
/// How many lanes make the narrowest sizeable tensor in the graph fill a 16-byte access, up to 8.
int useful_lanes(const ir::Graph& graph);

}  // namespace ingot::cuda
