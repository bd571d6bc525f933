#pragma once

#include "ort/api.h"

namespace ingot::ort {

/// The initializers that a session's options replace through AddInitializer. A provider is shown the model's own values
/// of these, and gets the true ones only as inputs of a run.
class Overrides {
 public:
  explicit Overrides(const OrtSessionOptions* session);

  bool contains(const std::string& name);

 private:
  float element_ = 0;
  Owned<OrtValue> probe_;
  Owned<OrtSessionOptions> options_;
  std::map<std::string, bool> known_;
};

}  // namespace ingot::ort
