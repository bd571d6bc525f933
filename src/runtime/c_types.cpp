#include "runtime/c_types.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "base/tensors.h"

namespace ingot::runtime {
namespace {

void require_data(const ingot_tensor& tensor, const Ints& shape) {
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
    fail(ErrorCode::invalid_argument, "a tensor has the shape {}; give its actual sizes", to_string(shape));
  }
  if (tensor.data == nullptr && element_count(shape) > 0) fail(ErrorCode::invalid_argument, "a tensor's data is NULL");
}

template <class Stored, class Given>
NodeAttribute one_or_list(const ingot_tensor& value) {
  const std::span given(static_cast<const Given*>(value.data), value.rank == 0 ? 1 : value.shape[0]);
  if constexpr (std::is_pointer_v<Given>) {
    if (std::ranges::count(given, nullptr) > 0) fail(ErrorCode::invalid_argument, "a text is NULL");
  }
  if (value.rank == 0) return Stored(given[0]);
  return std::vector<Stored>(given.begin(), given.end());
}

NodeAttribute value_from_c(const ingot_attribute& attribute) {
  const ingot_tensor& value = attribute.value;
  if (attribute.is_tensor != 0) return from_c(value, {});
  require_data(value, type_from_c(value).shape);
  if (value.rank <= 1 && value.type == INGOT_INT64) return one_or_list<std::int64_t, std::int64_t>(value);
  if (value.rank <= 1 && value.type == INGOT_FLOAT32) return one_or_list<double, float>(value);
  if (value.rank <= 1 && value.type == INGOT_STRING) return one_or_list<std::string, const char*>(value);
  fail(ErrorCode::invalid_argument, "it must be int64, float32 or strings, of rank 0 or 1, unless is_tensor is set");
}

}  // namespace

ingot_tensor to_c(const TensorType& type) {
  if (type.shape.size() > INGOT_MAX_RANK) {
    fail(ErrorCode::unsupported, "a tensor has {} axes, and the C ABI takes {}", type.shape.size(), +INGOT_MAX_RANK);
  }
  ingot_tensor tensor{.type = static_cast<std::int32_t>(type.type),
                      .rank = static_cast<std::int32_t>(type.shape.size())};
  std::ranges::copy(type.shape, tensor.shape);
  return tensor;
}

ingot_tensor to_c(const Tensor& tensor) {
  ingot_tensor result = to_c(TensorType{tensor.type(), tensor.shape()});
  result.data = tensor.data();
  result.on_gpu = tensor.location().on_host() ? 0 : 1;
  return result;
}

TensorType type_from_c(const ingot_tensor& tensor) {
  const std::optional<DType> type = tensor.type == INGOT_STRING ? DType::string : dtype_numbered(tensor.type);
  if (!type) fail(ErrorCode::invalid_argument, "a tensor has the type {}; give one such as INGOT_FLOAT32", tensor.type);
  if (tensor.rank < 0 || tensor.rank > INGOT_MAX_RANK) {
    fail(ErrorCode::invalid_argument, "a tensor has the rank {}; give one from 0 to {}", tensor.rank, +INGOT_MAX_RANK);
  }
  return {*type, {tensor.shape, tensor.shape + tensor.rank}};
}

Tensor from_c(const ingot_tensor& tensor, Location device) {
  const auto [type, shape] = type_from_c(tensor);
  if (type == DType::string) fail(ErrorCode::unsupported, "the C ABI has no tensors of strings; use C++ or Python");
  require_data(tensor, shape);
  if (tensor.on_gpu != 0 && device.on_host()) {
    fail(ErrorCode::invalid_argument, "a tensor is on a GPU, but only host memory can be used here");
  }
  return {type, shape, tensor.data, tensor.on_gpu != 0 ? device : Location{}};
}

NodeAttributes from_c(std::span<const ingot_attribute> attributes) {
  NodeAttributes values;
  for (const ingot_attribute& attribute : attributes) {
    if (attribute.name == nullptr) fail(ErrorCode::invalid_argument, "an attribute's name is NULL");
    try {
      values[attribute.name] = value_from_c(attribute);
    } catch (const Error& error) {
      rethrow_in(fmt::format("the attribute {}", attribute.name), error);
    }
  }
  return values;
}

CAttributes::CAttributes(const NodeAttributes& attributes) {
  for (const auto& [name, value] : attributes) {
    list_.push_back({name.c_str(), std::visit([this](const auto& each) { return view(each); }, value),
                     std::holds_alternative<Tensor>(value) ? 1 : 0});
  }
}

ingot_tensor CAttributes::view(const std::int64_t& value) {
  return to_c(numbers_.emplace_back(tensor_of_ints(DType::int64, {}, {&value, 1})));
}

ingot_tensor CAttributes::view(double value) {
  return to_c(numbers_.emplace_back(tensor_of_floats(DType::float32, {}, {&value, 1})));
}

ingot_tensor CAttributes::view(const std::vector<std::int64_t>& values) {
  return to_c(numbers_.emplace_back(tensor_of_ints(DType::int64, {std::ssize(values)}, values)));
}

ingot_tensor CAttributes::view(const std::vector<double>& values) {
  return to_c(numbers_.emplace_back(tensor_of_floats(DType::float32, {std::ssize(values)}, values)));
}

ingot_tensor CAttributes::view(const std::string& value) { return view_texts({&value, 1}, {}); }

ingot_tensor CAttributes::view(const std::vector<std::string>& values) {
  return view_texts(values, {std::ssize(values)});
}

ingot_tensor CAttributes::view(const Tensor& value) {
  if (value.type() != DType::string) return to_c(value);
  return view_texts(std::span(value.data<const std::string>(), value.size()), value.shape());
}

ingot_tensor CAttributes::view_texts(std::span<const std::string> texts, const Ints& shape) {
  std::vector<const char*>& pointers = texts_.emplace_back();
  for (const std::string& text : texts) {
    if (text.find('\0') != std::string::npos) {
      fail(ErrorCode::unsupported, "an attribute's text holds a null character; store such bytes as a uint8 tensor");
    }
    pointers.push_back(text.c_str());
  }
  ingot_tensor tensor = to_c(TensorType{DType::string, shape});
  tensor.data = static_cast<void*>(pointers.data());
  return tensor;
}

}  // namespace ingot::runtime
