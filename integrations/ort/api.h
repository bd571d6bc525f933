// ONNX Runtime's C API, with its statuses as exceptions and back.
#pragma once

#include <onnxruntime_c_api.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/tensors.h"

namespace ingot::ort {

inline constexpr const char* kProviderName = "IngotExecutionProvider";
/// That of ONNX Runtime 1.24, whichever headers Ingot is built with.
inline constexpr std::uint32_t kApiVersion = 24;

/// Must come before all else here. It fails for a release that is too old, and for a second copy in the process.
OrtStatus* connect(const OrtApiBase& base) noexcept;

const OrtApi& api();
const OrtEpApi& provider_api();
/// 24 for the release 1.24.
int runtime_release();

/// Throws for a status, which it releases.
void check(OrtStatus* status);
/// Turns whatever `body` throws into a status.
OrtStatus* guarded(const std::function<void()>& body) noexcept;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

/// The result of a function that gives it through its last parameter.
template <class T, class Function, class... Arguments>
T get(Function function, Arguments... arguments) {
  T result{};
  check(function(arguments..., &result));
  return result;
}

/// The list of a pair of functions, of which the first counts and the second fills.
template <class T, class Owner, class Count, class Fill>
std::vector<const T*> list(const Owner* owner, Count count, Fill fill) {
  std::vector<const T*> items(get<std::size_t>(count, owner));
  if (!items.empty()) check(fill(owner, items.data(), items.size()));
  return items;
}

std::map<std::string, std::string> entries_of(const OrtKeyValuePairs* pairs);
Owned<OrtKeyValuePairs> pairs_of(const std::map<std::string, std::string>& entries);

Ints sizes_of(const OrtTensorTypeAndShapeInfo* info);
/// Refers to the value's memory. Its elements must be numbers of a byte or more.
Tensor tensor_of(const OrtValue* value);

/// Progress is ONNX Runtime's INFO, and the rest its WARNING. `logger` must outlive the last message.
Log log_to(const OrtLogger* logger);

}  // namespace ingot::ort
