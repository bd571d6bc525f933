#pragma once

#include "onnx/ops/common.h"

namespace ingot::onnx {

/// The attributes of a node that stands for one of TensorRT's plugins. TensorRT hands a plugin their elements alone, so
/// exporters write a number, a list and a tensor interchangeably. One with no default is required.
class Fields {
 public:
  explicit Fields(const Node& node) : node_(node) {}

  double real(std::string_view name, std::optional<double> otherwise = {}) const;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  std::int64_t positive(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise ? 1 : 0) != 0; }
  /// Empty if it is missing.
  std::vector<double> reals(std::string_view name) const;
  /// As many as the default has.
  Ints integers(std::string_view name, const Ints& otherwise) const;
  /// As a vector, of the type that it has.
  Value weights(std::string_view name) const;
  /// Throws `unsupported` if `plugin_version` is past `newest`.
  int version(int newest) const;
  /// The height and the width of `image_size`.
  std::array<std::int64_t, 2> image_size() const;

 private:
  const Node& node_;
};

}  // namespace ingot::onnx
