// Steps that do not depend on each other can run side by side. Whether that pays is measured; see runtime/branching.h.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/plan.h"

namespace ingot::plan {

/// The runs of steps in which some are independent, in order.
std::vector<Fork> find_forks(const Stage& stage);

/// For each of `steps`, which rise and leave out those that have no call, the earlier ones that it directly follows, as
/// positions in `steps`.
std::vector<std::vector<std::size_t>> direct_predecessors(std::span<const Fork> forks,
                                                          std::span<const std::size_t> steps);

}  // namespace ingot::plan
