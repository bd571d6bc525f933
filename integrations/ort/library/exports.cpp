// The two functions that ONNX Runtime looks for in a provider's library.
#include "ort/entry.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

INGOT_API OrtStatus* CreateEpFactories(const char* /*registered_name*/, const OrtApiBase* base,
                                       const OrtLogger* /*logger*/, OrtEpFactory** factories, std::size_t room,
                                       std::size_t* count) {
  return ingot_ort_factories(base, factories, room, count);
}

/// Factories last as long as the process, so a session may outlive the registration.
INGOT_API OrtStatus* ReleaseEpFactory(OrtEpFactory* /*factory*/) { return nullptr; }
}
// NOLINTEND(readability-identifier-naming)
