// Maps, reductions, softmax and norms over dense arrays.
#if defined(INGOT_CPU_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_ROWS_INL
#undef INGOT_CPU_ROWS_INL
#else
#define INGOT_CPU_ROWS_INL
#endif

#include <cmath>

#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

inline constexpr std::size_t kAbreast = 4;

using Binary = Vector (*)(Vector, Vector);

/// Calls `body(index, lanes, count)` for groups of vectors, with `count` a constant that says how many.
template <class Body>
HWY_INLINE void for_each_group(std::int64_t elements, const Body& body) {
  constexpr std::int64_t kGroup = kAbreast * kLanes;
  std::int64_t done = 0;
  for (; done + kGroup <= elements; done += kGroup)
    body(done, Whole{}, std::integral_constant<std::size_t, kAbreast>());
  for_each_vector(elements - done, [&](std::int64_t i, auto lanes)
                                       HWY_ATTR { body(done + i, lanes, std::integral_constant<std::size_t, 1>()); });
}

template <std::size_t kCount, class Lanes>
HWY_INLINE Several<kCount> load_group(const float* source, Lanes lanes) {
  return several<kCount>([&](std::size_t v) HWY_ATTR { return lanes.load(source + v * kLanes); });
}

template <std::size_t kCount, class Lanes>
HWY_INLINE void store_group(const Several<kCount>& vectors, float* target, Lanes lanes) {
#pragma GCC unroll 8
  for (std::size_t v = 0; v < kCount; ++v) lanes.store(vectors[v], target + v * kLanes);
}

template <std::size_t kCount>
using Unary = Several<kCount> (*)(const Several<kCount>&);

/// Both are one function.
template <Unary<kAbreast> kOfGroup, Unary<1> kOfOne>
HWY_FLATTEN void map_groups(const void* const* operands, void* result, std::int64_t count) {
  const auto* x = static_cast<const float*>(operands[0]);
  auto* y = static_cast<float*>(result);
  for_each_group(count, [=](std::int64_t i, auto lanes, auto size) HWY_ATTR {
    if constexpr (size == 1) {
      store_group(kOfOne(load_group<size>(x + i, lanes)), y + i, lanes);
    } else {
      store_group(kOfGroup(load_group<size>(x + i, lanes)), y + i, lanes);
    }
  });
}

template <Vector (*kFunction)(Vector)>
HWY_FLATTEN void map_unary(const void* const* operands, void* result, std::int64_t count) {
  const auto* x = static_cast<const float*>(operands[0]);
  auto* y = static_cast<float*>(result);
  for_each_group(count, [=](std::int64_t i, auto lanes, auto size)
                            HWY_ATTR { store_group(each(kFunction, load_group<size>(x + i, lanes)), y + i, lanes); });
}

template <Binary kFunction>
HWY_FLATTEN void map_binary(const void* const* operands, void* result, std::int64_t count) {
  const auto* a = static_cast<const float*>(operands[0]);
  const auto* b = static_cast<const float*>(operands[1]);
  auto* y = static_cast<float*>(result);
  for_each_group(count, [=](std::int64_t i, auto lanes, auto size) HWY_ATTR {
    store_group(each(kFunction, load_group<size>(a + i, lanes), load_group<size>(b + i, lanes)), y + i, lanes);
  });
}

inline MapKernel find_map(ir::Fn function) {
  // clang-format off
  switch (function) {
    case ir::Fn::add: return map_binary<add>;
    case ir::Fn::sub: return map_binary<sub>;
    case ir::Fn::mul: return map_binary<mul>;
    case ir::Fn::div: return map_binary<div>;
    case ir::Fn::min: return map_binary<min>;
    case ir::Fn::max: return map_binary<max>;
    case ir::Fn::neg: return map_unary<neg>;
    case ir::Fn::abs: return map_unary<abs>;
    case ir::Fn::sqrt: return map_unary<sqrt>;
    case ir::Fn::rsqrt: return map_unary<rsqrt>;
    case ir::Fn::exp: return map_unary<exp>;
    case ir::Fn::erf: return map_unary<erf>;
    case ir::Fn::tanh: return map_unary<tanh>;
    case ir::Fn::sigmoid: return map_groups<sigmoid, sigmoid>;
    case ir::Fn::silu: return map_groups<silu, silu>;
    case ir::Fn::gelu: return map_groups<gelu, gelu>;
    case ir::Fn::gelu_tanh: return map_groups<gelu_tanh, gelu_tanh>;
    default: return nullptr;
  }
  // clang-format on
}

template <int kVectors, class Lanes>
HWY_INLINE void copy_columns(const PanelCopy& copy, std::int64_t column, Lanes lanes) {
  Vector sums[kVectors];
#pragma GCC unroll 2
  for (Vector& sum : sums) sum = all(0);
  for (std::int64_t row = 0; row < copy.rows; ++row) {
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) {
      const Vector x = lanes.load(copy.source + row * copy.source_stride + column + v * kLanes);
      lanes.store(x, copy.target + row * copy.target_stride + column + v * kLanes);
      sums[v] = sums[v] + x;
    }
  }
  if (copy.sums == nullptr) return;
#pragma GCC unroll 2
  for (int v = 0; v < kVectors; ++v) {
    float* const total = copy.sums + column + v * kLanes;
    lanes.store(lanes.load(total) + sums[v], total);
  }
}

inline void copy_panel(const PanelCopy& arguments) {
  const PanelCopy copy = arguments;
  if (copy.columns == 2 * kLanes) return copy_columns<2>(copy, 0, Whole{});
  for_each_vector(copy.columns, [&](std::int64_t i, auto lanes) HWY_ATTR { copy_columns<1>(copy, i, lanes); });
}

template <Binary kCombine>
HWY_INLINE float combine_lanes(Vector x) {
  float lanes[2 * kLanes] = {};
  for (std::int64_t half = kLanes / 2; half > 0; half /= 2) {
    Whole::store(x, lanes);
    x = kCombine(x, Whole::load(lanes + half));
  }
  return hn::GetLane(x);
}

/// So that a total which it joins waits for one step and not for all.
template <Binary kCombine, std::size_t kCount>
HWY_INLINE Vector combine_group(Several<kCount> vectors) {
#pragma GCC unroll 8
  for (std::size_t v = kCount - 1; v > 0; --v) vectors[(v - 1) / 2] = kCombine(vectors[(v - 1) / 2], vectors[v]);
  return vectors[0];
}

/// Sums `terms(index, lanes, count)` over a row. Long rows are summed in pieces, to bound the rounding error.
template <class Terms>
HWY_INLINE float sum_of(std::int64_t length, const Terms& terms) {
  constexpr std::int64_t kPiece = 32 * kAbreast * kLanes;
  const auto piece = [&](std::int64_t start) HWY_ATTR {
    Vector sum = all(0);
    for_each_group(std::min(kPiece, length - start), [&](std::int64_t i, auto lanes, auto size) HWY_ATTR {
      sum = sum + lanes.padded(combine_group<add>(terms(start + i, lanes, size)), 0);
    });
    return hn::GetLane(hn::SumOfLanes(kFloats, sum));
  };
  if (length <= kPiece) return piece(0);
  double total = 0;
  for (std::int64_t start = 0; start < length; start += kPiece) total += piece(start);
  return static_cast<float>(total);
}

template <Binary kCombine>
void reduce_columns_by(float neutral, const float* matrix, std::int64_t rows, std::int64_t columns, float* totals) {
  if (columns == 1) {
    Vector total = Part{1}.padded(all(*totals), neutral);
    // Four vectors are combined before they meet the total, whose latency would else set the pace.
    for (; rows >= 4 * kLanes; rows -= 4 * kLanes, matrix += 4 * kLanes) {
      total = kCombine(total, kCombine(kCombine(Whole::load(matrix), Whole::load(matrix + kLanes)),
                                       kCombine(Whole::load(matrix + 2 * kLanes), Whole::load(matrix + 3 * kLanes))));
    }
    for_each_vector(rows, [&](std::int64_t i, auto lanes)
                              HWY_ATTR { total = kCombine(total, lanes.padded(lanes.load(matrix + i), neutral)); });
    *totals = combine_lanes<kCombine>(total);
    return;
  }
  for_each_vector(columns, [=](std::int64_t i, auto lanes) HWY_ATTR {
    Vector total = lanes.load(totals + i);
    for (std::int64_t row = 0; row < rows; ++row) total = kCombine(total, lanes.load(matrix + row * columns + i));
    lanes.store(total, totals + i);
  });
}

inline void reduce_columns(ir::Reduction reduction, const float* matrix, std::int64_t rows, std::int64_t columns,
                           float* totals) {
  const auto reduce = reduction == ir::Reduction::product ? reduce_columns_by<mul>
                      : reduction == ir::Reduction::min   ? reduce_columns_by<min>
                      : reduction == ir::Reduction::max   ? reduce_columns_by<max>
                                                          : reduce_columns_by<add>;
  reduce(neutral_value(reduction), matrix, rows, columns, totals);
}

HWY_INLINE Vector larger(Vector a, Vector b) { return hn::Max(a, b); }

// The maximum may miss a NaN, but the sum does not.
template <bool kHasRoom>
HWY_FLATTEN bool softmax_of(SoftmaxRow row) {
  const auto widest = [](auto lanes) HWY_ATTR {
    if constexpr (kHasRoom)
      return Whole{};
    else
      return lanes;
  };
  float* const y = row.result;
  Vector largest = all(-kInfinity);
  for_each_group(row.length, [&](std::int64_t i, auto lanes, auto size) HWY_ATTR {
    auto xs =
        each([&](Vector x) HWY_ATTR { return x * all(row.scale); }, load_group<size>(row.input + i, widest(lanes)));
    if (row.bias != nullptr) xs = each(add, xs, load_group<size>(row.bias + i, lanes));
    xs[0] = lanes.padded(xs[0], -kInfinity);
    store_group(xs, y + i, widest(lanes));
    largest = hn::Max(largest, combine_group<larger>(xs));
  });
  largest = hn::MaxOfLanes(kFloats, largest);

  const float sum = sum_of(row.length, [&](std::int64_t i, auto lanes, auto size) HWY_ATTR {
    const auto shifted = each([&](Vector x) HWY_ATTR { return x - largest; }, load_group<size>(y + i, widest(lanes)));
    if (row.log) store_group(shifted, y + i, widest(lanes));
    const auto powers = exp_of_negative(shifted);
    if (!row.log) store_group(powers, y + i, widest(lanes));
    return powers;
  });

  const Vector factor = all(row.log ? 1 : 1 / sum);
  const Vector offset = all(row.log ? -std::log(sum) : 0);
  for_each_group(row.length, [&](std::int64_t i, auto lanes, auto size) HWY_ATTR {
    const auto scaled = [&](Vector x) HWY_ATTR { return hn::MulAdd(x, factor, offset); };
    store_group(each(scaled, load_group<size>(y + i, widest(lanes))), y + i, widest(lanes));
  });
  return sum > 0;
}

inline bool softmax(const SoftmaxRow& row) { return row.has_room ? softmax_of<true>(row) : softmax_of<false>(row); }

HWY_FLATTEN inline void norm(const NormRow& row) {
  const float* const x = row.input;
  float* const y = row.result;
  const auto count = static_cast<float>(row.length);
  const auto elements = [x](std::int64_t i, auto lanes, auto size) HWY_ATTR { return load_group<size>(x + i, lanes); };
  const Vector mean = all(row.centre ? sum_of(row.length, elements) / count : 0);
  const float squares = sum_of(row.length, [&](std::int64_t i, auto lanes, auto size) HWY_ATTR {
    return each([&](Vector one) HWY_ATTR { return (one - mean) * (one - mean); }, elements(i, lanes, size));
  });
  const Vector factor = all(1 / std::sqrt(squares / count + row.epsilon));
  for_each_group(row.length, [&](std::int64_t i, auto lanes, auto size) HWY_ATTR {
    store_group(each([&](Vector one) HWY_ATTR { return (one - mean) * factor; }, elements(i, lanes, size)), y + i,
                lanes);
  });
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
