// A plugin's C functions as Operators.
#include <dlfcn.h>
#include <unistd.h>

#include <ingot/operator.h>
#include <ingot/plugin_c.h>
#include "base/error.h"
#include "runtime/c_types.h"

namespace ingot {
namespace {

using CTensors = std::vector<ingot_tensor>;

template <class Item>
CTensors all_to_c(const std::vector<Item>& items) {
  CTensors tensors;
  tensors.reserve(items.size());
  for (const Item& item : items) tensors.push_back(runtime::to_c(item));
  return tensors;
}

CTensors call(ingot_operator_function function, const CTensors& inputs, CTensors outputs,
              const NodeAttributes& attributes, void* stream) {
  const runtime::CAttributes views(attributes);
  const ingot_call arguments{views.list().data(), views.list().size(), inputs.data(), inputs.size(),
                             outputs.data(),      outputs.size(),      stream};
  if (const char* message = function(&arguments)) fail(ErrorCode::invalid_argument, "{}", message);
  return outputs;
}

Operator operator_of(const ingot_operator& given) {
  Operator result{.name = given.name};
  result.shapes = [given](const std::vector<TensorType>& inputs, const NodeAttributes& attributes) {
    std::vector<TensorType> types;
    for (const ingot_tensor& output :
         call(given.shapes, all_to_c(inputs), CTensors(given.output_count), attributes, nullptr)) {
      if (output.type == 0) fail(ErrorCode::invalid_argument, "the shape rule left output {} out", types.size());
      types.push_back(runtime::type_from_c(output));
    }
    return types;
  };
  result.host = [given](const auto& inputs, const auto& outputs, const NodeAttributes& attributes) {
    call(given.host, all_to_c(inputs), all_to_c(outputs), attributes, nullptr);
  };
  if (given.cuda == nullptr) return result;
  result.cuda = [given](const auto& inputs, const auto& outputs, const NodeAttributes& attributes, void* stream) {
    call(given.cuda, all_to_c(inputs), all_to_c(outputs), attributes, stream);
  };
  return result;
}

}  // namespace

std::vector<Operator> load_plugin(const std::string& path) {
  // The loader searches its own folders for a bare name, and not the current one.
  const bool is_here = path.find('/') == std::string::npos && access(path.c_str(), F_OK) == 0;
  void* library = path.empty() ? nullptr : dlopen((is_here ? "./" + path : path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(ErrorCode::invalid_argument, "cannot load the plugin {}: {}", path, path.empty() ? "no path" : dlerror());
  }
  const auto get = reinterpret_cast<decltype(&ingot_get_plugin)>(dlsym(library, "ingot_get_plugin"));
  const ingot_plugin* plugin = get != nullptr ? get() : nullptr;
  if (plugin == nullptr) {
    fail(ErrorCode::invalid_argument,
         "{} is not a plugin of Ingot's; it must export ingot_get_plugin, as INGOT_PLUGIN does", path);
  }
  if (plugin->version < 1 || plugin->version > INGOT_PLUGIN_VERSION) {
    fail(ErrorCode::unsupported, "{} is for version {} of the plugin interface, and this Ingot has {}; upgrade Ingot",
         path, plugin->version, +INGOT_PLUGIN_VERSION);
  }
  std::vector<Operator> operators;
  for (const ingot_operator& given : std::span(plugin->operators, plugin->operator_count)) {
    if (given.name == nullptr || given.shapes == nullptr || given.host == nullptr || given.output_count == 0) {
      fail(ErrorCode::invalid_argument, "{}: operator {} needs a name, an output, a shape rule and a host function",
           path, operators.size());
    }
    operators.push_back(operator_of(given));
  }
  return operators;
}

}  // namespace ingot
