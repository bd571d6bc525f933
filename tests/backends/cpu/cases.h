#pragma once

#include <string>
#include <vector>

#include "backends/case.h"

namespace ingot::testing {

/// A case for one of the cpu back end's own kernels.
struct KernelCase {
  Case test;
  /// The tactic of each launch that it must be planned as, with spaces between them.
  std::string tactics;
};

std::vector<KernelCase> cpu_kernel_cases();

}  // namespace ingot::testing
