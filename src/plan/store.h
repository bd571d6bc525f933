#pragma once

#include <optional>
#include <string>

namespace ingot::plan {

/// Disposable results that are slow to make, such as compiled kernels and the tuner's answers. A key is a digest of all
/// that the value depends on. Thread-safe. What cannot be kept is made again; only a store that forbids that throws.
class Store {
 public:
  virtual ~Store() = default;
  virtual std::optional<std::string> get(const std::string& key) = 0;
  virtual void put(const std::string& key, const std::string& value) = 0;
};

}  // namespace ingot::plan
