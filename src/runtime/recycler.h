// Host memory for one output of a context. Touching new pages costs several times what copying from a GPU does, so
// a large result takes the memory of one that the caller has dropped.
#pragma once

#include <array>
#include <memory>

#include "base/tensors.h"

namespace ingot::runtime {

/// For one thread at a time. Its tensors may be dropped on any thread, in a forked child, or after it.
class Recycler {
 public:
  /// Uninitialised, as a new tensor is.
  Tensor take(DType type, const Ints& shape);

 private:
  struct Block;

  /// The latest first. With two, a caller may hold one result while it asks for the next.
  std::array<std::shared_ptr<Block>, 2> blocks_;
};

}  // namespace ingot::runtime
