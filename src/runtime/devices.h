// Which device an engine gets, and how that relates to those that its file was built for.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plan/backend.h"

namespace ingot::runtime {

using BackendPointer = std::shared_ptr<plan::Backend>;

/// `name` is as the user types it.
BackendPointer open_device(const std::string& name, const plan::BackendOptions& options);
/// The same, but only if it is among `options.built_for`. "auto" means a GPU if one of those is.
BackendPointer open_strictly(const std::string& name, const plan::BackendOptions& options);
/// "cpu", or an architecture such as "sm_86".
BackendPointer open_target(const std::string& name, const plan::BackendOptions& options);
/// Null, with a notice, if it cannot be loaded.
BackendPointer try_cpu(const plan::BackendOptions& options);

/// Whether `name`, from an engine's file, stands for this device. Nothing is tuned for a CPU, so all are alike.
bool stands_for(const std::string& name, const plan::Device& device);
bool is_architecture(const std::string& name);

/// The names in `EngineFile::built_for`.
std::vector<std::string> devices_in(const std::string& built_for);

}  // namespace ingot::runtime
