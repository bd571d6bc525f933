#include "onnx/tensors.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/coded.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/paging.h"
#include "ir/string_table.h"

namespace ingot::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores elements with the low byte first");

/// A sparse tensor is made dense, which a small file must not be able to do without bound.
constexpr std::int64_t kMaxSparseElements = std::int64_t{1} << 27;

/// "16x8"
std::string spelled(const Ints& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += fmt::format("{}{}", text.empty() ? "" : "x", size);
  return text.empty() ? "scalar" : text;
}

void check_data_size(std::size_t needed, std::size_t found) {
  if (found != needed) {
    fail(ErrorCode::invalid_model, "{} bytes are needed, but {} were found", needed, found);
  }
}

Tensor from_bytes(DType type, const Ints& shape, const Bytes& bytes) {
  const std::byte* data = bytes.data.data();
  const bool aligned = reinterpret_cast<std::uintptr_t>(data) % size_of(type) == 0;
  if (aligned && bytes.owner && type != DType::boolean && !bytes.data.empty()) {
    return {type, shape, const_cast<std::byte*>(data), {}, bytes.owner};
  }
  Tensor copy(type, shape);
  if (type == DType::boolean) {
    // Any byte but 0 and 1 would be undefined behaviour as a bool.
    std::transform(data, data + bytes.data.size(), copy.data<bool>(), [](std::byte x) { return x != std::byte{0}; });
  } else {
    std::copy_n(data, bytes.data.size(), copy.data<std::byte>());
  }
  release_spent_pages(data, bytes.data.size());
  return copy;
}

/// Each integer holds the bits of one element, even of a 16-bit float.
std::vector<std::byte> narrowed(const Ints& values, DType type) {
  const std::size_t width = size_of(type);
  std::vector<std::byte> bytes(values.size() * width);
  for (std::size_t i = 0; i < values.size(); ++i) std::memcpy(&bytes[i * width], &values[i], width);
  return bytes;
}

const Ints& integer_field(const TensorProto& proto, DType type) {
  if (type == DType::int64) return proto.int64_data;
  return type == DType::uint32 || type == DType::uint64 ? proto.uint64_data : proto.int32_data;
}

/// Elements narrower than a byte follow each other with no gap, from the lowest bit of the first byte on.
std::size_t packed_size(std::int64_t count, int bits) { return (static_cast<std::size_t>(count) * bits + 7) / 8; }

Tensor unpacked(DType type, const Ints& shape, std::span<const std::byte> bytes, int bits) {
  Tensor tensor(type, shape);
  const unsigned mask = (1U << bits_of(type)) - 1;
  const std::size_t count = tensor.bytes();
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t first = i * bits / 8;
    const unsigned next = first + 1 < bytes.size() ? std::to_integer<unsigned>(bytes[first + 1]) : 0;
    const unsigned pair = std::to_integer<unsigned>(bytes[first]) | (next << 8);
    tensor.data<std::uint8_t>()[i] = (pair >> (i * bits % 8)) & mask;
  }
  return tensor;
}

Tensor packed(const Tensor& tensor) {
  const int bits = bits_of(tensor.type());
  if (bits >= 8) return tensor;
  Tensor result(DType::uint8, {static_cast<std::int64_t>(packed_size(tensor.size(), bits))});
  auto* bytes = result.data<std::uint8_t>();
  std::fill_n(bytes, result.size(), 0);
  const std::size_t count = tensor.bytes();
  for (std::size_t i = 0; i < count; ++i) {
    const unsigned pair = (tensor.data<std::uint8_t>()[i] & ((1U << bits) - 1)) << (i * bits % 8);
    bytes[i * bits / 8] |= pair & 0xFF;
    if (pair > 0xFF) bytes[i * bits / 8 + 1] |= pair >> 8;
  }
  return result;
}

Tensor read_elements(const TensorProto& proto, DType type, ExternalData& external) {
  const bool is_raw = proto.data_location == TensorProto::kExternal || proto.raw_data;
  // In a list of integers, each 6-bit element has one to itself.
  const int bits = bits_of(type) == 6 && !is_raw ? 8 : bits_of(type);
  const std::size_t size = packed_size(element_count(proto.dims), bits);
  std::vector<std::byte> integers;
  Bytes bytes;
  if (proto.data_location == TensorProto::kExternal) {
    bytes = external.read(proto, size);
  } else if (proto.raw_data) {
    bytes = *proto.raw_data;
  } else if (type == DType::float32) {
    bytes.data = std::as_bytes(std::span(proto.float_data));
  } else if (type == DType::float64) {
    bytes.data = std::as_bytes(std::span(proto.double_data));
  } else {
    integers = narrowed(integer_field(proto, type), type);
    bytes.data = integers;
  }
  check_data_size(size, bytes.data.size());
  return bits_of(type) < 8 ? unpacked(type, proto.dims, bytes.data, bits) : from_bytes(type, proto.dims, bytes);
}

Tensor read_strings(const TensorProto& proto) {
  if (std::ssize(proto.string_data) != element_count(proto.dims)) {
    fail(ErrorCode::invalid_model, "{} strings are needed, but {} were found", element_count(proto.dims),
         proto.string_data.size());
  }
  std::size_t longest = 0;
  for (const std::string& text : proto.string_data) longest = std::max(longest, text.size());
  check_limits(DType::uint16, {std::ssize(proto.string_data), static_cast<std::int64_t>(longest)});
  return ir::tensor_of_strings(proto.string_data).reshaped(proto.dims);
}

void check_shape(DType type, const Ints& shape) {
  if (std::any_of(shape.begin(), shape.end(), [](std::int64_t size) { return size < 0; })) {
    fail(ErrorCode::invalid_model, "a dimension is negative");
  }
  check_limits(type, shape);
}

/// Where element `i` of a sparse tensor lies. `indices` has either such positions or rows of coordinates.
std::int64_t sparse_position(const Tensor& indices, std::int64_t i, const Ints& limits) {
  const auto width = static_cast<std::int64_t>(limits.size());
  std::int64_t position = 0;
  for (std::int64_t axis = 0; axis < width; ++axis) {
    const std::int64_t index = int_at(indices, i * width + axis);
    if (index < 0 || index >= limits[axis]) fail(ErrorCode::invalid_model, "sparse index {} is out of range", index);
    position = position * limits[axis] + index;
  }
  return position;
}

}  // namespace

void check_limits(DType type, const Ints& shape) {
  if (shape.size() > kMaxRank) {
    fail(ErrorCode::unsupported, "a tensor has {} axes, and Ingot's limit is {}", shape.size(), kMaxRank);
  }
  auto bytes = static_cast<double>(size_of(type));
  for (const std::int64_t size : shape) bytes *= static_cast<double>(size);
  if (bytes > kMaxTensorBytes) {
    fail(ErrorCode::unsupported, "a {} tensor of {} needs {}, and Ingot's limit for one tensor is {}; check that shape",
         name_of(type), spelled(shape), format_bytes(bytes), format_bytes(kMaxTensorBytes));
  }
}

DType element_type(std::int64_t code) {
  if (code <= 0) fail(ErrorCode::invalid_model, "the element type is not given");
  if (code == 14 || code == 15) {
    fail(ErrorCode::unsupported, "the element type complex{} is not supported", code == 14 ? 64 : 128);
  }
  const std::optional<DType> type = dtype_numbered(code);
  if (!type) fail(ErrorCode::unsupported, "element type {} is not supported", code);
  if (type == DType::string) fail(ErrorCode::unsupported, "the element type string is not supported here");
  return *type;
}

Tensor to_tensor(const TensorProto& proto, ExternalData& external) {
  // Without the tensor's name, the refusals of all tensors of one type read the same and are listed as one.
  const DType type = dtype_numbered(proto.data_type) == DType::string ? DType::string : element_type(proto.data_type);
  try {
    check_shape(type, proto.dims);
    return type == DType::string ? read_strings(proto) : read_elements(proto, type, external);
  } catch (const Error& error) {
    rethrow_in(fmt::format("tensor \"{}\" ({})", proto.name, spelled(proto.dims)), error);
  }
}

Tensor to_tensor(const SparseTensorProto& proto, ExternalData& external) {
  if (!proto.values || !proto.indices) fail(ErrorCode::invalid_model, "a sparse tensor lacks its values or indices");
  const Tensor values = to_tensor(*proto.values, external);
  const Tensor indices = to_tensor(*proto.indices, external);
  if (values.type() == DType::string) fail(ErrorCode::unsupported, "sparse tensors of strings are not supported");
  check_shape(values.type(), proto.dims);
  if (element_count(proto.dims) > kMaxSparseElements) {
    fail(ErrorCode::unsupported, "sparse tensor \"{}\" of {} has more than {} elements, which is Ingot's limit",
         proto.values->name, spelled(proto.dims), kMaxSparseElements);
  }
  const Ints limits = indices.shape().size() == 2 ? proto.dims : Ints{element_count(proto.dims)};
  if (indices.type() != DType::int64 || indices.size() != values.size() * std::ssize(limits)) {
    fail(ErrorCode::invalid_model, "sparse tensor \"{}\" has {} values but {} indices of shape {}", proto.values->name,
         values.size(), name_of(indices.type()), to_string(indices.shape()));
  }
  Tensor dense(values.type(), proto.dims);
  std::fill_n(dense.data<std::byte>(), dense.bytes(), std::byte{0});
  const std::size_t width = size_of(values.type());
  for (std::int64_t i = 0; i < values.size(); ++i) {
    std::copy_n(values.data<std::byte>() + i * width, width,
                dense.data<std::byte>() + sparse_position(indices, i, limits) * width);
  }
  return dense;
}

TensorProto to_proto(std::string name, const Tensor& tensor) {
  const auto stored = std::make_shared<Tensor>(packed(tensor));
  return {.name = std::move(name),
          .data_type = static_cast<std::int64_t>(tensor.type()),
          .dims = tensor.shape(),
          .raw_data = Bytes{{stored->data<const std::byte>(), stored->bytes()}, stored}};
}

}  // namespace ingot::onnx
