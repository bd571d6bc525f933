#include "ort/api.h"

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "onnx/tensors.h"
#include "runtime/api_boundary.h"

namespace ingot::ort {
namespace {

struct Connection {
  std::atomic<const OrtApi*> api = nullptr;
  std::atomic<int> release = 0;
};

Connection& connection() {
  static Connection one;
  return one;
}

// ORT_EP_FAIL is never given, since it makes ONNX Runtime's Python package go on without the provider.
OrtErrorCode code_of(ErrorCode code) {
  if (code == ErrorCode::invalid_argument) return ORT_INVALID_ARGUMENT;
  if (code == ErrorCode::invalid_model) return ORT_INVALID_GRAPH;
  return code == ErrorCode::unsupported ? ORT_NOT_IMPLEMENTED : ORT_FAIL;
}

}  // namespace

OrtStatus* connect(const OrtApiBase& base) noexcept {
  const char* dot = std::strchr(base.GetVersionString(), '.');
  const OrtApi* offered = base.GetApi(kApiVersion);
  if (offered == nullptr || dot == nullptr) {
    return base.GetApi(1)->CreateStatus(ORT_FAIL, "Ingot needs ONNX Runtime 1.24 or later");
  }
  const OrtApi* known = nullptr;
  if (!connection().api.compare_exchange_strong(known, offered) && known != offered) {
    return offered->CreateStatus(ORT_FAIL, "Ingot already serves another copy of ONNX Runtime in this process");
  }
  connection().release = static_cast<int>(std::strtol(dot + 1, nullptr, 10));
  return nullptr;
}

const OrtApi& api() { return *connection().api; }
const OrtEpApi& provider_api() { return *api().GetEpApi(); }
int runtime_release() { return connection().release; }

void check(OrtStatus* status) {
  if (status == nullptr) return;
  const Owned<OrtStatus> owned(status, api().ReleaseStatus);
  fail(ErrorCode::device, "ONNX Runtime says: {}", api().GetErrorMessage(status));
}

OrtStatus* guarded(const std::function<void()>& body) noexcept {
  try {
    try {
      body();
      return nullptr;
    } catch (const std::exception&) {
      const Error error = runtime::current_error();
      return api().CreateStatus(code_of(error.code()), fmt::format("Ingot: {}", error.what()).c_str());
    }
  } catch (...) {
    return api().CreateStatus(ORT_FAIL, "Ingot: failed, and could not say why");
  }
}

std::map<std::string, std::string> entries_of(const OrtKeyValuePairs* pairs) {
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  std::size_t count = 0;
  api().GetKeyValuePairs(pairs, &keys, &values, &count);
  std::map<std::string, std::string> entries;
  for (std::size_t i = 0; i < count; ++i) entries[keys[i]] = values[i];
  return entries;
}

Owned<OrtKeyValuePairs> pairs_of(const std::map<std::string, std::string>& entries) {
  OrtKeyValuePairs* made = nullptr;
  api().CreateKeyValuePairs(&made);
  Owned<OrtKeyValuePairs> pairs(made, api().ReleaseKeyValuePairs);
  for (const auto& [key, value] : entries) api().AddKeyValuePair(made, key.c_str(), value.c_str());
  return pairs;
}

Ints sizes_of(const OrtTensorTypeAndShapeInfo* info) {
  Ints sizes(get<std::size_t>(api().GetDimensionsCount, info));
  if (!sizes.empty()) check(api().GetDimensions(info, sizes.data(), sizes.size()));
  return sizes;
}

Tensor tensor_of(const OrtValue* value) {
  const Owned<OrtTensorTypeAndShapeInfo> info(get<OrtTensorTypeAndShapeInfo*>(api().GetTensorTypeAndShape, value),
                                              api().ReleaseTensorTypeAndShapeInfo);
  const OrtMemoryDevice* device = provider_api().Value_GetMemoryDevice(value);
  Location location;
  if (provider_api().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_GPU &&
      provider_api().MemoryDevice_GetMemoryType(device) == OrtDeviceMemoryType_DEFAULT) {
    location.gpu = static_cast<int>(provider_api().MemoryDevice_GetDeviceId(device));
  }
  return {onnx::element_type(get<ONNXTensorElementDataType>(api().GetTensorElementType, info.get())),
          sizes_of(info.get()), const_cast<void*>(get<const void*>(api().GetTensorData, value)), location};
}

Log log_to(const OrtLogger* logger) {
  return Log([logger](LogLevel level, std::string_view message) {
    const OrtLoggingLevel severity = level == LogLevel::progress ? ORT_LOGGING_LEVEL_INFO : ORT_LOGGING_LEVEL_WARNING;
    api().ReleaseStatus(api().Logger_LogMessage(logger, severity, std::string(message).c_str(), "Ingot", 0, ""));
  });
}

}  // namespace ingot::ort
