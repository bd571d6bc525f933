// A count is a size that depends on the data and has a known bound, such as that of NonZero's result. It need not end
// a stage: the host sizes memory and grids for the bound, and kernels read the true size on the device. Tensors are
// dense at their true sizes, so each is a prefix of its buffer. Later stages get the size read back, as any other.
#pragma once

#include "plan/backend.h"

namespace ingot::plan {

/// Decides which nodes of one graph can run before the host knows a count.
class CountPolicy {
 public:
  explicit CountPolicy(const ir::Graph& graph);

  /// Whether any node may.
  bool may_stay(const ir::Node& read_dim) const;
  /// Whether this one may, while `counts` are all unknown.
  bool allows(const ir::Node& node, const SymbolNames& counts, const Backend& backend) const;

 private:
  SymbolNames checked_;  // No kernel may rely on a check that has not been tested.
  SymbolNames tokens_;   // Counts of packed tokens, which fill much of their bound.
};

}  // namespace ingot::plan
