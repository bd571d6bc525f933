#include "ir/quantised.h"

#include <algorithm>
#include <cstring>

#include "base/coded.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/tensors.h"
#include "ir/builder.h"
#include "ir/traits.h"

namespace ingot::ir {
namespace {

Value signed_low_bits(Value bytes, DType type) {
  const int least = coded_range(type).first;
  return map(Fn::bit_and, {bytes - least, (1 << bits_of(type)) - 1.0}) + least;
}

/// The numbers of int8 or int4 codes, from a constant that wastes no bits.
Value from_compact(Value codes) {
  if (codes.element() != DType::int4 || codes.size().constant() % 2 != 0) return decoded(codes);
  Graph& graph = codes.graph();
  const Value pairs =
      cast(reshape(constant(graph, in_pairs(*codes.constant())), {floor_div(codes.size(), 2), 1}), DType::int32);
  const Value shifts = reshape(cast(iota(graph, 2), DType::int32) * 4, {1, 2});
  return signed_low_bits(reshape(map(Fn::shift_right, {pairs, shifts}), codes.shape()), DType::int4);
}

/// Whether float32, for which every device has quick products, holds all the sums of bytes by these weights.
bool has_small_sums(const Op& op, const Tensor& codes) {
  const bool is_conv = std::holds_alternative<op::Conv>(op);
  Ints totals(is_conv ? codes.shape().front() : codes.shape().back());
  for (std::int64_t at = 0, count = codes.size(), columns = std::ssize(totals); at < count; ++at) {
    totals[is_conv ? at / (count / columns) : at % columns] += std::abs(codes.data<std::int8_t>()[at]);
  }
  return std::all_of(totals.begin(), totals.end(), [](std::int64_t total) { return 255 * total <= 1 << 24; });
}

}  // namespace

Value decoded(Value x) {
  const DType type = x.element();
  if (!is_coded(type)) return x;
  const Value bytes = cast(cast(x, DType::uint8), DType::int32);
  return coded_float(type) ? gather(constant(x.graph(), decoding_table(type)), {bytes}, 0)
                           : signed_low_bits(bytes, type);
}

Value map_blocks(Fn function, Value x, Value parts) {
  if (parts.rank() == 0) return map(function, {x, parts});
  Shape blocks;
  Shape counts;
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim& count = parts.dim(axis);
    const bool is_split = count != 1 && count != x.dim(axis);
    blocks.push_back(is_split ? count : x.dim(axis));
    counts.push_back(count);
    if (!is_split) continue;
    blocks.push_back(floor_div(x.dim(axis), count));
    counts.emplace_back(1);
  }
  return reshape(map(function, {reshape(x, blocks), reshape(parts, counts)}), x.shape());
}

Op with_codes(Op op, bool quantised) {
  if (auto* product = std::get_if<op::MatMul>(&op)) product->quantised = quantised;
  if (auto* convolution = std::get_if<op::Conv>(&op)) convolution->quantised = quantised;
  return op;
}

bool has_compressed_weights(const Node& node) { return is_quantised(node.op) && node.inputs.size() > 2; }

Tensor expanded_weights(const Tensor& codes, const Tensor* scales, DType type) {
  if (scales == nullptr || codes.size() == 0) return converted(ingot::decoded(codes), type);
  const Tensor numbers = converted(ingot::decoded(codes), DType::float32);
  const Tensor factors = converted(*scales, DType::float32);
  const Ints& shape = codes.shape();
  const Ints& counts = scales->shape();
  const std::int64_t width = shape.back();
  parallel_ranges(codes.size() / width, width, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t row = first; row < end; ++row) {
      std::int64_t start = 0;
      std::int64_t rest = row;
      std::int64_t pitch = counts.back();
      for (std::size_t axis = shape.size() - 1; axis-- > 0; rest /= shape[axis], pitch *= counts[axis]) {
        start += rest % shape[axis] / (shape[axis] / counts[axis]) * pitch;
      }
      const std::int64_t block = width / counts.back();
      for (std::int64_t at = 0; at < width; ++at) {
        numbers.data<float>()[row * width + at] *= factors.data<float>()[start + at / block];
      }
    }
  });
  return converted(numbers, type);
}

Value widened_product(const Op& op, const Values& inputs, bool keeps_codes) {
  const Tensor* codes = inputs[1].constant();
  const Tensor* scales = inputs.size() > 2 ? inputs[2].constant() : nullptr;
  if (codes == nullptr || (inputs.size() > 2 && scales == nullptr)) {
    fail(ErrorCode::invalid_model, "the weights of a quantised {} must be constant", name_of(op));
  }
  Value x = decoded(inputs[0]);
  const bool is_whole = is_integer(x.element());
  if (is_whole) x = cast(x, has_small_sums(op, *codes) ? DType::float32 : DType::int32);
  const Value weights = keeps_codes && scales != nullptr
                            ? map_blocks(Fn::mul, cast(from_compact(inputs[1]), x.element()), inputs[2])
                            : constant(x.graph(), expanded_weights(*codes, scales, x.element()));
  const Value sums = build(x.graph(), with_codes(op, false), {x, weights})[0];
  return is_whole && is_float(x.element()) ? cast(map(Fn::round, {sums}), DType::int32) : sums;
}

Tensor in_pairs(const Tensor& codes) {
  Tensor pairs(DType::uint8, {(codes.size() + 1) / 2});
  std::memset(pairs.data(), 0, pairs.bytes());
  const auto* from = codes.data<std::uint8_t>();
  auto* to = pairs.data<std::uint8_t>();
  for (std::int64_t at = 0, count = codes.size(); at < count; ++at) to[at / 2] |= (from[at] & 15) << at % 2 * 4;
  return pairs;
}

Tensor from_pairs(const std::uint8_t* pairs, DType type, Ints shape) {
  Tensor codes(type, std::move(shape));
  auto* to = codes.data<std::uint8_t>();
  for (std::int64_t at = 0, count = codes.size(); at < count; ++at) to[at] = pairs[at / 2] >> at % 2 * 4 & 15;
  return codes;
}

}  // namespace ingot::ir
