// The back end is a module of its own, so that only those who use it pay for loading oneDNN and OpenMP.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/module.h"
#include "base/error.h"
#include "base/files.h"
#include "base/parallel.h"
#include "plan/backends.h"

namespace ingot::plan {
namespace {

constexpr const char* kModule = "libingot_cpu.so";
constexpr const char* kRemedy =
    "install Highway (libhwy-dev) and oneDNN (pip install onednn-devel-cpu-gomp), then build Ingot again; `make` does "
    "all of that";

struct Module {
  decltype(&ingot_make_cpu_backend) make = nullptr;
  std::string detail;  ///< Its path, or why it did not load.
};

// It is never unloaded: OpenMP's threads outlive any engine.
Module load_module() {
  const std::string folder = own_folder();
  for (const char* place : {"/", "/ingot/", "/../lib/"}) {
    const std::string path = folder + place + kModule;
    if (access(path.c_str(), F_OK) != 0) continue;
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* factory = library != nullptr ? dlsym(library, "ingot_make_cpu_backend") : nullptr;
    if (factory == nullptr) return {.detail = dlerror()};
    return {reinterpret_cast<decltype(Module::make)>(factory), path};
  }
  return {.detail = fmt::format("there is no {} in {}", kModule, folder)};
}

int default_threads() {
  const char* text = std::getenv("OMP_NUM_THREADS");
  const long asked = text != nullptr ? std::strtol(text, nullptr, 10) : 0;
  return asked > 0 ? static_cast<int>(std::min<long>(asked, kMostThreads)) : available_cores();
}

std::shared_ptr<Backend> make_backend(const Module& module, int threads = 0) {
  std::shared_ptr<Backend> backend;
  module.make(threads > 0 ? threads : default_threads(), &backend);
  return backend;
}

}  // namespace

std::shared_ptr<Backend> open_cpu(const BackendOptions& options) {
  const Module module = load_module();
  if (module.make == nullptr) fail(ErrorCode::device, "cannot load the CPU back end: {}; {}", module.detail, kRemedy);
  return make_backend(module, options.threads);
}

std::vector<Finding> examine_cpu() {
  const Module module = load_module();
  if (module.make == nullptr) return {{"cpu", false, module.detail, kRemedy}};
  return {{"cpu", true, fmt::format("{}, from {}", make_backend(module)->device().description, module.detail)}};
}

}  // namespace ingot::plan
