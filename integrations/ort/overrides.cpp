#include "ort/overrides.h"

namespace ingot::ort {
namespace {

OrtValue* scalar_at(float* element) {
  const Owned<OrtMemoryInfo> host(get<OrtMemoryInfo*>(api().CreateCpuMemoryInfo, OrtDeviceAllocator, OrtMemTypeDefault),
                                  api().ReleaseMemoryInfo);
  return get<OrtValue*>(api().CreateTensorWithDataAsOrtValue, host.get(), element, sizeof(float), nullptr, 0,
                        ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
}

}  // namespace

Overrides::Overrides(const OrtSessionOptions* session)
    : probe_(scalar_at(&element_), api().ReleaseValue),
      options_(get<OrtSessionOptions*>(api().CloneSessionOptions, session), api().ReleaseSessionOptions) {}

// Nothing lists them, but a copy of the options refuses a name that it has already.
bool Overrides::contains(const std::string& name) {
  const auto [entry, is_new] = known_.try_emplace(name);
  if (is_new) {
    const Owned<OrtStatus> refusal(api().AddInitializer(options_.get(), name.c_str(), probe_.get()),
                                   api().ReleaseStatus);
    entry->second = refusal != nullptr;
  }
  return entry->second;
}

}  // namespace ingot::ort
