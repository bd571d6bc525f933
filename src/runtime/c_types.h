// Between the C ABI's tensors and attributes and the library's.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include <ingot/ingot_c.h>
#include <ingot/operator.h>

namespace ingot::runtime {

/// Throws `unsupported` past INGOT_MAX_RANK.
ingot_tensor to_c(const TensorType& type);
ingot_tensor to_c(const Tensor& tensor);

/// These throw `invalid_argument` for what is malformed. `device` is where a tensor that is on the GPU lies.
TensorType type_from_c(const ingot_tensor& tensor);
Tensor from_c(const ingot_tensor& tensor, Location device);
/// Tensors among them refer to the caller's memory.
NodeAttributes from_c(std::span<const ingot_attribute> attributes);

/// Refers to the attributes that it was made from.
class CAttributes {
 public:
  explicit CAttributes(const NodeAttributes& attributes);
  const std::vector<ingot_attribute>& list() const { return list_; }

 private:
  ingot_tensor view(const std::int64_t& value);
  ingot_tensor view(double value);
  ingot_tensor view(const std::string& value);
  ingot_tensor view(const std::vector<std::int64_t>& values);
  ingot_tensor view(const std::vector<double>& values);
  ingot_tensor view(const std::vector<std::string>& values);
  ingot_tensor view(const Tensor& value);
  ingot_tensor view_texts(std::span<const std::string> texts, const std::vector<std::int64_t>& shape);

  std::vector<ingot_attribute> list_;
  std::deque<Tensor> numbers_;
  std::deque<std::vector<const char*>> texts_;
};

}  // namespace ingot::runtime
