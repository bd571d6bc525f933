#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <ingot/error.h>

namespace ingot {

/// Element types. The values are those of ONNX's TensorProto.DataType.
enum class DType : std::uint8_t {
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  string = 8,  ///< Each element is a std::string, always on the host.
  boolean = 9,
  float16 = 10,
  float64 = 11,
  uint32 = 12,
  uint64 = 13,
  bfloat16 = 16,
  // Each element of these takes one byte, whose low bits hold it and whose other bits are 0.
  float8_e4m3fn = 17,
  float8_e4m3fnuz = 18,
  float8_e5m2 = 19,
  float8_e5m2fnuz = 20,
  uint4 = 21,
  int4 = 22,
  float4_e2m1fn = 23,
  float8_e8m0fnu = 24,
  uint2 = 25,
  int2 = 26,
  float6_e2m3fn = 27,
  float6_e3m2fn = 28,
};

/// The name that NumPy or ml_dtypes has for the type ("float32", "bool", "int4"), or "string".
INGOT_API std::string_view name_of(DType type);
INGOT_API std::size_t size_of(DType type);

struct Dimension {
  std::int64_t size = -1;  ///< -1 if it is not fixed.
  std::string name;        ///< The name or formula of one that is not fixed.
};

/// Where a tensor's elements are: host memory, or the memory of one CUDA device.
struct Location {
  int gpu = -1;

  bool on_host() const { return gpu < 0; }
  bool operator==(const Location&) const = default;
};

/// A dense row-major array. Copies of a Tensor share its elements.
class INGOT_API Tensor {
 public:
  Tensor() = default;
  /// Allocates uninitialised host memory, or empty strings.
  Tensor(DType type, std::vector<std::int64_t> shape);
  /// Refers to existing memory. `owner`, if given, is held for as long as any copy of the tensor lives.
  Tensor(DType type, std::vector<std::int64_t> shape, void* data, Location location = {},
         std::shared_ptr<const void> owner = {});

  DType type() const { return type_; }
  const std::vector<std::int64_t>& shape() const { return shape_; }
  Location location() const { return location_; }
  /// The number of elements.
  std::int64_t size() const;
  std::size_t bytes() const { return static_cast<std::size_t>(size()) * size_of(type_); }

  template <class T = void>
  T* data() const {
    return static_cast<T*>(data_);
  }

  /// The same elements under another shape of equal size.
  Tensor reshaped(std::vector<std::int64_t> shape) const;

 private:
  DType type_ = DType::float32;
  std::vector<std::int64_t> shape_{0};
  void* data_ = nullptr;
  Location location_;
  std::shared_ptr<const void> owner_;
};

}  // namespace ingot
