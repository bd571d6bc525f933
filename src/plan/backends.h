// The ways into the back ends, each defined in its own folder. Those that cannot open their device throw `device`,
// with the cause and the remedy.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/evaluator.h"
#include "plan/backend.h"

namespace ingot::plan {

/// A device or library that Ingot looked for, as `doctor` reports it.
struct Finding {
  std::string name;
  bool found = false;
  std::string detail;  ///< Its version and path, or why it is missing.
  std::string remedy;  ///< How to get it, if it is missing.
};

const ir::Evaluator& ref_evaluator();
std::shared_ptr<Backend> open_ref();

/// Loads the module that holds the back end.
std::shared_ptr<Backend> open_cpu(const BackendOptions& options);
std::vector<Finding> examine_cpu();

std::shared_ptr<Backend> open_cuda(int ordinal, const BackendOptions& options);
/// For a GPU that need not be there, such as "sm_86": it plans and compiles, but cannot run.
std::shared_ptr<Backend> open_cuda_target(const std::string& architecture, const BackendOptions& options);
std::vector<Finding> examine_cuda();
/// Each GPU, by its number. None if there is no driver. It makes no context, and loads nothing but the driver.
std::vector<Finding> list_gpus();

}  // namespace ingot::plan
