// Helpers for tensors in host memory.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <ingot/tensor.h>

namespace ingot {

using Ints = std::vector<std::int64_t>;

/// Throws if the product overflows or a size is negative.
std::int64_t element_count(std::span<const std::int64_t> shape);
Ints dense_strides(std::span<const std::int64_t> shape);
/// "[2, 12]"
std::string to_string(std::span<const std::int64_t> values);
/// "512 B", "160 GB"
std::string format_bytes(double bytes);
/// "4096", "500MB", "1.5 GiB". `what` names the text in an error.
std::size_t parse_bytes(std::string_view what, std::string_view text);

double float_at(const Tensor& tensor, std::int64_t index);
std::int64_t int_at(const Tensor& tensor, std::int64_t index);
Tensor tensor_of_floats(DType type, Ints shape, std::span<const double> values);
Tensor tensor_of_ints(DType type, Ints shape, std::span<const std::int64_t> values);

/// As ONNX's Cast. Returns `tensor` itself if it has that type. Fast enough for weights.
Tensor converted(const Tensor& tensor, DType type);
/// Axis `i` of the result is axis `permutation[i]` of `tensor`. Fast enough for weights.
Tensor transposed(const Tensor& tensor, std::span<const std::int64_t> permutation);

/// |actual - expected| / |expected| in the L2 norm. Equal infinities and NaN against NaN count as agreement; any
/// other non-finite element makes it infinite.
double relative_l2(const Tensor& actual, const Tensor& expected);

/// Seeded: floats are standard normal, integers and booleans are 0 or 1, which is valid as an index and as a mask.
Tensor random_tensor(DType type, Ints shape, std::uint64_t seed);

}  // namespace ingot
