// The memory that a run takes beside the weights.
#pragma once

#include <cstddef>
#include <optional>

#include "plan/plan.h"

namespace ingot::runtime {

/// `&Symbol::usual` or `&Symbol::most`.
using WhichSize = std::int64_t Symbol::*;

struct Footprint {
  std::size_t buffers = 0;  ///< Inputs, outputs, states, and what passes between stages.
  std::size_t arena = 0;    ///< Activations and scratch memory.
  std::size_t scratch = 0;  ///< The most that one launch takes; 0 for a device that is not there.

  std::size_t total() const { return buffers + arena; }
};

/// A value for each symbol that the stage depends on. A count always has its largest.
Bindings sizes_of(const plan::Plan& plan, const plan::Stage& stage, WhichSize which);

/// Nothing if a size has no bound, or the sizes do not fit each other.
std::optional<Footprint> footprint_of(const plan::Plan& plan, WhichSize which);

}  // namespace ingot::runtime
