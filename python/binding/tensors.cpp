#include "tensors.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace ingot::python {

namespace nb = nanobind;

// DLPack's DLPackExchangeAPI, major version 1.
struct ExchangeTable {
  std::uint32_t major;
  std::uint32_t minor;
  const void* previous_version;
  const void* allocate;
  const void* export_managed;
  const void* import_managed;
  int (*describe)(void* object, nb::dlpack::dltensor* description);  ///< May be null.
  int (*current_stream)(std::int32_t device_type, std::int32_t device, void** stream);
};

namespace {

using Code = nb::dlpack::dtype_code;

constexpr std::array<std::pair<DType, Code>, 18> kCodes{{
    {DType::float32, Code::Float},
    {DType::int64, Code::Int},
    {DType::float16, Code::Float},
    {DType::bfloat16, Code::Bfloat},
    {DType::float64, Code::Float},
    {DType::int32, Code::Int},
    {DType::int16, Code::Int},
    {DType::int8, Code::Int},
    {DType::uint64, Code::UInt},
    {DType::uint32, Code::UInt},
    {DType::uint16, Code::UInt},
    {DType::uint8, Code::UInt},
    {DType::boolean, Code::Bool},
    {DType::float8_e4m3fn, Code::Float8_E4M3FN},
    {DType::float8_e4m3fnuz, Code::Float8_E4M3FNUZ},
    {DType::float8_e5m2, Code::Float8_E5M2},
    {DType::float8_e5m2fnuz, Code::Float8_E5M2FNUZ},
    {DType::float8_e8m0fnu, Code::Float8_E8M0FNU},
}};

nb::dlpack::dtype dlpack_type(DType type) {
  const auto* found = std::find_if(kCodes.begin(), kCodes.end(), [&](auto entry) { return entry.first == type; });
  const Code code = found != kCodes.end() ? found->second : Code::UInt;
  return {.code = static_cast<std::uint8_t>(code), .bits = static_cast<std::uint8_t>(8 * size_of(type)), .lanes = 1};
}

std::optional<DType> ingot_type(nb::dlpack::dtype type) {
  for (const auto& [candidate, code] : kCodes) {
    if (static_cast<std::uint8_t>(code) == type.code && dlpack_type(candidate) == type) return candidate;
  }
  return std::nullopt;
}

DType numpy_type(DType type) {
  if (type == DType::bfloat16) return DType::uint16;
  return type >= DType::float8_e4m3fn ? DType::uint8 : type;
}

std::optional<Location> location_of(nb::dlpack::device device) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return Location{};
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return Location{.gpu = device.device_id};
    default:
      return std::nullopt;
  }
}

bool is_dense(const std::vector<std::int64_t>& shape, const std::int64_t* strides) {
  std::int64_t step = 1;
  for (std::size_t axis = shape.size(); strides != nullptr && axis-- > 0; step *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != step) return false;
  }
  return true;
}

std::optional<Tensor> view(void* data, nb::dlpack::dtype dtype, nb::dlpack::device device,
                           std::vector<std::int64_t> shape, const std::int64_t* strides) {
  const std::optional<DType> type = ingot_type(dtype);
  const std::optional<Location> location = location_of(device);
  if (!type || !location) return std::nullopt;
  const bool is_empty = std::find(shape.begin(), shape.end(), 0) != shape.end();
  const bool is_aligned = data != nullptr && reinterpret_cast<std::uintptr_t>(data) % size_of(*type) == 0;
  if (!is_empty && !(is_aligned && is_dense(shape, strides))) return std::nullopt;
  return Tensor(*type, std::move(shape), data, *location);
}

const ExchangeTable* exchange_table(nb::handle value) {
  const nb::object capsule = nb::getattr(value.type(), "__dlpack_c_exchange_api__", nb::none());
  constexpr const char* kName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* table = static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  return table->major == 1 && table->describe != nullptr ? table : nullptr;
}

// What goes wrong here goes wrong again in `__dlpack__`, which is where it is reported.
bool succeeded(int status) {
  if (status != 0) PyErr_Clear();
  return status == 0;
}

std::optional<std::uintptr_t> stream_of(const ExchangeTable& table, nb::dlpack::device device) {
  void* current = nullptr;
  if (!succeeded(table.current_stream(device.device_type, device.device_id, &current))) return std::nullopt;
  return reinterpret_cast<std::uintptr_t>(current);
}

template <class Array>
std::optional<HeldTensor> borrow_as(nb::handle value) {
  Array array;
  if (!nb::try_cast(value, array, /*convert=*/false)) return std::nullopt;
  std::optional<Tensor> tensor = view(static_cast<char*>(array.data_handle()) + array.byte_offset(), array.dtype(),
                                      {.device_type = array.device_type(), .device_id = array.device_id()},
                                      {array.shape_ptr(), array.shape_ptr() + array.ndim()}, array.stride_ptr());
  if (!tensor) return std::nullopt;
  return HeldTensor{.tensor = std::move(*tensor), .array = nb::ndarray<nb::ro>(array)};
}

}  // namespace

std::optional<HeldTensor> borrow_array(nb::handle value, bool writable) {
  return writable ? borrow_as<nb::ndarray<>>(value) : borrow_as<nb::ndarray<nb::ro>>(value);
}

nb::str text(std::string_view bytes) {
  PyObject* decoded = PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

Tensor copy_of(const Tensor& tensor) {
  Tensor copy(tensor.type(), tensor.shape());
  std::copy_n(tensor.data<std::byte>(), tensor.bytes(), copy.data<std::byte>());
  return copy;
}

std::string name_from(nb::handle name) {
  if (!nb::isinstance<nb::str>(name)) {
    throw Error(ErrorCode::invalid_argument,
                "a tensor's name must be a string, not " + nb::cast<std::string>(nb::repr(name)));
  }
  return nb::cast<std::string>(name);
}

Borrowed Borrower::borrow(const nb::dict& values, std::uintptr_t stream, bool is_output) {
  Borrowed borrowed;
  borrowed.objects.reserve(values.size());
  for (const auto [key, value] : values) {
    // Python code that runs below may change the dict.
    const nb::object name = nb::borrow(key);
    nb::object& owner = borrowed.objects.emplace_back(nb::borrow(value));
    std::optional<Tensor> tensor;
    if (!owner.type().is(array_type_)) {
      tensor = exchanged(owner, stream);
    } else if (std::optional<HeldTensor> held = borrow_array(owner, is_output)) {
      tensor = std::move(held->tensor);
      borrowed.arrays.push_back(std::move(held->array));
    }
    if (!tensor) {
      owner = adapt_(name, owner, stream, is_output);
      tensor = nb::cast<const HeldTensor&>(owner).tensor;
    }
    borrowed.tensors.emplace(name_from(name), std::move(*tensor));
  }
  return borrowed;
}

std::optional<std::uintptr_t> Borrower::current_stream(const nb::dict& values) {
  for (const auto [name, value] : values) {
    const ExchangeTable* table = value.type().is(array_type_) ? nullptr : table_of(value);
    nb::dlpack::dltensor found;
    if (table == nullptr || !succeeded(table->describe(value.ptr(), &found))) continue;
    if (!location_of(found.device).value_or(Location{}).on_host()) return stream_of(*table, found.device);
  }
  return std::nullopt;
}

const ExchangeTable* Borrower::table_of(nb::handle value) {
  if (!value.type().is(last_type_)) {
    last_table_ = exchange_table(value);
    last_type_ = nb::borrow(value.type());
  }
  return last_table_;
}

std::optional<Tensor> Borrower::exchanged(nb::handle value, std::uintptr_t stream) {
  const ExchangeTable* table = table_of(value);
  nb::dlpack::dltensor found;
  if (table == nullptr || !succeeded(table->describe(value.ptr(), &found))) return std::nullopt;
  std::optional<Tensor> tensor = view(static_cast<char*>(found.data) + found.byte_offset, found.dtype, found.device,
                                      {found.shape, found.shape + found.ndim}, found.strides);
  if (tensor && !tensor->location().on_host() && stream_of(*table, found.device) != stream) return std::nullopt;
  return tensor;
}

nb::ndarray<nb::array_api> export_tensor(const HeldTensor& held) {
  const Tensor& tensor = held.tensor;
  if (tensor.type() == DType::string) throw Error(ErrorCode::invalid_argument, "strings cannot be shared as an array");
  const bool on_host = tensor.location().on_host();
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return {tensor.data(),
          shape.size(),
          shape.data(),
          nb::find(held),
          /*strides=*/nullptr,
          dlpack_type(on_host ? numpy_type(tensor.type()) : tensor.type()),
          on_host ? nb::device::cpu::value : nb::device::cuda::value,
          on_host ? 0 : tensor.location().gpu};
}

}  // namespace ingot::python
