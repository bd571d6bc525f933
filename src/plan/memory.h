#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "plan/plan.h"

namespace ingot::plan {

struct ArenaOptions {
  bool leaves_room = false;     ///< For those whose sizes are not fixed to grow.
  std::span<const Fork> forks;  ///< What one of their steps touches is in use until the fork's end.
};

/// Offsets into the arena, for one stage at one shape.
struct ArenaLayout {
  std::vector<std::size_t> temporaries;
  std::vector<std::size_t> workspaces;  ///< One for each step.
  std::size_t bytes = 0;
  /// The room that each has.
  std::vector<std::size_t> temporary_bytes;
  std::vector<std::size_t> workspace_bytes;
};

/// Two buffers share memory only if one's last step comes before the other's first.
ArenaLayout lay_out_arena(const Stage& stage, const Bindings& bindings, const std::vector<std::size_t>& workspace_bytes,
                          const ArenaOptions& options = {});

std::size_t bytes_of(const ir::Type& type, const Bindings& bindings);

}  // namespace ingot::plan
