#include "runtime/devices.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <sstream>

#include "base/error.h"
#include "plan/backends.h"

namespace ingot::runtime {
namespace {

bool is_cpu(const std::string& name) { return name.starts_with("CPU ("); }
bool is_gpu(const std::string& name) { return name.find("sm_") != std::string::npos; }

BackendPointer open_best(const plan::BackendOptions& options) {
  try {
    BackendPointer gpu = plan::open_cuda(0, options);
    options.log.notice(fmt::format("using {}, {}", gpu->device().name, gpu->device().description));
    return gpu;
  } catch (const Error& error) {
    options.log.notice(fmt::format("using the CPU, since there is no usable GPU: {}", error.what()));
  }
  BackendPointer cpu = try_cpu(options);
  return cpu ? cpu : plan::open_ref();
}

}  // namespace

BackendPointer try_cpu(const plan::BackendOptions& options) {
  try {
    return plan::open_cpu(options);
  } catch (const Error& error) {
    options.log.notice(fmt::format("using the slow reference back end on the host: {}", error.what()));
    return nullptr;
  }
}

BackendPointer open_device(const std::string& name, const plan::BackendOptions& options) {
  if (name == "auto") return open_best(options);
  if (name == "cpu") return plan::open_cpu(options);
  if (name == "ref") return plan::open_ref();
  int ordinal = name == "cuda" ? 0 : -1;
  if (name.starts_with("cuda:")) {
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + 5, end, ordinal).ptr != end) ordinal = -1;
  }
  if (ordinal < 0) {
    fail(ErrorCode::invalid_argument, "there is no device \"{}\"; choose auto, cuda, cuda:N, cpu or ref", name);
  }
  try {
    return plan::open_cuda(ordinal, options);
  } catch (const Error& error) {
    fail(error.code(), "cannot use {}: {}; or choose the device \"cpu\" (--device cpu)", name, error.what());
  }
}

BackendPointer open_strictly(const std::string& name, const plan::BackendOptions& options) {
  const std::vector<std::string>& names = options.built_for;
  const char* on_host = std::ranges::any_of(names, is_cpu) ? "cpu" : "ref";
  const auto refusal = [&](ErrorCode code, std::string_view cause) {
    return Error(code, fmt::format("the engine was built for {}, and --strict allows no other device: {}",
                                   fmt::join(names, " and "), cause));
  };
  BackendPointer backend;
  try {
    backend = name == "auto" && std::ranges::any_of(names, is_gpu)
                  ? plan::open_cuda(0, options)
                  : open_device(name == "auto" ? on_host : name, options);
  } catch (const Error& error) {
    throw refusal(error.code(), error.what());
  }
  const plan::Device& device = backend->device();
  if (std::ranges::any_of(names, [&](const std::string& each) { return stands_for(each, device); })) return backend;
  throw refusal(ErrorCode::device, fmt::format("{} is {}; build the engine for that", device.name, device.description));
}

BackendPointer open_target(const std::string& name, const plan::BackendOptions& options) {
  return name == "cpu" ? plan::open_cpu(options) : plan::open_cuda_target(name, options);
}

bool stands_for(const std::string& name, const plan::Device& device) {
  return name == device.planned_as() || (is_cpu(name) && is_cpu(device.description));
}

bool is_architecture(const std::string& name) { return name.starts_with("sm_"); }

std::vector<std::string> devices_in(const std::string& built_for) {
  std::vector<std::string> names;
  std::istringstream lines(built_for);
  for (std::string name; std::getline(lines, name);) names.push_back(name);
  return names;
}

}  // namespace ingot::runtime
