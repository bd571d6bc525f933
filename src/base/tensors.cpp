#include "base/tensors.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <numeric>
#include <utility>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/error.h"
#include "base/parallel.h"

namespace ingot {
namespace {

constexpr std::int64_t kBlock = 1024;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class T>
T element_as(DType type, const Tensor& tensor, std::int64_t index) {
  ensure(tensor.location().on_host() && index >= 0 && index < tensor.size(), "an element was read outside its tensor");
  T value{};
  convert_elements(tensor.type(), element_address(tensor, index), type, &value, 1);
  return value;
}

Tensor tensor_of(DType type, Ints shape, DType given, const void* values, std::size_t count) {
  Tensor tensor(type, std::move(shape));
  ensure(std::cmp_equal(tensor.size(), count), "a tensor was given the wrong number of elements");
  convert_elements(given, values, type, tensor.data(), tensor.size());
  return tensor;
}

template <class Sum>
double relative_error(const Tensor& actual, const Tensor& expected) {
  const std::int64_t size = expected.size();
  Sum error = 0;
  Sum norm = 0;
  std::vector<double> got(kBlock);
  std::vector<double> wanted(kBlock);
  for (std::int64_t first = 0; first < size; first += kBlock) {
    const std::int64_t count = std::min(kBlock, size - first);
    convert_elements(actual.type(), element_address(actual, first), DType::float64, got.data(), count);
    convert_elements(expected.type(), element_address(expected, first), DType::float64, wanted.data(), count);
    for (std::int64_t index = 0; index < count; ++index) {
      if (std::isfinite(got[index]) && std::isfinite(wanted[index])) {
        const Sum value = wanted[index];
        error += (got[index] - value) * (got[index] - value);
        norm += value * value;
      } else if (got[index] != wanted[index] && !(std::isnan(got[index]) && std::isnan(wanted[index]))) {
        return kInfinity;
      }
    }
  }
  if (norm == 0) return error == 0 ? 0 : kInfinity;
  return static_cast<double>(std::sqrt(error / norm));
}

/// SplitMix64's output function. Hashing an element's position lets threads fill a tensor in any order.
std::uint64_t scrambled(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31);
}

/// By the Box-Muller transform.
float standard_normal(std::uint64_t bits) {
  const float radius = std::sqrt(-2 * std::log(static_cast<float>((bits >> 40) + 1) * 0x1p-24F));
  return radius * std::cos(static_cast<float>(bits & 0xFFFFFF) * 0x1p-23F * std::numbers::pi_v<float>);
}

}  // namespace

std::int64_t element_count(std::span<const std::int64_t> shape) {
  std::int64_t count = 1;
  bool is_empty = false;
  bool overflows = false;
  for (const std::int64_t size : shape) {
    if (size < 0) fail(ErrorCode::invalid_argument, "the shape {} has a negative size", to_string(shape));
    is_empty = is_empty || size == 0;
    overflows = __builtin_mul_overflow(count, size, &count) || overflows;
  }
  if (overflows && !is_empty) {
    fail(ErrorCode::invalid_argument, "the shape {} has more elements than 64 bits can count; use smaller sizes",
         to_string(shape));
  }
  return count;
}

Ints dense_strides(std::span<const std::int64_t> shape) {
  Ints strides(shape.size());
  // Unsigned, because the sizes of an empty tensor may have any product.
  std::uint64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = static_cast<std::int64_t>(stride);
    stride *= static_cast<std::uint64_t>(shape[axis]);
  }
  return strides;
}

std::string to_string(std::span<const std::int64_t> values) {
  std::string text = "[";
  for (const std::int64_t value : values) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(value);
  }
  return text + "]";
}

std::string format_bytes(double bytes) {
  constexpr std::array kUnits{"B", "KB", "MB", "GB", "TB", "PB", "EB"};
  std::size_t unit = 0;
  for (; bytes >= 999.5 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  return fmt::format("{:.3g} {}", bytes, kUnits.at(unit));
}

std::size_t parse_bytes(std::string_view what, std::string_view text) {
  double bytes = -1;
  std::string unit(std::from_chars(text.begin(), text.end(), bytes).ptr, text.end());
  std::erase(unit, ' ');
  for (char& letter : unit) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  if (unit.ends_with('B')) unit.pop_back();
  const std::size_t power = unit.empty() ? 0 : std::string_view("KMGT").find(unit[0]) + 1;
  const bool is_binary = unit.size() == 2 && unit[1] == 'I';
  bytes *= std::pow(is_binary ? 1024 : 1000, static_cast<double>(power));
  if (unit.size() != (power > 0 ? 1U : 0U) + (is_binary ? 1U : 0U) || !(bytes >= 0 && bytes < 0x1p63)) {
    fail(ErrorCode::invalid_argument, R"({} is "{}"; give a size such as 4096, 500MB or 2GiB)", what, text);
  }
  return static_cast<std::size_t>(bytes);
}

double float_at(const Tensor& tensor, std::int64_t index) { return element_as<double>(DType::float64, tensor, index); }

std::int64_t int_at(const Tensor& tensor, std::int64_t index) {
  return element_as<std::int64_t>(DType::int64, tensor, index);
}

Tensor tensor_of_floats(DType type, Ints shape, std::span<const double> values) {
  return tensor_of(type, std::move(shape), DType::float64, values.data(), values.size());
}

Tensor tensor_of_ints(DType type, Ints shape, std::span<const std::int64_t> values) {
  return tensor_of(type, std::move(shape), DType::int64, values.data(), values.size());
}

Tensor converted(const Tensor& tensor, DType type) {
  if (tensor.type() == type) return tensor;
  Tensor result(type, tensor.shape());
  parallel_ranges(tensor.size(), 1, [&](std::int64_t first, std::int64_t end) {
    convert_elements(tensor.type(), element_address(tensor, first), type, element_address(result, first), end - first);
  });
  return result;
}

Tensor transposed(const Tensor& tensor, std::span<const std::int64_t> permutation) {
  Ints axes(tensor.shape().size());
  std::iota(axes.begin(), axes.end(), 0);
  ensure(std::is_permutation(axes.begin(), axes.end(), permutation.begin(), permutation.end()),
         "a transpose does not name each axis once");
  const Ints dense = dense_strides(tensor.shape());
  Ints shape;
  Ints strides;
  for (const std::int64_t axis : permutation) {
    shape.push_back(tensor.shape()[axis]);
    strides.push_back(dense[axis]);
  }
  Tensor result(tensor.type(), shape);
  copy_strided(shape, size_of(tensor.type()), tensor.data(), strides, result.data(), dense_strides(shape));
  return result;
}

double relative_l2(const Tensor& actual, const Tensor& expected) {
  if (actual.size() != expected.size()) return kInfinity;
  // Only the squares of doubles need a wider exponent, which is several times slower.
  const bool has_doubles = actual.type() == DType::float64 || expected.type() == DType::float64;
  const double error =
      has_doubles ? relative_error<long double>(actual, expected) : relative_error<double>(actual, expected);
  if (error != 0) return error;
  // Integers past 2^53 can differ by less than a double shows.
  const bool differs = actual.size() > 0 && actual.type() == expected.type() && is_integer(actual.type()) &&
                       std::memcmp(actual.data(), expected.data(), actual.bytes()) != 0;
  return differs ? std::numeric_limits<double>::epsilon() : 0;
}

Tensor random_tensor(DType type, Ints shape, std::uint64_t seed) {
  Tensor tensor(type, std::move(shape));
  const bool is_normal = is_float(type);
  const std::uint64_t start = scrambled(seed);
  parallel_ranges(tensor.size(), 8, [&](std::int64_t first, std::int64_t end) {
    std::vector<float> values;
    values.reserve(end - first);
    for (std::int64_t index = first; index < end; ++index) {
      const std::uint64_t bits = scrambled(start + static_cast<std::uint64_t>(index + 1) * 0x9E3779B97F4A7C15ULL);
      values.push_back(is_normal ? standard_normal(bits) : static_cast<float>(bits & 1));
    }
    convert_elements(DType::float32, values.data(), type, element_address(tensor, first), end - first);
  });
  return tensor;
}

}  // namespace ingot
