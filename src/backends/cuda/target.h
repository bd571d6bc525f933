#pragma once

#include <string>

namespace ingot::cuda {

/// What kernels need to know of a GPU, as plain data, so that they compile for one that is not there.
struct Target {
  int capability = 90;  ///< Compute capability 9.0 is 90.
  int processors = 132;

  /// "sm_86". Hopper's own instructions need "sm_90a".
  std::string architecture() const { return "sm_" + std::to_string(capability) + (capability == 90 ? "a" : ""); }
  /// Whether a kernel can start while the one before it still runs.
  bool has_dependent_launch() const { return capability >= 90; }
  bool has_clusters() const { return capability >= 90; }
  /// Whether it has wgmma, which later GPUs dropped again.
  bool has_warp_groups() const { return capability == 90; }
};

inline constexpr int kLeastCapability = 75;

}  // namespace ingot::cuda
