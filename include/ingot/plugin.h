// For writing a plugin in C++17 or later. It is all in this header, so a plugin links nothing of Ingot's.
//
//   void shapes(const ingot::plugin::Call& call) { call.declare(0, INGOT_FLOAT32, call.shape(0)); }
//   void host(const ingot::plugin::Call& call) {
//     for (int64_t i = 0; i < call.size(0); ++i) call.output<float>(0)[i] = 2 * call.input<float>(0)[i];
//   }
//   INGOT_PLUGIN(ingot::plugin::define<shapes, host>("com.example::Twice"))
#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include <ingot/plugin_c.h>

namespace ingot::plugin {

/// Fails the build or the run with this message, to which Ingot adds the node's name. So does any other exception.
inline void require(bool holds, const std::string& message) {
  if (!holds) throw std::invalid_argument(message);
}

class Call {
 public:
  explicit Call(const ingot_call& call) : call_(call) {}

  std::size_t input_count() const { return call_.input_count; }
  std::int32_t type(std::size_t input) const { return given(input).type; }
  std::vector<std::int64_t> shape(std::size_t input) const {
    return {given(input).shape, given(input).shape + given(input).rank};
  }
  /// How many elements an input has.
  std::int64_t size(std::size_t input) const { return size_of(given(input)); }

  /// For the shape rule.
  void declare(std::size_t output, std::int32_t type, const std::vector<std::int64_t>& shape) const {
    require(shape.size() <= INGOT_MAX_RANK, "an output has too many axes");
    ingot_tensor& tensor = result(output);
    tensor.type = type;
    tensor.rank = static_cast<std::int32_t>(shape.size());
    std::copy(shape.begin(), shape.end(), tensor.shape);
  }

  /// The elements, which the shape rule has found to be of type T.
  template <class T>
  const T* input(std::size_t index) const {
    return static_cast<const T*>(given(index).data);
  }
  template <class T>
  T* output(std::size_t index) const {
    return static_cast<T*>(result(index).data);
  }
  void* stream() const { return call_.stream; }

  // An attribute with no default is required.
  std::int64_t integer(const std::string& name, std::optional<std::int64_t> otherwise = {}) const {
    return otherwise && attribute(name) == nullptr ? *otherwise : single<std::int64_t>(name, INGOT_INT64);
  }
  float real(const std::string& name, std::optional<float> otherwise = {}) const {
    return otherwise && attribute(name) == nullptr ? *otherwise : single<float>(name, INGOT_FLOAT32);
  }
  std::string text(const std::string& name, const std::optional<std::string>& otherwise = {}) const {
    return otherwise && attribute(name) == nullptr ? *otherwise : single<const char*>(name, INGOT_STRING);
  }
  std::vector<std::int64_t> integers(const std::string& name) const { return list<std::int64_t>(name, INGOT_INT64); }
  std::vector<float> reals(const std::string& name) const { return list<float>(name, INGOT_FLOAT32); }
  /// Null if the node has none of that name.
  const ingot_tensor* attribute(const std::string& name) const {
    for (std::size_t i = 0; i < call_.attribute_count; ++i) {
      if (name == call_.attributes[i].name) return &call_.attributes[i].value;
    }
    return nullptr;
  }

 private:
  static std::int64_t size_of(const ingot_tensor& tensor) {
    std::int64_t size = 1;
    for (std::int32_t axis = 0; axis < tensor.rank; ++axis) size *= tensor.shape[axis];
    return size;
  }

  const ingot_tensor& given(std::size_t index) const {
    if (index >= call_.input_count) throw std::invalid_argument("input " + std::to_string(index) + " is missing");
    return call_.inputs[index];
  }

  ingot_tensor& result(std::size_t index) const {
    if (index >= call_.output_count) throw std::invalid_argument("there is no output " + std::to_string(index));
    return call_.outputs[index];
  }

  template <class T>
  std::vector<T> list(const std::string& name, std::int32_t type) const {
    const ingot_tensor* value = attribute(name);
    if (value == nullptr) throw std::invalid_argument("the attribute " + name + " is missing");
    require(value->type == type, "the attribute " + name + " is of the wrong type");
    return {static_cast<const T*>(value->data), static_cast<const T*>(value->data) + size_of(*value)};
  }

  template <class T>
  T single(const std::string& name, std::int32_t type) const {
    const std::vector<T> values = list<T>(name, type);
    require(values.size() == 1, "the attribute " + name + " must hold one value");
    return values[0];
  }

  const ingot_call& call_;
};

using Function = void (*)(const Call&);

template <Function kFunction>
const char* guarded(const ingot_call* call) noexcept {
  thread_local std::string message;
  try {
    kFunction(Call(*call));
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  } catch (...) {
    return "it threw something that is not a std::exception";
  }
}

template <Function kShapes, Function kHost>
constexpr ingot_operator define(const char* name, std::size_t outputs = 1) {
  return {name, outputs, guarded<kShapes>, guarded<kHost>, nullptr};
}

template <Function kShapes, Function kHost, Function kCuda>
constexpr ingot_operator define(const char* name, std::size_t outputs = 1) {
  return {name, outputs, guarded<kShapes>, guarded<kHost>, guarded<kCuda>};
}

}  // namespace ingot::plugin

/// Exports the operators that `define` made.
#define INGOT_PLUGIN(...)                                                                                     \
  extern "C" const ingot_plugin* ingot_get_plugin() {                                                         \
    static const ingot_operator kOperators[] = {__VA_ARGS__};                                                 \
    static const ingot_plugin kPlugin{INGOT_PLUGIN_VERSION, kOperators, std::extent_v<decltype(kOperators)>}; \
    return &kPlugin;                                                                                          \
  }
