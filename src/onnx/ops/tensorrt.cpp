#include "onnx/ops/tensorrt.h"

namespace ingot::onnx {

double Fields::real(std::string_view name, std::optional<double> otherwise) const {
  if (otherwise && !node_.has(name)) return *otherwise;
  const Tensor given = node_.numbers(name);
  require_count(given.size(), 1, name);
  return float_at(given, 0);
}

std::int64_t Fields::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  return otherwise && !node_.has(name) ? *otherwise : integers(name, {}).front();
}

std::int64_t Fields::positive(std::string_view name, std::optional<std::int64_t> otherwise) const {
  const std::int64_t value = integer(name, otherwise);
  if (value < 1) invalid("{} must be positive, not {}", name, value);
  return value;
}

std::vector<double> Fields::reals(std::string_view name) const {
  if (!node_.has(name)) return {};
  const Tensor given = converted(node_.numbers(name), DType::float64);
  return {given.data<double>(), given.data<double>() + given.size()};
}

Ints Fields::integers(std::string_view name, const Ints& otherwise) const {
  if (!otherwise.empty() && !node_.has(name)) return otherwise;
  const Tensor given = converted(node_.numbers(name), DType::int64);
  require_count(given.size(), std::max<std::size_t>(otherwise.size(), 1), name);
  return {given.data<std::int64_t>(), given.data<std::int64_t>() + given.size()};
}

Value Fields::weights(std::string_view name) const {
  return flattened(ir::constant(node_.graph(), node_.numbers(name)));
}

int Fields::version(int newest) const {
  const std::string_view given = node_.has("plugin_version") ? node_.text("plugin_version") : "1";
  if (given.size() != 1 || given[0] < '1' || given[0] > '0' + newest) {
    unsupported("version {} of this plugin is not supported", given);
  }
  return given[0] - '0';
}

std::array<std::int64_t, 2> Fields::image_size() const {
  const Ints size = integers("image_size", {3, 832, 1344});
  if (size[1] < 1 || size[2] < 1) invalid("image_size is {}, but must be positive", to_string(size));
  return {size[1], size[2]};
}

}  // namespace ingot::onnx
