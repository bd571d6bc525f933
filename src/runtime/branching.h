#pragma once

#include "plan/plan.h"

namespace ingot::runtime {

/// Gives each stage of the plan those of its forks that make it faster at its usual sizes, and stores the answer.
/// Where tactics are forced it takes them all, so that tests meet them.
void choose_forks(plan::Plan& plan, const plan::PlanOptions& options);

}  // namespace ingot::runtime
